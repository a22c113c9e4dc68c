"""What workers say about themselves, and the sweep that acts for them."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tidewire_core.store.store import Shard, Store


@dataclass(frozen=True, slots=True, kw_only=True)
class Capacity:
    slots: int  # 0 while it takes no work
    max_interactive: int
    max_background: int
    max_bytes: int  # of prompts


class Load(NamedTuple):
    """What a worker runs now, for all shards together. Each shard knows only its own part."""

    interactive: int
    background: int
    bytes: int  # of prompts


class Renewal(NamedTuple):
    lost: list[bytes]  # the tokens whose claim is gone
    cancelled: list[str]  # the generations that it must stop
    has_routing: bool  # if not, call `publish_routing`


class Swept(NamedTuple):
    lapsed: list[str]  # the generations whose lease has run out
    now_ms: int  # on Redis's clock
    mail_for: list[int]  # the shards that it has messages for


async def heartbeat(
    shard: Shard,
    worker: str,
    capacity: Capacity,
    held: Mapping[bytes, str],
    running: Load,
) -> Renewal:
    """Advertise a worker's slots to a shard, and renew its leases there. `held` gives each token's id."""
    params = {
        "worker": worker,
        "fields": dataclasses.asdict(capacity),
        "held": running.interactive + running.background,
        "running": running._asdict(),
    }
    pairs = [part for token, id in held.items() for part in (id.encode(), token)]
    lost, cancelled, has_routing = await shard.run("heartbeat", params, *pairs, link=shard.lease_link)
    return Renewal(lost, [id.decode() for id in cancelled], bool(has_routing))


async def publish_routing(shard: Shard, routing: Mapping[str, Sequence[str]]) -> None:
    """Name each tenant's credentials, in order of preference. The tenant `*` stands for any other."""
    lists = {tenant: list(names) for tenant, names in routing.items() if names}
    await shard.run("publish_routing", {"routing": lists})


async def goodbye(store: Store, worker: str) -> None:
    await store.on_each(lambda shard: shard.run("goodbye", {"worker": worker}))


async def sweep(shard: Shard, *, steady_until_ms: int) -> Swept:
    """Act on all that is due. Leases and viewers are judged only if Redis gets the call by that time."""
    lapsed, now_ms, mail_for = await shard.run(
        "sweep", {"steady_until": steady_until_ms}, link=shard.lease_link
    )
    return Swept([id.decode() for id in lapsed], now_ms, [int(number) for number in mail_for])
