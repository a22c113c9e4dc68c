"""The worker's event loop: uvloop with aiofastnet's transports, whose sockets can be read on demand."""

import asyncio
from collections.abc import Callable
from typing import Any

import aiofastnet
import uvloop

from tidewire_worker.http.tls import resume_sessions


class StreamLoop(uvloop.Loop):
    """Calling one of `readers` is always safe: with nothing to read, it does nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.readers: dict[object, Callable[..., object]] = {}

    def add_reader(self, fd: Any, callback: Callable[..., object], *args: Any) -> None:  # type: ignore[override]
        super().add_reader(fd, callback, *args)
        if not args:
            self.readers[fd] = callback

    def remove_reader(self, fd: Any) -> Any:
        self.readers.pop(fd, None)
        return super().remove_reader(fd)

    async def create_connection(self, *args: Any, **how: Any) -> Any:
        # Only aiohttp brings its own socket. Redis's connections stay with uvloop, since their
        # finalizers can run in any thread, which aiofastnet refuses.
        if "sock" not in how:
            return await super().create_connection(*args, **how)
        if context := how.get("ssl"):
            resume_sessions(context)
        return await aiofastnet.create_connection(self, *args, **how)

    async def start_tls(
        self, transport: Any, protocol: Any, sslcontext: Any, **how: Any
    ) -> asyncio.Transport:
        resume_sessions(sslcontext)
        return await aiofastnet.start_tls(self, transport, protocol, sslcontext, **how)
