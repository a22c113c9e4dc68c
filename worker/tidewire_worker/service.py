"""Celery's stock threads pool, with each task parked on a coroutine in one shared event loop.

Celery stays real, so `inspect`, Flower and its queues work, while a generation costs a sleeping thread
and not a process.
"""

import asyncio
import concurrent.futures
import os
import signal
import socket
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

import uvloop
from celery import signals
from celery.worker import state as celery_state

from tidewire_core.control import dispatch
from tidewire_core.generation.options import Priority
from tidewire_core.service import process
from tidewire_core.service.settings import Settings
from tidewire_core.store.store import Store
from tidewire_worker.runtime import Runtime
from tidewire_worker.steps import RetireIdleThreads, StayAlert
from tidewire_worker.tools.toolbox import Toolbox
from tidewire_worker.upstreams import upstream

T = TypeVar("T")


def serve(settings: Settings, concurrency: int, priorities: list[Priority], address: process.Address) -> None:
    upstream.check_settings(settings)
    toolbox = Toolbox(settings)
    app = dispatch.make_app(settings)
    store = Store(settings, dispatch.Sender(app))
    loop = uvloop.new_event_loop()
    threading.Thread(target=loop.run_forever, name="streams", daemon=True).start()

    def on_loop(work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        return asyncio.run_coroutine_threadsafe(work, loop)

    async def start() -> Runtime:
        runtime = Runtime(store, toolbox, concurrency, priorities)
        await runtime.start(address)
        return runtime

    process.prepare(settings, "worker")
    runtime = on_loop(start()).result()
    draining: list[concurrent.futures.Future[None]] = []

    @app.task(name=dispatch.TASK)
    def generate(id: str) -> None:
        on_loop(runtime.run(id)).result()

    def stop(_signal: int = 0, _frame: object = None) -> None:
        """The first signal starts the grace period, and a second ends it."""
        if draining:
            loop.call_soon_threadsafe(runtime.hurry)
        else:
            draining.append(on_loop(runtime.drain()))
            celery_state.should_stop = os.EX_OK  # type: ignore[assignment]

    def take_signals(_worker: object) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
            signal.signal(number, stop)

    signals.setup_logging.connect(lambda **_: None, weak=False)
    signals.worker_ready.connect(lambda **_: on_loop(runtime.open()), weak=False)
    app.steps["consumer"].update((StayAlert, RetireIdleThreads))
    worker = app.Worker(
        hostname=f"{settings.prefix}-{os.getpid()}@{socket.gethostname()}",
        pool_cls="threads",
        concurrency=concurrency,
        queues=list(priorities),
        quiet=True,
        without_gossip=True,
        without_mingle=True,
    )
    worker.install_platform_tweaks = take_signals  # type: ignore[method-assign,assignment]
    try:
        worker.start()
    finally:
        if not draining:
            stop()
        draining[0].result()
