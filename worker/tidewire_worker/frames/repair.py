"""Write generations again when Redis has lost its last writes, as it can in a crash or a failover."""

import time
from collections import deque
from typing import NamedTuple

import structlog

from tidewire_core.control.reports import whose
from tidewire_core.service.process import Tasks, persistently
from tidewire_core.store import records
from tidewire_core.store.library import KEEP_ENDED_S
from tidewire_core.store.life import claims
from tidewire_core.store.store import Store
from tidewire_worker.frames.outbox import Outbox

log = structlog.get_logger()

_KEEP_ENDED_BYTES = 64 * 1024 * 1024
_ENDED_OVERHEAD_BYTES = 8 * 1024


class _Ended(NamedTuple):
    at: float
    size: int
    box: Outbox


class Repairs:
    def __init__(self, store: Store, worker: str, tasks: Tasks) -> None:
        self._store = store
        self._worker = worker
        self._tasks = tasks
        self._ended: deque[_Ended] = deque()
        self._ended_bytes = 0

    def reclaim(self, box: Outbox) -> None:
        """Redis has refused a write. Either it lost our earlier ones, or the generation is no longer ours."""
        if box.hold.doubt():
            self._tasks.spawn(self._reclaim(box))

    async def _reclaim(self, box: Outbox) -> None:
        old, token = box.hold.claim, claims.new_token()
        claim = await persistently(lambda: claims.claim_again(self._store, old, token, worker=self._worker))
        if claim is None:
            box.hold.abandon()
        else:
            log.warning("Redis lost writes; sending the generation again", **whose(old.record))
            box.start_over(claim)

    def keep_result(self, box: Outbox) -> None:
        size = _ENDED_OVERHEAD_BYTES + box.state.output_bytes
        self._ended.append(_Ended(time.monotonic(), size, box))
        self._ended_bytes += size
        self._forget_old_results()

    async def expire_results(self) -> None:
        self._forget_old_results()

    def _forget_old_results(self) -> None:
        ended, too_old = self._ended, time.monotonic() - KEEP_ENDED_S
        while ended and (self._ended_bytes > _KEEP_ENDED_BYTES or ended[0].at < too_old):
            self._ended_bytes -= ended.popleft().size

    def check_results(self) -> None:
        """After a Redis restart: store again each recent result that it no longer has."""
        for ended in self._ended:
            self._tasks.spawn(self._check_result(ended.box))

    async def _check_result(self, box: Outbox) -> None:
        if await persistently(lambda: records.is_live(self._store, box.hold.claim.record.id)):
            self.reclaim(box)
