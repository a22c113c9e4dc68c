"""Cancelling and erasing generations."""

from tidewire_core.generation.lifecycle import Status
from tidewire_core.store.store import Shard, Store

# A generation can move between these while the passes are made. In this order, one that starts,
# resumes or pauses meanwhile is met by a later pass.
_PASSES: tuple[Status, ...] = ("queued", "requires_action", "in_progress", "requires_action")


async def cancel(store: Store, id: str) -> bool:
    """Ask a generation to stop. Returns whether its worker has yet to end it."""
    return bool(await store.shard_of(id).run("cancel", {"id": id}, durable=True))


async def is_cancelling(store: Store, id: str) -> bool:
    shard = store.shard_of(id)
    return bool(await shard.link.call("HEXISTS", shard.keys("record", id=id), "cancel"))


async def cancel_group(store: Store, tenant: str, group: str) -> list[str]:
    """Cancel the members that exist now. Returns those that their workers have yet to end."""
    found = await store.on_each(lambda shard: _cancel_group(shard, tenant, group))
    return [id for ids in found for id in ids]


async def _cancel_group(shard: Shard, tenant: str, group: str) -> list[str]:
    running: list[str] = []
    before = None
    for status in _PASSES:
        after = b"0"
        while after:
            params = {
                "tenant": tenant,
                "group": group,
                "status": status,
                "after": after.decode(),
                "before": before,
            }
            after, bound, ids = await shard.run("cancel_group", params, durable=True)
            before = bound.decode()
            running += [id.decode() for id in ids]
    return running


async def erase(store: Store, id: str) -> bool:
    """Returns false, and erases nothing, if the generation hasn't ended."""
    return bool(await store.shard_of(id).run("erase", {"id": id}, durable=True))
