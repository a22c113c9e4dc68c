"""Read JSON bodies, within limits on their size, their pace and the memory that they take together."""

import asyncio
import contextlib
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable

from starlette.requests import Request

from tidewire.errors import InvalidRequest, TidewireError, Unavailable
from tidewire.protocol.jsonio import RawObject

SMALL_BODY_BYTES = 64 * 1024

_SILENCE_S = 30
_UPLOAD_S = 300
_WAIT_FOR_ROOM_S = 30
_GZIP_WINDOW = 16 + zlib.MAX_WBITS


class BodyBudget:
    """The bytes of large bodies that one process may hold at once.

    A body takes all that it may need in one step, so two half-read ones can't wait for each other.
    """

    def __init__(self, most_bytes: int) -> None:
        self._most = self._free = most_bytes
        self._freed = asyncio.Event()

    @contextlib.asynccontextmanager
    async def hold(self, size: int) -> AsyncIterator[None]:
        size = min(size, self._most) if size > SMALL_BODY_BYTES else 0
        try:
            async with asyncio.timeout(_WAIT_FOR_ROOM_S):
                while self._free < size:
                    self._freed.clear()
                    await self._freed.wait()
        except TimeoutError:
            raise Unavailable(
                "This server holds as many large requests as TIDEWIRE_MAX_BODY_BYTES_IN_FLIGHT allows."
            ) from None
        self._free -= size
        try:
            yield
        finally:
            self._free += size
            self._freed.set()

    @contextlib.asynccontextmanager
    async def read(self, request: Request, limit: int, inner: str | None = None) -> AsyncIterator[RawObject]:
        """A request's body, which counts against the budget until the block ends."""
        async with contextlib.AsyncExitStack() as held:
            yield await _read(request, limit, inner, lambda size: held.enter_async_context(self.hold(size)))


async def read_object(request: Request) -> RawObject:
    """A body that is too small to count against the budget."""
    return await _read(request, SMALL_BODY_BYTES, None, None)


async def _read(
    request: Request, limit: int, inner: str | None, make_room: Callable[[int], Awaitable[None]] | None
) -> RawObject:
    """`make_room` is called once, with the body's greatest possible size, if it proves not to be small."""
    declared = int(request.headers.get("content-length", 0))
    if declared > limit:
        raise _too_large(limit)
    chunks, most = _arriving(request), declared or limit
    match request.headers.get("content-encoding", "identity").lower():
        case "gzip" | "x-gzip":
            chunks, most = _inflated(chunks), limit
        case "identity":
            pass
        case _:
            raise TidewireError("invalid_request_error", "Content-Encoding: must be gzip", status=415)
    parts, size = [], 0
    async for chunk in chunks:
        if (size := size + len(chunk)) > limit:
            raise _too_large(limit)
        if make_room and size > SMALL_BODY_BYTES:
            await make_room(most)
            make_room = None
        parts.append(chunk)
    data = b"".join(parts)
    parts.clear()
    try:
        return RawObject.parse(data, inner)
    except ValueError as error:
        raise InvalidRequest(f"The body must be a JSON object in UTF-8: {error}") from None


def _too_large(limit: int) -> TidewireError:
    return TidewireError("request_too_large", f"The body is over the limit of {limit} bytes.")


async def _arriving(request: Request) -> AsyncIterator[bytes]:
    clock = asyncio.get_running_loop().time
    deadline, more = clock() + _UPLOAD_S, True
    while more:
        try:
            async with asyncio.timeout_at(min(deadline, clock() + _SILENCE_S)):
                message = await request.receive()
        except TimeoutError:
            raise InvalidRequest(
                f"The body must arrive within {_UPLOAD_S} s, with no pause of {_SILENCE_S} s."
            ) from None
        if message["type"] == "http.disconnect":
            raise InvalidRequest("The body stopped arriving.")
        more = message.get("more_body", False)
        yield message.get("body", b"")


async def _inflated(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Inflate in small steps, because a few kilobytes of gzip can stand for gigabytes."""
    inflater = zlib.decompressobj(_GZIP_WINDOW)
    try:
        async for chunk in chunks:
            rest = chunk
            while rest and not inflater.unused_data:
                yield inflater.decompress(rest, SMALL_BODY_BYTES)
                rest = inflater.unconsumed_tail
        yield inflater.flush()
    except zlib.error as error:
        raise InvalidRequest(f"The body isn't valid gzip: {error}") from None
    if not inflater.eof or inflater.unused_data:
        raise InvalidRequest("The body isn't valid gzip: it is cut short, or goes on after its end.")
