"""One Redis goes with one database. Processes that disagreed about it would split the results in two."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from tidewire.errors import SetupError, Unavailable
from tidewire_core.store.duties import archiving
from tidewire_core.store.store import Shard, Store

if TYPE_CHECKING:
    from tidewire_core.archive.results import Archive


def open_archive(store: Store) -> "Archive | None":
    """None if there is no database. Nothing connects until the first use."""
    if not store.settings.database_url:
        return None
    from tidewire_core.archive.database import Database
    from tidewire_core.archive.results import Archive

    async def accept(identity: str) -> None:
        await in_any_shard(store, lambda shard: pair(store, shard, identity))

    return Archive(Database(store.settings.database_url, store.settings.prefix, accept))


async def in_any_shard(store: Store, check: Callable[[Shard], Awaitable[None]]) -> None:
    """Every shard keeps the identity, so one that answers is enough. These few are on different nodes."""
    *preferred, last = store.shards[:: max(len(store.shards) // 3, 1)]
    for shard in preferred:
        with contextlib.suppress(Unavailable):
            return await check(shard)
    return await check(last)


async def pair(store: Store, shard: Shard, identity: str) -> None:
    """Raises SetupError if the shard already goes with another database."""
    if not await archiving.bind_database(shard, identity, await archiving.key_filter_bytes(store, shard)):
        raise _mismatch(shard, "names another database than the one that holds this deployment's results")


async def check_unpaired(shard: Shard) -> None:
    """For a process that has no database: raises SetupError if the others have one."""
    if await archiving.bound_database(shard):
        raise _mismatch(shard, "isn't set, but a database holds this deployment's results")


def _mismatch(shard: Shard, problem: str) -> SetupError:
    return SetupError(
        f"TIDEWIRE_DATABASE_URL {problem}. Give every process the same one. If that database is lost for "
        f"good, stop them all and delete the Redis key {archiving.pairing_key(shard)} (in a cluster, that "
        "key of each shard)."
    )
