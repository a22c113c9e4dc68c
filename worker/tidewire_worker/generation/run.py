"""One claimed generation on this worker: its work, what may interrupt that, and the commit that ends it."""

import asyncio
import time

import structlog

from tidewire.errors import TidewireError
from tidewire_core.control.commits import policy_of
from tidewire_core.control.reports import whose
from tidewire_core.generation.recovery import End, Failure, Sequel, cancelled, recover
from tidewire_worker import metrics
from tidewire_worker.frames.hold import ClaimLost
from tidewire_worker.frames.outbox import Outbox
from tidewire_worker.frames.window import Window
from tidewire_worker.generation.turns import Services, Turns

log = structlog.get_logger()

_HANDOVER = Failure(
    "handover", "worker_shutdown_error", "The worker shut down before the answer was finished."
)
_CRASHED = TidewireError("api_error", "Tidewire failed unexpectedly; the worker's log has the cause.")


class Run:
    def __init__(self, services: Services, box: Outbox, window: Window) -> None:
        self.box = box
        self._services = services
        self.record = box.hold.claim.record
        self._earlier_attempts = len(box.state.attempts)
        self._cancelled = False
        self._turns: Turns | None = None
        self._work = asyncio.create_task(self._take_turns(window))
        box.hold.lost.add_done_callback(self._interrupt)

    def cancel(self) -> None:
        self._cancelled = True
        self._interrupt()

    def hand_over(self) -> None:
        self._interrupt()

    def _interrupt(self, _: object = None) -> None:
        if not self._work.cancelling():
            self._work.cancel()

    async def _take_turns(self, window: Window) -> Sequel:
        self._turns = Turns(self._services, self.box, window)
        return await self._turns.take()

    async def finish(self) -> None:
        """Wait for the work to stop, and store what came of it."""
        try:
            await asyncio.wait((self._work,))
            if self.box.hold.lost.done():
                raise ClaimLost
            then = self._conclusion()
            self._count_attempts()
            await self.box.save(then)
        except ClaimLost:
            log.info("generation is no longer ours", **whose(self.record))
        finally:
            self.box.hold.lost.remove_done_callback(self._interrupt)
            self.box.hold.take_prompt()  # What is kept of an ended generation needs none.

    def _conclusion(self) -> Sequel:
        state, now = self.box.state, time.time()
        if self._work.cancelled():
            settings = self._services.store.settings
            policy = self._turns.policy() if self._turns else policy_of(self.record, settings)
            return (
                cancelled(state, policy, now) if self._cancelled else recover(state, _HANDOVER, policy, now)
            )
        if (error := self._work.exception()) is None:
            return self._work.result()
        if not isinstance(error, TidewireError):
            log.error("generation crashed", **whose(self.record), exc_info=error)
            error = _CRASHED
        state.close_attempt("failed", now, error.detail, cut_short=True)
        return End("failed", error.detail)

    def _count_attempts(self) -> None:
        attempts = self.box.state.attempts
        if attempts and not self._earlier_attempts and (first_token_at := attempts[0].first_token_at):
            waited = first_token_at - self.record.order / 1e6
            metrics.FIRST_TOKEN.labels(self.record.plan.priority).observe(waited)
        for attempt in attempts[self._earlier_attempts :]:
            metrics.count_attempt(attempt)
