"""A streaming response's bytes, at the least cost for each window.

This is the one place that relies on aiohttp's internals, which is why its minor version is pinned.
"""

import asyncio
import contextlib
import socket
from collections import deque
from collections.abc import Callable
from typing import Any, cast

import aiohttp

_DOZE_BYTES = 32 * 1024


class _Borrowed(socket.socket):
    """Another owner's descriptor. uvloop's own handle builds a socket object each time it sets an option."""

    def __del__(self) -> None:
        self.detach()


class _Pieces(deque[bytes]):
    __slots__ = ("deliver", "soon")

    deliver: Callable[[], None]
    soon: Callable[[Callable[[], None]], object]


class _Collector(aiohttp.StreamReader):
    """Takes what aiohttp's parser finds, without the bookkeeping for a reader who pulls."""

    __slots__ = ()
    _buffer: _Pieces

    def feed_data(self, data: bytes, size: int = 0) -> bool:
        pieces = self._buffer
        if not pieces:
            pieces.soon(pieces.deliver)
        pieces.append(data)
        return False

    def begin_http_chunk_receiving(self) -> None:
        pass

    def end_http_chunk_receiving(self) -> None:
        pass


class Body:
    """Pushes bytes to a callback, from a socket that can be told not to wake us until the window ends.

    Even then, an error or a closed connection arrives at once, and after all the bytes before it.
    """

    __slots__ = ("_handle", "_outcome", "_pieces", "_response", "_sink", "_socket", "dozing", "ended")

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        self._socket: _Borrowed | None = None
        self._handle: Any = None
        self.dozing = False
        self.ended: asyncio.Task[None] | None = None  # done at the response's very end, or when it is closed

    async def pump(self, sink: Callable[[bytes], bool]) -> bool:
        """Feed `sink` until it returns true, or else to the end. Returns which, or raises what went wrong."""
        content, loop = self._response.content, asyncio.get_running_loop()
        if type(content) is not aiohttp.StreamReader:  # there is no body at all
            return False
        self._borrow_socket()
        self._sink: Callable[[bytes], bool] | None = sink
        self._outcome: asyncio.Future[bool] = loop.create_future()
        pieces = self._pieces = _Pieces([content._read_nowait(-1)])
        pieces.deliver, pieces.soon = self._deliver, loop.call_soon
        content.__class__ = _Collector
        cast(_Collector, content)._buffer = pieces
        self.ended = loop.create_task(self._await_end())
        try:
            self._deliver()
            return await self._outcome
        finally:
            self._sink = None
            self.doze(False)

    def _deliver(self) -> None:
        data = b"".join(self._pieces)
        self._pieces.clear()
        if self._sink is None or self._outcome.done():
            return
        try:
            if data and self._sink(data):
                self._outcome.set_result(True)
        except Exception as error:
            self._outcome.set_exception(error)

    async def _await_end(self) -> None:
        content = self._response.content
        with contextlib.suppress(Exception):
            if content.exception() is None:
                await content.wait_eof()
        self._deliver()
        self._pieces.deliver = lambda: None  # breaks the cycle, so that all this is freed at once
        if self._outcome.done():
            return
        if problem := content.exception():
            self._outcome.set_exception(problem)
        else:
            self._outcome.set_result(False)

    def _borrow_socket(self) -> None:
        connection = self._response.connection
        if connection and connection.transport:
            handle = self._handle = connection.transport.get_extra_info("socket")
            if handle and handle.fileno() >= 0:
                self._socket = _Borrowed(handle.family, handle.type, handle.proto, handle.fileno())
                connection.add_callback(self._release)

    def doze(self, dozing: bool) -> None:
        # Once the owner has closed the descriptor, its number may be another connection's.
        if dozing != self.dozing and self._socket is not None and self._handle.fileno() >= 0:
            self.dozing = dozing
            try:
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, _DOZE_BYTES if dozing else 1)
            except OSError:
                self._socket = None

    def _release(self) -> None:
        """The connection is going back to the pool, where it must wake for the next response."""
        self.doze(False)
        self._socket = None
