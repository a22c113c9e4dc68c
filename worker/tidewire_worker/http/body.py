"""A response's body, at the least cost for each window.

Being woken for each delta costs far more than reading it. So the reader mutes the body, and calls
`read_now` when its window ends. An error or a closed connection still arrives at once, and after all the
bytes that came before it.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable

import httpx

from tidewire_worker.http.connection import Connection
from tidewire_worker.http.exchange import cut_short
from tidewire_worker.http.messages import Inflater, ResponseParser

Sink = Callable[[bytes], bool]

_LINGER_S = 1
_READS_PER_TURN = 4


class Body(httpx.AsyncByteStream):
    """Read it either with `stream_to` or as httpx does, and then close its response."""

    def __init__(
        self,
        connection: Connection,
        response: ResponseParser,
        inflater: Inflater | None,
        keep: Callable[[Connection], None],
    ) -> None:
        self.muted = False
        self._loop = asyncio.get_running_loop()
        self._connection = connection
        self._response = response
        self._inflater = inflater
        self._keep = keep
        self._reader: tuple[Sink, asyncio.Future[bool]] | None = None
        self._satisfied = self._closed = False

    async def stream_to(self, sink: Sink) -> bool:
        """Feed `sink` until it returns true, or else to the end. Returns which, or raises what went wrong."""
        if self._closed:
            raise httpx.StreamClosed
        self._reader = (sink, self._loop.create_future())
        try:
            self._connection.watch(self._drain)
            self._drain()
            self._satisfied = await self._reader[1]
            return self._satisfied
        finally:
            self.mute(False)
            self._connection.watch(None)
            self._reader = None

    def read_now(self) -> bool:
        """Deliver what the socket holds. Returns whether the sink wants more."""
        if self._reader is None:
            return False
        sink, outcome = self._reader
        self._deliver(self._connection.read(), sink, outcome)
        return not outcome.done()

    def mute(self, muted: bool) -> None:
        if muted != self.muted and self._reader:
            self.muted = muted
            self._connection.mute(muted)

    def _drain(self) -> None:
        for _ in range(_READS_PER_TURN):
            if self._reader is None or self._reader[1].done():
                return
            data = self._connection.read()
            self._deliver(data, *self._reader)
            if data is None:
                return
        self._loop.call_soon(self._drain)  # Other streams go first.

    def _deliver(self, data: bytes | None, sink: Sink, outcome: asyncio.Future[bool]) -> None:
        response = self._response
        if data:
            response.feed(data)
        if outcome.done():
            return
        try:
            for chunk in self._take():
                if sink(chunk):
                    outcome.set_result(True)
                    return
            if self._is_over():
                outcome.set_result(False)
        except Exception as error:
            outcome.set_exception(error)
            del sink, outcome  # The error's traceback holds this frame, which must not lead back to it.

    def _take(self) -> Iterable[bytes]:
        pieces = self._response.pieces
        if not pieces:
            return ()
        data = b"".join(pieces)
        pieces.clear()
        return self._inflater.inflate(data) if self._inflater else (data,)

    def _is_over(self) -> bool:
        """Whether the body has ended. Raises if it has ended too soon."""
        response, connection = self._response, self._connection
        if response.complete:
            return True
        if response.problem:
            raise httpx.RemoteProtocolError(response.problem)
        if connection.ended and (connection.error or not response.ends_at_close()):
            raise cut_short(connection)
        return connection.ended

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while True:
            for chunk in self._take():
                yield chunk
            if self._is_over():
                return
            self._response.feed(await self._connection.receive())
            await asyncio.sleep(0)  # A fast sender must not keep the event loop to itself.

    async def aclose(self) -> None:
        """A connection can be used again only after its response's last byte.

        That byte closely follows all that a satisfied sink wanted, so it is waited for in the background.
        """
        if self._closed:
            return
        self._closed = True
        if self._satisfied and not self._response.complete:
            self._deadline = self._loop.call_later(_LINGER_S, self._let_go)
            self._connection.watch(self._linger)
        else:
            self._let_go()

    def _linger(self) -> None:
        self._response.feed(self._connection.read() or b"")
        self._response.pieces.clear()
        if self._response.complete or self._connection.ended:
            self._deadline.cancel()
            self._let_go()

    def _let_go(self) -> None:
        self._response.close()
        if self._response.complete and self._response.reusable and not self._connection.ended:
            self._keep(self._connection)
        else:
            self._connection.close()
