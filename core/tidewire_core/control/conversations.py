"""What is done to a conversation as a whole."""

from tidewire.errors import NotFound
from tidewire_core.control import takeover
from tidewire_core.control.generations import Generations
from tidewire_core.generation.lifecycle import LIVE_STATUSES, STATUSES
from tidewire_core.store import queries
from tidewire_core.store.library import MOST_IN_LINE
from tidewire_core.store.queries import Listed
from tidewire_core.store.records import Record
from tidewire_core.store.store import Store


async def live_generations(store: Store, tenant: str, name: str) -> list[Listed]:
    """The generations that haven't ended, newest first. They are always in Redis."""
    page = await queries.newest_first(
        store,
        tenant,
        statuses=LIVE_STATUSES,
        filters={"conversation": name},
        before=None,
        most=MOST_IN_LINE + 1,
    )
    return page.found


async def newest(generations: Generations, tenant: str, name: str) -> Record | None:
    found = await generations.in_conversation(tenant, name)
    if found is None:
        return None
    try:
        return await generations.fetch(found.id)
    except NotFound:  # it has been deleted or has expired just now
        return await anext(generations.newest_first(tenant, STATUSES, {"conversation": name}, None), None)


async def cancel(store: Store, tenant: str, name: str) -> None:
    """The newest goes first, so that ending the running one doesn't start the next in line."""
    for id, _ in await live_generations(store, tenant, name):
        await takeover.cancel(store, id)
