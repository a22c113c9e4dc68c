"""A pool and a consumer for Celery, which suit thousands of tasks that wait on one event loop.

A task lasts as long as its generation, so that `inspect active` and Flower show it, but it holds no thread.
Everything here runs on Celery's thread unless it says otherwise.
"""

import concurrent.futures
import os
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import structlog
from billiard.einfo import ExceptionInfo
from celery.concurrency.base import BasePool
from celery.exceptions import WorkerShutdown
from celery.worker.consumer import Consumer

log = structlog.get_logger()

Work = concurrent.futures.Future[None]

_RECONNECT_EVERY_S = 0.25


@dataclass(frozen=True, slots=True)
class _Task:
    started: float
    report: Callable[[tuple[bool, object, float]], None]  # whether it failed, its result and its run time
    report_error: Callable[[ExceptionInfo], None]


class FuturePool(BasePool):
    """A task's function only starts its work, and gives the future of that work to `hold`."""

    task_join_will_block = False  # A tool may wait for a task of its own app.

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.stopping = False  # Any thread, or a signal handler, may set this.
        self._held: Work | None = None
        self._running: dict[Work, _Task] = {}
        self._ended: deque[tuple[Work, float]] = deque()
        self._hub: Any = None

    def hold(self, work: Work) -> None:
        self._held = work

    def on_apply(self, target: Callable[..., Any], args: Any, kwargs: Any, **options: Any) -> None:
        task = _Task(time.monotonic(), options["callback"], options["error_callback"])
        options["accept_callback"](os.getpid(), task.started)
        outcome = target(*args, **kwargs)
        work, self._held = self._held, None
        if work is None:
            task.report(outcome)
        else:
            self._running[work] = task
            work.add_done_callback(self._note_end)
        self._report_ended()

    def _note_end(self, work: Work) -> None:
        """This runs on the event loop's thread, which must never wait for the broker.

        Celery's thread wakes for each message, and at least once a second. It is worth waking sooner only
        when the pool is full, and so has stopped taking messages.
        """
        self._ended.append((work, time.monotonic()))
        if len(self._running) >= self.num_processes:
            self._hub.call_soon(self._report_ended)

    def _report_ended(self) -> None:
        while self._ended:
            self._report(*self._ended.popleft())

    def _report(self, work: Work, ended: float) -> None:
        if not (task := self._running.pop(work, None)):
            return  # `on_stop` has reported it.
        try:
            work.result()
        except Exception:
            task.report_error(ExceptionInfo())
        else:
            task.report((False, None, ended - task.started))

    def register_with_event_loop(self, hub: Any) -> None:
        """Celery calls this for each new connection."""
        self._hub = hub
        hub.on_tick.update((self._report_ended, self.stop_if_asked))

    def stop_if_asked(self) -> None:
        if self.stopping:
            raise WorkerShutdown(os.EX_OK)

    def on_stop(self) -> None:
        for work in concurrent.futures.as_completed(list(self._running)):
            self._report(work, time.monotonic())


class PromptConsumer(Consumer):
    """Tries a lost broker four times a second. Celery's own waits grow to half a minute."""

    pool: FuturePool
    hub: Any

    def ensure_connected(self, conn: Any) -> Any:
        if self.restart_count and self.connection is None:
            self.hub.on_tick.clear()  # Otherwise kombu would go on polling every connection it has lost.
            time.sleep(_RECONNECT_EVERY_S)
        causes: set[str] = set()

        def warn_once(error: Exception, _interval: float) -> None:
            if str(error) not in causes:
                causes.add(str(error))
                log.warning("can't reach the broker", cause=str(error))

        conn.ensure_connection(
            warn_once, interval_start=_RECONNECT_EVERY_S, interval_step=0, callback=self.pool.stop_if_asked
        )
        return super().ensure_connected(conn)
