"""The clockwork: backoffs, deadlines, unclaimed offers, expiry and dead workers.

Every worker and API process runs one, with no leader, so generations end even when no worker is left.
It sweeps each second, and sooner when a reply from Redis says that something will be due.
"""

import asyncio
import time
from collections.abc import Callable

from tidewire.errors import Unavailable
from tidewire_core.control.takeover import take_over
from tidewire_core.service.process import Tasks, next_beat
from tidewire_core.store import mail
from tidewire_core.store.fleet import workers
from tidewire_core.store.health import ServerWatch
from tidewire_core.store.library import LEASE_S
from tidewire_core.store.store import Shard, Store

# A longer gap between two sweeps means that Redis, the network or this process stood still.
_UNBROKEN_MS = 2500


class Sweeper:
    """`on_restart` is called when Redis has been replaced, and so may have lost writes."""

    def __init__(self, store: Store, tasks: Tasks, on_restart: Callable[[], None] = lambda: None) -> None:
        self._tasks = tasks
        self._watch = ServerWatch(store, on_restart)
        self._shards = [_ShardSweeper(store, shard, tasks) for shard in store.shards]

    def start(self) -> None:
        self._tasks.repeat(self._watch.check, 1)
        for shard in self._shards:
            shard.start()


class _ShardSweeper:
    """Each shard is swept by itself, so that one which is away holds up no other."""

    def __init__(self, store: Store, shard: Shard, tasks: Tasks) -> None:
        self._store = store
        self._shard = shard
        self._tasks = tasks
        self._taking: set[str] = set()
        self._carrying: set[int] = set()
        self._contact_since: float | None = None
        self._redis_ms = 0
        self._due = asyncio.Event()

    def start(self) -> None:
        self._shard.on_due = self._sweep_in
        self._tasks.repeat(self._beat, 0)
        self._tasks.repeat(self._sweep, 0)

    async def _beat(self) -> None:
        self._due.set()
        await next_beat(1)

    def _sweep_in(self, seconds: float) -> None:
        """Redis asks no other process for this sweep, so it is made even if an earlier one is due too."""
        asyncio.get_running_loop().call_later(seconds, self._due.set)

    async def _sweep(self) -> None:
        await self._due.wait()
        self._due.clear()
        steady = self._contact_since is not None and time.monotonic() - self._contact_since >= LEASE_S
        # The call may itself be held up by an outage, so Redis checks that it arrived in time.
        until = self._redis_ms + _UNBROKEN_MS
        try:
            swept = await workers.sweep(self._shard, steady_until_ms=until if steady else 0)
        except Unavailable:
            self._contact_since = None
            return
        self._redis_ms = swept.now_ms
        if self._contact_since is None or swept.now_ms > until:
            self._contact_since = time.monotonic()
        for target in set(swept.mail_for) - self._carrying:
            self._carrying.add(target)
            self._tasks.spawn(self._carry(target))
        for id in set(swept.lapsed) - self._taking:
            self._taking.add(id)
            self._tasks.spawn(self._take_over(id))

    async def _carry(self, target: int) -> None:
        try:
            await mail.carry(self._shard, self._store.shards[target])
        finally:
            self._carrying.discard(target)

    async def _take_over(self, id: str) -> None:
        try:
            await take_over(self._store, id, "lapsed")
        finally:
            self._taking.discard(id)
