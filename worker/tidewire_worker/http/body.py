"""A streaming response's bytes, at the least cost for each window.

This is the one place that relies on aiohttp's internals, which is why its minor version is pinned.
"""

import asyncio
import contextlib
import socket
import sys
from collections.abc import Callable
from typing import cast

import aiohttp

from tidewire_worker.http.loop import StreamLoop

_DOZE_BYTES = 32 * 1024


class _Pieces(list[bytes]):
    __slots__ = ("deliver", "soon")

    deliver: Callable[[], None]
    soon: Callable[[Callable[[], None]], object]


class _Collector(aiohttp.StreamReader):
    """Takes what aiohttp's parser finds, without the bookkeeping for a reader who pulls."""

    __slots__ = ()
    _buffer: _Pieces  # type: ignore[assignment]

    def feed_data(self, data: bytes, size: int = 0) -> bool:
        pieces = self._buffer
        if not pieces:
            pieces.soon(pieces.deliver)
        pieces.append(data)
        return False

    # Called for each delta, and the cheapest thing to call is a type.
    begin_http_chunk_receiving = end_http_chunk_receiving = tuple  # type: ignore[assignment]


class Body:
    """Pushes bytes to a callback. While it dozes, its socket wakes nobody and is read by `poll`.

    Even then, an error or a closed connection arrives at once, and after all the bytes before it.
    """

    __slots__ = ("_fd", "_outcome", "_pieces", "_readers", "_response", "_sink", "_socket", "dozing", "ended")

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        self._socket: socket.socket | None = None
        self._fd = -1
        self._readers = cast(StreamLoop, asyncio.get_running_loop()).readers
        self.dozing = False
        self.ended: asyncio.Task[None] | None = None  # done at the response's very end, or when it is closed

    async def pump(self, sink: Callable[[bytes], bool]) -> bool:
        """Feed `sink` until it returns true, or else to the end. Returns which, or raises what went wrong."""
        content, loop = self._response.content, asyncio.get_running_loop()
        if type(content) is not aiohttp.StreamReader:  # there is no body at all
            return False
        self._find_socket()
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

    def poll(self) -> bool:
        """Deliver what the socket has held back. Returns whether the sink wants more."""
        if sys.platform != "linux":  # elsewhere, a read too waits for the low-water mark
            self.doze(False)
        if read := self._readers.get(self._fd):
            self._pieces.append(b"")  # so that the collector doesn't schedule a delivery too
            read()
            self._deliver()
        return not self._outcome.done()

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
        try:
            if content.exception() is None:
                await content.wait_eof()
        except Exception as error:
            # Every closed response raises one shared instance, whose traceback would keep them all alive.
            error.__traceback__ = None
        self._deliver()
        self._pieces.deliver = lambda: None  # breaks the cycle, so that all this is freed at once
        if self._outcome.done():
            return
        if problem := content.exception():
            self._outcome.set_exception(problem)
        else:
            self._outcome.set_result(False)

    def _find_socket(self) -> None:
        connection = self._response.connection
        if connection and connection.transport and (found := connection.transport.get_extra_info("socket")):
            self._socket, self._fd = found, found.fileno()
            connection.add_callback(self._release)

    def doze(self, dozing: bool) -> None:
        if dozing != self.dozing and self._socket is not None:
            self.dozing = dozing
            with contextlib.suppress(OSError):  # it has just been closed
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, _DOZE_BYTES if dozing else 1)

    def _release(self) -> None:
        """The connection is going back to the pool, where it must wake for the next response."""
        self.doze(False)
        self._socket, self._fd = None, -1
