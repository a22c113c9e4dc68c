"""One Redis goes with one database. Processes that disagreed about it would split the results in two."""

from typing import TYPE_CHECKING

from tidewire.errors import SetupError
from tidewire_core.store import archiving
from tidewire_core.store.store import Store

if TYPE_CHECKING:
    from tidewire_core.archive.results import Archive


def open_archive(store: Store) -> "Archive | None":
    """None if there is no database. Nothing connects until the first use."""
    if not store.settings.database_url:
        return None
    from tidewire_core.archive.database import Database
    from tidewire_core.archive.results import Archive

    settings = store.settings
    return Archive(Database(settings.database_url, settings.prefix, lambda identity: pair(store, identity)))


async def pair(store: Store, identity: str) -> None:
    """Raises SetupError if this Redis already goes with another database."""
    if not await archiving.bind_database(store, identity):
        raise _mismatch(store, "names another database than the one that holds this deployment's results")


async def check_unpaired(store: Store) -> None:
    """For a process that has no database: raises SetupError if the others have one."""
    if await archiving.bound_database(store):
        raise _mismatch(store, "isn't set, but a database holds this deployment's results")


def _mismatch(store: Store, problem: str) -> SetupError:
    return SetupError(
        f"TIDEWIRE_DATABASE_URL {problem}. Give every process the same one. If that database is lost for "
        f"good, stop them all and delete the key {archiving.pairing_key(store)} in Redis."
    )
