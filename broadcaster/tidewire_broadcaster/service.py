"""Run the broadcaster in this process."""

import asyncio
import random
import signal
import socket
import time
from collections.abc import AsyncIterator

import structlog
import uvloop
from prometheus_client import Gauge
from websockets.frames import CloseCode

from tidewire_broadcaster.connection import Connection, Shared
from tidewire_core.control import metrics
from tidewire_core.control.generations import Generations
from tidewire_core.hub.hub import Hub
from tidewire_core.service import memory, process
from tidewire_core.service.process import Address
from tidewire_core.service.settings import Settings
from tidewire_core.service.tokens import Tokens
from tidewire_core.store import health
from tidewire_core.store.health import ServerWatch
from tidewire_core.store.store import Store

log = structlog.get_logger()

# Viewers are sent away at this rate, over 1 to 10 seconds, so that they don't all reconnect at once.
_CLOSES_PER_S = 2000
_CHECKS_AT_ONCE = 500

SOCKETS = Gauge("tidewire_sockets", "Open sockets")


def serve(settings: Settings, address: Address) -> None:
    settings.require("secret")
    uvloop.run(_main(settings, address))


async def _main(settings: Settings, address: Address) -> None:
    listener = process.listen_for_viewers(address, settings)
    if hasattr(socket, "TCP_DEFER_ACCEPT"):  # wake once for a new connection and its handshake, not twice
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, 1)
    store = Store(settings)
    shared = Shared(settings, Hub(Generations(store)), Tokens(settings))
    process.prepare(settings, "broadcaster")
    await health.require_usable(store)
    await shared.hub.generations.open()
    loop, tasks, stop = asyncio.get_running_loop(), shared.hub.tasks, asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    shared.hub.start()
    tasks.repeat(memory.tidy, 0)
    tasks.repeat(lambda: _check_all(shared), 1)
    tasks.repeat(lambda: _end_revoked(shared), 0.2)
    tasks.repeat(ServerWatch(store).check, 1)
    SOCKETS.set_function(lambda: len(shared.connections))
    metrics.serve(address, store, tasks)
    server = await loop.create_server(lambda: Connection(shared), sock=listener, backlog=16384)
    log.info("broadcaster ready", host=address.host, port=address.port)

    await stop.wait()
    shared.stopping = True
    server.close()
    spread_s = min(max(len(shared.connections) / _CLOSES_PER_S, 1), 10)
    for connection in shared.connections:
        loop.call_later(
            random.uniform(0, spread_s), connection.close, CloseCode.SERVICE_RESTART, "Restarting."
        )
    give_up = loop.time() + spread_s + 3
    while shared.connections and loop.time() < give_up:
        await asyncio.sleep(0.05)
    await tasks.close()


async def _check_all(shared: Shared) -> None:
    async for connections in _in_slices(shared):
        now, wall_clock = time.monotonic(), time.time()
        for connection in connections:
            connection.check(now, wall_clock)


async def _end_revoked(shared: Shared) -> None:
    await shared.hub.revoked.changed.wait()
    shared.hub.revoked.changed.clear()
    async for connections in _in_slices(shared):
        for connection in connections:
            connection.end_revoked()


async def _in_slices(shared: Shared) -> AsyncIterator[list[Connection]]:
    """Every open connection, with a turn for frames to go out between slices."""
    connections = list(shared.connections)
    for start in range(0, len(connections), _CHECKS_AT_ONCE):
        yield [each for each in connections[start : start + _CHECKS_AT_ONCE] if each in shared.connections]
        await asyncio.sleep(0)
