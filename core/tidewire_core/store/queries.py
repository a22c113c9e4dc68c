"""Lists and groups."""

from collections.abc import AsyncIterator, Sequence

from tidewire_core.generation.options import STATUSES
from tidewire_core.store.store import Store


async def newest_first(
    store: Store, tenant: str, statuses: Sequence[str], filters: dict[str, str], before: int | None, page: int
) -> AsyncIterator[list[str]]:
    """Pages of ids. `filters` names a conversation, group or customer, the narrowest first."""
    scopes = [f"{name}:{value}" for name, value in filters.items()] or ["all"]
    position = b"+inf" if before is None else b"%d" % before
    while position:
        params = {
            "tenant": tenant,
            "statuses": statuses,
            "scopes": scopes,
            "before": position.decode(),
            "count": page,
        }
        ids, position = await store.run("list", params)
        yield [id.decode() for id in ids]


async def count_group(store: Store, tenant: str, group: str) -> dict[str, int]:
    return dict(
        zip(STATUSES, await store.run("count_group", {"tenant": tenant, "group": group}), strict=True)
    )


async def cancel_group(store: Store, tenant: str, group: str) -> list[str]:
    """Cancel the members that exist now. Returns those that their workers have yet to end."""
    running: list[str] = []
    before = None
    # Queued ones go first, so that one which starts meanwhile is met in the second pass.
    for status in STATUSES[:2]:
        after = b"0"
        while after:
            params = {
                "tenant": tenant,
                "group": group,
                "status": status,
                "after": after.decode(),
                "before": before,
            }
            after, bound, ids = await store.run("cancel_group", params, durable=True)
            before = bound.decode()
            running += [id.decode() for id in ids]
    return running
