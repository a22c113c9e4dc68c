"""Run the API in this process."""

import asyncio
import random
import signal
import socket

import structlog
import uvicorn
import uvloop

from tidewire_api.app import make_app
from tidewire_api.connections import limited_protocol
from tidewire_api.context import Context, DevMode
from tidewire_core.control import archiver, metrics
from tidewire_core.control.sweeper import Sweeper
from tidewire_core.service import memory, process, traces
from tidewire_core.service.process import Address
from tidewire_core.service.settings import Settings
from tidewire_core.store import health

log = structlog.get_logger()

RECONNECT_SPREAD_S = 2


class _Server(uvicorn.Server):
    """Sends viewers to other servers as it stops, since their streams might never end by themselves."""

    def __init__(self, config: uvicorn.Config, context: Context) -> None:
        super().__init__(config)
        self._context = context

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._context.stopping = True
        for feed in self._context.open_feeds:
            asyncio.get_running_loop().call_later(random.uniform(0, RECONNECT_SPREAD_S), feed.send_away)
        await super().shutdown(sockets)


def serve(settings: Settings, address: Address, dev: DevMode | None = None) -> None:
    settings.require("api_keys", "secret")
    listener = process.listen_for_viewers(address, settings)

    async def main() -> None:
        context = Context(settings, dev)
        config = uvicorn.Config(
            make_app(context),
            http=limited_protocol(settings.handshake_timeout_s),
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,  # URLs can hold tokens
            server_header=False,
            backlog=16384,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=int(settings.shutdown_grace_s) + RECONNECT_SPREAD_S,
        )
        process.prepare(settings, "api")
        await health.require_usable(context.store)
        await context.generations.open()
        tasks = context.hub.tasks
        context.hub.start()
        tasks.repeat(memory.tidy, 0)
        tasks.repeat(context.end_revoked_feeds, 0.2)
        Sweeper(context.store, tasks).start()
        archiver.start(context.generations, tasks)
        metrics.serve(address, context.store, tasks)
        server = _Server(config, context)
        # uvicorn raises a signal again once it has stopped. Under the default handlers, that would turn a
        # requested stop into a failure.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, server.handle_exit)
        log.info("api ready", host=address.host, port=address.port)
        await server.serve([listener])
        await tasks.close()
        traces.flush()

    uvloop.run(main())
