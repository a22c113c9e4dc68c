"""Move ended generations to the database, let them go from Redis, and delete them when they expire.

Every API and worker process runs an archiver for each shard, and the one that holds a shard's lease does its
work. Nothing on the streaming path waits for it.
"""

import asyncio
from functools import partial
from typing import TYPE_CHECKING

from tidewire.errors import SetupError, Unavailable
from tidewire_core.control import pairing
from tidewire_core.control.generations import Generations
from tidewire_core.control.usage import UsageMover
from tidewire_core.service.process import Tasks, next_beat, unique_name
from tidewire_core.store import queries, revocations
from tidewire_core.store.duties import archiving
from tidewire_core.store.life import idempotency
from tidewire_core.store.store import Shard, Store

if TYPE_CHECKING:
    from tidewire_core.archive.results import Archive

_LEASE_S = 4
_USAGE_PERIOD_S = 10
_WORKING_S, _STANDING_BY_S = 1, 2  # between rounds
_PAUSE_AFTER_FAILURE_S = 2
# Past this share of maxmemory, results leave Redis as soon as the database has them.
HURRY_SHARE = 0.5
_KEYS_AT_ONCE = 1000
_MANY_EXPIRED = 100  # with fewer than this in a round, the rest can wait for the next


def start(generations: Generations, tasks: Tasks) -> None:
    """With no database there is nothing to do."""
    if generations.archive:
        store = generations.store
        archivers = [Archiver(store, shard, generations.archive) for shard in store.shards]
        for archiver in archivers:
            tasks.repeat(archiver.run, 0)
        tasks.repeat(archivers[0].move_usage, 0)


class Archiver:
    """The first shard's also does what belongs to no shard: it expires rows, and moves usage."""

    def __init__(self, store: Store, shard: Shard, archive: "Archive") -> None:
        self._store = store
        self._shard = shard
        self._archive = archive
        self._database = archive.database
        self._name = unique_name()
        self._pause_s: float = _WORKING_S
        self._usage = UsageMover(store, archive.database)
        self._has_lease = asyncio.Event()

    async def run(self) -> None:
        """One round, and then the wait for the next."""
        try:
            if not await self.step():
                await next_beat(self._pause_s)
        except (Unavailable, SetupError):
            # Perhaps only this process is cut off from the database, so another gets its turn.
            await archiving.lease(self._shard, self._name, 0)
            await asyncio.sleep(_PAUSE_AFTER_FAILURE_S)

    async def move_usage(self) -> None:
        """It has a task of its own, so that a day of many rows holds up no result."""
        await self._has_lease.wait()
        self._has_lease.clear()
        if not await self._usage.step():
            await next_beat(_USAGE_PERIOD_S)

    async def step(self) -> bool:
        """Do a bounded piece of each duty. Returns whether any has more to do at once."""
        if (lease := await archiving.lease(self._shard, self._name, _LEASE_S)) is None:
            self._pause_s = _STANDING_BY_S
            return False
        self._pause_s = _WORKING_S
        self._has_lease.set()
        duties = (
            partial(archiving.release, self._shard, hurry_share=HURRY_SHARE),
            self._move,
            partial(self._copy_revocations, lease.revocations_copied),
            self._rebuild_key_filter,
            partial(self._expire, lease.now_ms),
        )
        # One that fails mustn't stop the others. A full database takes no batch until rows have expired.
        more, failure = lease.found_old_results, None
        for duty in duties:
            try:
                more |= await duty()
            except Unavailable as error:
                failure = error
        if failure and not more:
            raise failure
        return more

    async def _move(self) -> bool:
        identity = await self._database.open()
        batch = await archiving.take_batch(self._shard, identity)
        if batch is None:  # the shard has yet to be paired, or has been wiped
            await pairing.pair(self._store, self._shard, identity)
            return True
        if batch.is_empty:
            return False
        refused = await self._archive.store(batch)
        await archiving.confirm(self._shard, batch, refused)
        return batch.more_waiting

    async def _copy_revocations(self, copied: int | None) -> bool:
        """Into a Redis that is new or has been wiped, and from then on out of it."""
        if copied is None:
            after_mark = ""
            while saved := await self._archive.saved_revocations(after_mark, _KEYS_AT_ONCE):
                await revocations.restore(self._shard, saved)
                after_mark = saved[-1].mark
            await archiving.note_revocations_copied(self._shard, self._name, 0)
        elif made := await revocations.made_after(self._shard, copied):
            await self._archive.save_revocations(made)
            await archiving.note_revocations_copied(self._shard, self._name, made[-1].cutoff)
        return copied is None

    async def _rebuild_key_filter(self) -> bool:
        if (stretch := await archiving.key_filter_due(self._shard)) is None:
            return False
        first, end = idempotency.range_of(self._store, self._shard)
        digests = await self._archive.key_digests(stretch.after or first, end, _KEYS_AT_ONCE)
        await archiving.rebuild_key_filter(self._shard, stretch, digests, last=len(digests) < _KEYS_AT_ONCE)
        return not stretch.filter_is_ready

    async def _expire(self, now_ms: int) -> bool:
        if self._shard.number > 0:
            return False
        has_results, roots = await self._archive.find_due(now_ms)
        if not has_results and not roots:
            return False
        # A tree that has expired can't be joined, so one that Redis doesn't keep alive now is over for good.
        lives = await queries.tree_lives(self._store, roots)
        alive = {root for root, life in lives.items() if life.live or life.expires_ms > now_ms}
        places = await self._archive.expire(now_ms, over=set(roots) - alive, alive=alive)
        await archiving.note_expired(self._store, places)
        return len(places) + len(alive) >= _MANY_EXPIRED
