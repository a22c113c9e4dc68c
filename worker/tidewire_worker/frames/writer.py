"""The one writer of a process: all frames that are due go to Redis in one round trip."""

import asyncio
import time
from collections import deque

import structlog

from tidewire_core.generation.state import output_bytes
from tidewire_core.service.process import Tasks, persistently
from tidewire_core.store import claims, logs, records
from tidewire_core.store.commits import Commit, Committed, Finish, send
from tidewire_core.store.library import KEEP_ENDED_S
from tidewire_core.store.logs import Frame
from tidewire_core.store.store import Store
from tidewire_worker import metrics
from tidewire_worker.frames.outbox import Outbox

log = structlog.get_logger()

# Redis can lose its last writes in a crash or a failover, so results are kept to be written again.
_KEEP_ENDED_BYTES = 64 * 1024 * 1024
_ENDED_OVERHEAD_BYTES = 8 * 1024


class Writer:
    def __init__(self, store: Store, worker: str, tasks: Tasks) -> None:
        self._store = store
        self._worker = worker
        self._tasks = tasks
        self._due: dict[Outbox, None] = {}
        self._due_since = 0.0
        self._wake = asyncio.Event()
        self._ended: deque[tuple[float, int, Outbox]] = deque()
        self._ended_bytes = 0

    def mark(self, box: Outbox) -> None:
        if not self._due:
            self._due_since = time.monotonic()
            self._wake.set()
        self._due[box] = None

    async def write(self) -> None:
        await self._wake.wait()
        self._wake.clear()
        boxes, self._due, since = self._due, {}, self._due_since
        frames: list[Frame] = []
        commits: list[tuple[Outbox, bytes, Commit]] = []
        for box in boxes:
            if box.reclaiming or box.lost.done():
                continue
            try:
                if commit := box.cut(frames):
                    commits.append((box, box.claim.token, commit))
            except Exception:
                self._give_up(box)
        work = [self._commit(*entry) for entry in commits]
        if frames:
            work.append(self._append(frames, boxes))
        await (work[0] if len(work) == 1 else asyncio.gather(*work))
        metrics.FRAME_DELAY.observe(time.monotonic() - since)

    async def _append(self, frames: list[Frame], boxes: dict[Outbox, None]) -> None:
        if refused := await persistently(lambda: logs.append(self._store, frames)):
            for box in boxes:
                if box.claim.token in refused:
                    self.reclaim(box)

    async def _commit(self, box: Outbox, token: bytes, commit: Commit) -> None:
        try:
            reply = await persistently(lambda: send(self._store, commit, durable=box.durable))
        except Exception:
            self._give_up(box)
            return
        if box.claim.token != token:
            return
        if reply is Committed.REFUSED:
            self.reclaim(box)
            return
        if isinstance(commit.then, Finish):
            self._keep_ended(box)
        box.stored(reply)

    @staticmethod
    def _give_up(box: Outbox) -> None:
        """One generation's fault mustn't stop the rest. Its lease lapses, and the sweep deals with it."""
        log.exception("can't write a generation", generation=box.claim.record.id)
        box.abandon()

    def reclaim(self, box: Outbox) -> None:
        """Redis has refused a write. Either it lost our earlier ones, or the generation is no longer ours."""
        if not box.reclaiming:
            box.reclaiming = True
            self._tasks.spawn(self._reclaim(box))

    async def _reclaim(self, box: Outbox) -> None:
        old, token = box.claim, claims.new_token()
        claim = await persistently(lambda: claims.claim_again(self._store, old, token, worker=self._worker))
        if claim is None:
            box.abandon()
        else:
            log.warning("Redis lost writes; sending the generation again", generation=old.record.id)
            box.start_over(claim)

    def _keep_ended(self, box: Outbox) -> None:
        size = _ENDED_OVERHEAD_BYTES + sum(map(output_bytes, box.state.fold.drafts))
        self._ended.append((time.monotonic(), size, box))
        self._ended_bytes += size
        self.forget_old_results()

    def forget_old_results(self) -> None:
        ended = self._ended
        while ended and (
            self._ended_bytes > _KEEP_ENDED_BYTES or ended[0][0] < time.monotonic() - KEEP_ENDED_S
        ):
            self._ended_bytes -= ended.popleft()[1]

    def check_results(self) -> None:
        """After a Redis restart: store again each recent result that it no longer has."""
        for _, _, box in self._ended:
            self._tasks.spawn(self._check_result(box))

    async def _check_result(self, box: Outbox) -> None:
        if await persistently(lambda: records.is_live(self._store, box.claim.record.id)):
            self.reclaim(box)
