"""What every service does for its own process: logs, limits and background tasks."""

import asyncio
import contextlib
import logging
import os
import resource
import secrets
import socket
import sys
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import structlog

from tidewire.errors import SetupError, Unavailable
from tidewire_core.service import memory, traces
from tidewire_core.service.settings import Settings, unknown_names

log = structlog.get_logger()

T = TypeVar("T")


@dataclass(frozen=True)
class Address:
    """Where one process of a service listens."""

    host: str
    port: int
    metrics_port: int | None
    shared: bool  # sibling processes bind the same port

    @classmethod
    def of(cls, host: str, port: int, metrics_port: int | None, sibling: int | None) -> Self:
        return cls(host, port, metrics_port and metrics_port + (sibling or 0), sibling is not None)


def prepare(settings: Settings, service: str) -> None:
    """Log JSON lines to stderr, raise the open-file limit and tune the allocators."""
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    processors: list[Any] = [
        lambda _logger, _method, entry: {"service": service, **entry},
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    render = structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[*processors, render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    # Libraries stay at warnings: below that they log URLs, which can hold tokens.
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processor=render, foreign_pre_chain=processors))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)

    for name in unknown_names():
        log.warning("unknown setting, which has no effect", setting=name)

    traces.start(service)
    raise_open_file_limit()
    memory.tune()


def raise_open_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 1 << 20 if hard == resource.RLIM_INFINITY else hard
    while wanted > soft:
        with contextlib.suppress(ValueError, OSError):  # macOS allows less than it reports
            return resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        wanted //= 2
    return None


def listen(host: str, port: int, *, shared: bool = False) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=16384, reuse_port=shared)
    except (OSError, OverflowError) as error:
        raise SetupError(f"Can't listen on {host}:{port}: {error}") from None


def listen_for_viewers(address: Address, settings: Settings) -> socket.socket:
    """Its connections inherit bounds on what the kernel holds for a viewer who has stopped reading."""
    listener = listen(address.host, address.port, shared=address.shared)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 128 * 1024)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(settings.stall_timeout_s * 2000))
    return listener


def unique_name() -> str:
    return f"{socket.gethostname()}.{os.getpid()}.{secrets.token_hex(2)}"


async def persistently(call: Callable[[], Awaitable[T]]) -> T:
    """Repeat a call until Redis answers it."""
    while True:
        try:
            return await call()
        except Unavailable:
            await asyncio.sleep(0.2)


async def next_beat(period_s: float) -> None:
    """Sleep until the clock's next multiple of a period, so that a process's chores share a wake-up."""
    # Timers may fire a moment early, which mustn't make the same beat count twice.
    early_s = 0.005
    await asyncio.sleep(period_s and period_s + early_s - (time.monotonic() + early_s) % period_s)


class Tasks:
    """Background tasks that are kept alive, logged when they fail and cancelled together."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._running)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._done)
        return task

    def repeat(self, step: Callable[[], Awaitable[object]], period_s: float) -> None:
        """Run `step` for ever. No failure of one round stops the next."""

        async def loop() -> None:
            while True:
                try:
                    await step()
                except Exception as error:
                    _report(error)
                    await asyncio.sleep(0.2)
                await next_beat(period_s)

        self.spawn(loop())

    def _done(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            _report(error)

    async def close(self) -> None:
        # A library can swallow a cancellation, as `wait_for` does when its result comes at the same moment.
        while self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(self._running, timeout=0.5)


def _report(error: BaseException) -> None:
    if not isinstance(error, Unavailable):  # ServerWatch reports an outage, once
        log.error("background task failed", exc_info=error)
