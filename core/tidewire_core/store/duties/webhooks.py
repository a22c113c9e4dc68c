"""The queue of webhook deliveries."""

from collections.abc import Mapping
from typing import NamedTuple

from tidewire.protocol.jsonio import Json, dumps, loads
from tidewire_core.store.records import load_options
from tidewire_core.store.store import Shard, Store, as_dict


class Delivery(NamedTuple):
    id: str  # the generation's id, with a suffix for the news of a pause
    tenant: str
    options: Json
    event: Json
    event_ms: int
    tries: int
    cost_usd: float | None = None
    trace: str | None = None

    @property
    def generation(self) -> str:
        return self.id.partition(".")[0]


class Taken(NamedTuple):
    deliveries: list[Delivery]
    more: bool  # whether to ask again at once


class Try(NamedTuple):
    status: int | None
    error: str | None  # None if it was delivered
    retry_ms: int | None = None  # None if this was the last try
    gone: bool = False  # whether the receiver wants nothing more about this generation

    @property
    def state(self) -> str:
        return "pending" if self.retry_ms is not None else "failed" if self.error else "delivered"


async def take_due(
    shard: Shard, *, most: int, free: int, in_flight: Mapping[str, int], lease_ms: int
) -> Taken:
    """`in_flight` is how many the caller is sending for each tenant, and `free` how many more it could."""
    params = {"most": most, "free": free, "in_flight": dict(in_flight), "lease_ms": lease_ms}
    more, taken = await shard.run("take_webhooks", params)
    return Taken([_delivery(id.decode(), as_dict(fields)) for id, fields in taken], bool(more))


def _delivery(id: str, fields: dict[str, bytes]) -> Delivery:
    return Delivery(
        id,
        tenant=fields.get("tenant", b"").decode(),
        options=load_options(fields["options"]),
        event=loads(fields["outcome"]),
        event_ms=int(fields["ended"]),
        tries=int(fields["tries"]),
        cost_usd=loads(fields.get("cost_usd", b"null")),
        trace=fields.get("trace", b"").decode() or None,
    )


async def settle(store: Store, delivery: Delivery, made: Try) -> None:
    tries = delivery.tries + 1
    params = {
        "id": delivery.id,
        "event_ms": delivery.event_ms,
        "tries": tries,
        "retry_ms": made.retry_ms,
        "gone": made.gone,
    }
    summary = {"state": made.state, "attempts": tries, "last_status": made.status, "last_error": made.error}
    await store.shard_of(delivery.id).run("settle_webhook", params, dumps(summary))
