"""A connection to Redis whose replies are read in bulk, with hiredis.

redis-py's own calls cost several times more for each reply, and its pub/sub hides reconnections.
"""

import asyncio
from collections.abc import Callable
from typing import Any, cast

import hiredis

Arg = bytes | str | int | float


def pack(*args: Arg) -> bytes:
    return hiredis.pack_command(args)  # type: ignore[arg-type,no-any-return]


class Wire(asyncio.Protocol):
    """Use either `exchange` or `listen`, from one task."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._parser = hiredis.Reader()
        self._take: Callable[[Any], None] = lambda _: None
        self._waiter: asyncio.Future[None] | None = None
        self.heard = 0.0  # the loop's time of the latest bytes

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.heard = self._loop.time()
        self._parser.feed(data)
        try:
            while (reply := self._parser.gets()) is not False:
                self._take(reply)
        except Exception as error:
            self.close(error)

    def connection_lost(self, error: Exception | None) -> None:
        self.close(error)

    def close(self, cause: Exception | None = None) -> None:
        self._transport.abort()
        if self._waiter and not self._waiter.done():
            self._waiter.set_exception(cause or ConnectionError("the connection to Redis was closed"))

    def write(self, *commands: bytes) -> None:
        if self._transport.is_closing():
            raise ConnectionError("the connection to Redis is closed")
        self._transport.writelines(commands)

    async def exchange(self, commands: list[bytes], silence_s: float) -> list[Any]:
        """Send commands and return their replies, unless Redis says nothing for `silence_s`."""
        self.write(*commands)
        replies: list[Any] = []
        waiter = self._waiter = self._loop.create_future()

        def take(reply: Any) -> None:
            replies.append(reply)
            if len(replies) == len(commands) and not waiter.done():
                waiter.set_result(None)

        self._take = take
        self._timer = self._loop.call_later(silence_s, self._check_silence, silence_s)
        try:
            await waiter
        finally:
            self._timer.cancel()
            self._take, self._waiter = lambda _: None, None
        return replies

    def _check_silence(self, silence_s: float) -> None:
        if (left := self.heard + silence_s - self._loop.time()) > 0.01:
            self._timer = self._loop.call_later(left, self._check_silence, silence_s)
        else:
            self.close(TimeoutError())

    async def listen(self, take: Callable[[Any], None]) -> None:
        """Pass on each reply as it arrives, and raise whatever ends the connection."""
        self.write()  # raises if the connection has closed already
        self._take, self._waiter = take, self._loop.create_future()
        await self._waiter
