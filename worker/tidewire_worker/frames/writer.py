"""The one writer of a process for one shard: all frames that are due go to Redis in one round trip."""

import asyncio
import time

import structlog

from tidewire_core.control.reports import whose
from tidewire_core.service.process import persistently
from tidewire_core.store.life import commits, logs
from tidewire_core.store.life.commits import Committed, Finish
from tidewire_core.store.life.logs import Frame
from tidewire_core.store.store import Shard, Store
from tidewire_worker import metrics
from tidewire_worker.frames.outbox import DueCommit, Outbox
from tidewire_worker.frames.repair import Repairs

log = structlog.get_logger()


class Writer:
    def __init__(self, store: Store, shard: Shard, repairs: Repairs) -> None:
        self._shard = shard
        self._store = store
        self._repairs = repairs
        self._due: dict[Outbox, None] = {}  # a set that keeps its order
        self._due_since = 0.0
        self._wake = asyncio.Event()

    def mark_due(self, box: Outbox) -> None:
        if not self._due:
            self._due_since = time.monotonic()
            self._wake.set()
        self._due[box] = None

    async def write(self) -> None:
        await self._wake.wait()
        self._wake.clear()
        boxes, self._due, since = self._due, {}, self._due_since
        frames: list[Frame] = []
        work = []
        for box in boxes:
            if not box.hold.may_write:
                continue
            try:
                if box.changed:
                    work.append(self._commit(box, box.take_commit(self._store.settings)))
                else:
                    frames += box.take_frames()
            except Exception:
                _give_up(box)
        if frames:
            work.append(self._append(frames, boxes))
        # A single write is awaited directly, which spares the event loop a task and a turn.
        await (work[0] if len(work) == 1 else asyncio.gather(*work))
        metrics.FRAME_DELAY.observe(time.monotonic() - since)

    async def _append(self, frames: list[Frame], boxes: dict[Outbox, None]) -> None:
        if refused := await persistently(lambda: logs.append(self._shard, frames)):
            for box in boxes:
                if box.hold.claim.token in refused:
                    self._repairs.reclaim(box)

    async def _commit(self, box: Outbox, due: DueCommit) -> None:
        try:
            reply = await persistently(lambda: commits.send(self._store, due.commit, durable=due.durable))
        except Exception:
            _give_up(box)
            return
        if box.hold.claim.token != due.commit.token:  # It has been reclaimed, and will be written afresh.
            return
        if reply is Committed.REFUSED:
            self._repairs.reclaim(box)
            return
        if isinstance(due.commit.then, Finish):
            self._repairs.keep_result(box)
        box.stored(reply)


def _give_up(box: Outbox) -> None:
    """One generation's fault mustn't stop the rest. Its lease lapses, and the sweep deals with it."""
    log.exception("can't write a generation", **whose(box.hold.claim.record))
    box.hold.abandon()
