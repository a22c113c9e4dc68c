"""What workers say about themselves, and the sweep that acts for them."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tidewire_core.store.store import Store


@dataclass(frozen=True, slots=True, kw_only=True)
class Capacity:
    slots: int  # 0 while it takes no work
    max_interactive: int
    max_background: int
    max_bytes: int  # of prompts


class Renewal(NamedTuple):
    lost: list[bytes]  # the tokens whose claim is gone
    cancelled: list[str]  # the generations that it must stop
    has_routing: bool  # if not, call `publish_routing`


class Swept(NamedTuple):
    lapsed: list[str]  # the generations whose lease has run out
    now_ms: int  # on Redis's clock


async def heartbeat(store: Store, worker: str, capacity: Capacity, held: Mapping[bytes, str]) -> Renewal:
    """Advertise a worker's slots, and renew its leases. `held` gives the id that each token claims."""
    params = {"worker": worker, "fields": dataclasses.asdict(capacity)}
    pairs = [part for token, id in held.items() for part in (id.encode(), token)]
    lost, cancelled, has_routing = await store.run("heartbeat", params, *pairs, link=store.lease_link)
    return Renewal(lost, [id.decode() for id in cancelled], bool(has_routing))


async def publish_routing(store: Store, routing: Mapping[str, Sequence[str]]) -> None:
    """Name each tenant's credentials, in order of preference. The tenant `*` stands for any other."""
    await store.run(
        "publish_routing", {"routing": {tenant: list(names) for tenant, names in routing.items() if names}}
    )


async def goodbye(store: Store, worker: str) -> None:
    await store.run("goodbye", {"worker": worker})


async def sweep(store: Store, *, steady_until_ms: int) -> Swept:
    """Act on all that is due. Leases and viewers are judged only if Redis gets the call by that time."""
    lapsed, now_ms = await store.run("sweep", {"steady_until": steady_until_ms}, link=store.lease_link)
    return Swept([id.decode() for id in lapsed], now_ms)
