"""Pausing the queue. Nothing of a paused priority starts, and its deadlines stand still."""

from collections.abc import Sequence

from tidewire_core.generation.options import PRIORITIES, Priority
from tidewire_core.store.store import Store


async def set_paused(store: Store, priorities: Sequence[Priority], *, paused: bool) -> None:
    params = {"priorities": list(priorities), "paused": paused}
    await store.on_each(lambda shard: shard.run("set_paused", params, durable=True))


async def paused_since(store: Store) -> dict[Priority, float]:
    """The priorities that are paused, each with the time since when, in seconds."""
    replies = await store.on_each(
        lambda shard: shard.link.call("HMGET", shard.keys("queue_pauses"), *PRIORITIES)
    )
    pairs = (pair for reply in replies for pair in zip(PRIORITIES, reply, strict=True))
    return {priority: int(since_ms) / 1000 for priority, since_ms in pairs if since_ms}
