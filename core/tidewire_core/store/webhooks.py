"""The queue of webhook deliveries."""

from typing import NamedTuple

from tidewire.protocol.jsonio import Json, dumps, loads
from tidewire_core.store.records import load_options
from tidewire_core.store.store import Store, as_dict


class Delivery(NamedTuple):
    id: str  # the generation's id, with a suffix for the news of a pause
    options: Json
    event: Json
    event_ms: int
    tries: int


async def take_due(store: Store, *, most: int, lease_ms: int) -> list[Delivery]:
    taken = await store.run("take_webhooks", {"count": most, "lease_ms": lease_ms})
    return [_delivery(id.decode(), as_dict(fields)) for id, fields in taken]


def _delivery(id: str, fields: dict[str, bytes]) -> Delivery:
    options, event = load_options(fields["options"]), loads(fields["outcome"])
    return Delivery(id, options, event, int(fields["ended"]), int(fields["tries"]))


async def settle(store: Store, id: str, *, tries: int, retry_ms: int | None, summary: Json) -> None:
    """Record a try. With no `retry_ms`, it was the last."""
    await store.run("settle_webhook", {"id": id, "tries": tries, "retry_ms": retry_ms}, dumps(summary))
