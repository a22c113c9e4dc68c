"""Run the API in this process."""

import asyncio
import random
import socket
from typing import Any

import structlog
import uvicorn
import uvloop
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from tidewire_api.app import make_app
from tidewire_api.context import Context, DevMode
from tidewire_core.control import metrics
from tidewire_core.control.sweeper import Sweeper
from tidewire_core.service import memory, process
from tidewire_core.service.process import Address
from tidewire_core.service.settings import Settings

log = structlog.get_logger()

RECONNECT_SPREAD_S = 2
_HEADER_BYTES = 64 * 1024


def _bounded_protocol(settings: Settings) -> type[asyncio.Protocol]:
    class Bounded(HttpToolsProtocol):
        """uvicorn's own protocol waits for ever for a request's headers, and takes any amount of them."""

        _header_bytes: int | None = 0
        _deadline: asyncio.TimerHandle | None = None

        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            self._expect_headers()

        def connection_lost(self, exc: Exception | None) -> None:
            self._stop_expecting()
            super().connection_lost(exc)

        def data_received(self, data: bytes) -> None:
            super().data_received(data)
            if self._header_bytes is not None:
                self._header_bytes += len(data)
                if self._header_bytes > _HEADER_BYTES:
                    self.transport.abort()

        def on_message_begin(self) -> None:
            super().on_message_begin()
            self._expect_headers()

        def on_headers_complete(self) -> None:
            self._stop_expecting()
            super().on_headers_complete()

        def _expect_headers(self) -> None:
            if self._deadline is None:
                self._header_bytes = 0
                self._deadline = self.loop.call_later(settings.handshake_timeout_s, self.transport.abort)

        def _stop_expecting(self) -> None:
            if self._deadline:
                self._deadline.cancel()
            self._deadline = self._header_bytes = None

    return Bounded


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, context: Context) -> None:
        super().__init__(config)
        self._context = context

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._context.stopping = True
        for send_away in self._context.open_feeds:
            asyncio.get_running_loop().call_later(random.uniform(0, RECONNECT_SPREAD_S), send_away)
        await super().shutdown(sockets)
        self._captured_signals.clear()  # a requested stop is a clean exit


def serve(settings: Settings, address: Address, dev: DevMode | None = None) -> None:
    settings.require("api_keys", "secret")
    listener = process.listen_for_viewers(address, settings)

    async def main() -> None:
        context = Context(settings, dev)
        config = uvicorn.Config(
            make_app(context),
            http=_bounded_protocol(settings),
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
        tasks = context.hub.tasks
        context.hub.start()
        tasks.repeat(memory.tidy, 0)
        Sweeper(context.store, tasks).start()
        metrics.serve(address, context.store, tasks)
        log.info("api ready", host=address.host, port=address.port)
        await _Server(config, context).serve([listener])
        await tasks.close()

    uvloop.run(main())
