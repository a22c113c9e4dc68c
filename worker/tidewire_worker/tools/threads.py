"""The bounded pool of threads on which plain functions run.

Threads are reused because each may hold a database connection. The rules, for a pool of `size`:

- At most `size` calls run within their time limit. The rest wait, and tenants and tools take turns.
- A thread can't be stopped. A call that is past its limit is *overdue*, and leaves its place to another.
- No tool holds more than `size` threads, overdue ones included, so one that hangs can't stop the others.
- There are never more than twice `size` threads.
- A call that could start only after an overdue one has returned is refused, since that may never happen.

All the bookkeeping is done on the caller's event loop.
"""

import asyncio
import contextlib
import contextvars
import queue
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import structlog

from tidewire_worker.tools.base import ToolFailed

log = structlog.get_logger()


@dataclass(eq=False)
class _Job:
    tool: str
    work: Callable[[], Any]
    on_start: Callable[[], None]
    outcome: asyncio.Future[Any]
    # A copy carries the trace into the call, and lets no variable pass on to the thread's next one.
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    overdue: bool = False


class Threads:
    def __init__(self, size: int, timeout_s: float) -> None:
        self._size = size
        self._timeout_s = timeout_s
        self._waiting: dict[tuple[str, str], deque[_Job]] = {}
        self._running: dict[_Job, asyncio.TimerHandle] = {}
        self._idle: list[queue.SimpleQueue[_Job]] = []

    async def run(self, work: Callable[[], Any], tool: str, tenant: str, on_start: Callable[[], None]) -> Any:
        """Work that is cancelled while it waits is never started."""
        job = _Job(tool, work, on_start, asyncio.get_running_loop().create_future())
        self._waiting.setdefault((tenant, tool), deque()).append(job)
        self._dispatch()
        return await job.outcome

    def _dispatch(self) -> None:
        while line := next((line for line in self._waiting if self._can_settle(line[1])), None):
            jobs = self._waiting.pop(line)
            job = jobs.popleft()
            if jobs:
                self._waiting[line] = jobs  # this line now comes last
            if job.outcome.cancelled():
                continue
            if self._has_room(job.tool):
                self._start(job)
            else:
                log.warning("tool not run: its threads are held by calls that timed out", tool=job.tool)
                job.outcome.set_exception(
                    ToolFailed("The tool was not run: earlier calls have timed out and still not returned.")
                )

    def _can_settle(self, tool: str) -> bool:
        """Whether this tool's next call can start now, or must be refused."""
        return self._has_room(tool) or self._fill_the_pool(
            [job for job in self._running if job.overdue], tool
        )

    def _has_room(self, tool: str) -> bool:
        on_time = sum(not job.overdue for job in self._running)
        return on_time < self._size and not self._fill_the_pool(list(self._running), tool)

    def _fill_the_pool(self, jobs: list[_Job], tool: str) -> bool:
        return len(jobs) >= 2 * self._size or sum(job.tool == tool for job in jobs) >= self._size

    def _start(self, job: _Job) -> None:
        if self._idle:
            inbox = self._idle.pop()
        else:
            inbox = queue.SimpleQueue()
            # ThreadPoolExecutor's threads are joined at exit, so a tool that hangs would keep the worker up.
            threading.Thread(target=self._serve, args=(inbox,), name="tool", daemon=True).start()
        job.on_start()
        self._running[job] = job.outcome.get_loop().call_later(self._timeout_s, self._mark_overdue, job)
        inbox.put(job)

    def _mark_overdue(self, job: _Job) -> None:
        job.overdue = True
        self._dispatch()

    def _serve(self, inbox: queue.SimpleQueue[_Job]) -> None:
        while True:
            self._do(inbox.get(), inbox)

    def _do(self, job: _Job, inbox: queue.SimpleQueue[_Job]) -> None:
        result, error = None, None
        try:
            result = job.context.run(job.work)
        except Exception as raised:
            error = raised
        with contextlib.suppress(RuntimeError):  # the loop has closed
            job.outcome.get_loop().call_soon_threadsafe(self._finish, job, inbox, result, error)

    def _finish(
        self, job: _Job, inbox: queue.SimpleQueue[_Job], result: Any, error: Exception | None
    ) -> None:
        self._running.pop(job).cancel()
        self._idle.append(inbox)
        if not job.outcome.cancelled():
            if error:
                job.outcome.set_exception(error)
            else:
                job.outcome.set_result(result)
        self._dispatch()
