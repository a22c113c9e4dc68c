"""Start a worker: Celery takes messages on the main thread, and one event loop runs every generation."""

import asyncio
import concurrent.futures
import os
import signal
import socket
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar, cast

import structlog
import uvloop
from celery import current_app

from tidewire_core.control import broker, dispatch
from tidewire_core.generation.options import Priority
from tidewire_core.service import process
from tidewire_core.service.settings import Settings
from tidewire_core.store import health
from tidewire_core.store.store import Store
from tidewire_worker.consuming import FuturePool, PromptConsumer
from tidewire_worker.runtime import Runtime
from tidewire_worker.tools.toolbox import Toolbox
from tidewire_worker.upstreams.router import check_upstreams

log = structlog.get_logger()

T = TypeVar("T")


def serve(settings: Settings, concurrency: int, priorities: list[Priority], address: process.Address) -> None:
    check_upstreams(settings)
    toolbox = Toolbox(settings)
    # The tools' module may have made a Celery app of its own. Their threads must send tasks through that one.
    current_app.set_default()
    app = dispatch.make_app(settings)
    app.set_current()  # on this thread only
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
    on_loop(health.require_usable(store)).result()
    if no_monitoring := broker.check(app, settings).no_monitoring:
        log.warning(no_monitoring)
        app.conf.worker_enable_remote_control = False
    runtime = on_loop(start()).result()
    draining: list[concurrent.futures.Future[None]] = []

    @app.task(name=dispatch.TASK, shared=False)
    def generate(id: str) -> None:
        pool.hold(on_loop(runtime.run(id)))

    def stop(_signal: int = 0, _frame: object = None) -> None:
        """The first signal starts the grace period, and a second ends it."""
        if draining:
            loop.call_soon_threadsafe(runtime.hurry)
        else:
            draining.append(on_loop(runtime.drain()))
            pool.stopping = True

    # Unlike `app.Worker`, this leaves signals, logging and the process's default app alone.
    worker = app.WorkController(
        hostname=f"{settings.prefix}-{os.getpid()}@{socket.gethostname()}",
        pool_cls=FuturePool,
        consumer_cls=PromptConsumer,
        concurrency=concurrency,
        queues=[broker.queue_name(app, priority) for priority in priorities],
        ready_callback=lambda _consumer: on_loop(runtime.open()),
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=bool(no_monitoring),
    )
    pool = cast(FuturePool, worker.pool)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, stop)
    try:
        worker.start()
    finally:
        if not draining:
            stop()
        draining[0].result()
