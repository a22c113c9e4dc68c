"""One HTTP request's view of a generation: the hub writes frames, and the request's task takes them."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from typing import Self

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from tidewire.errors import TidewireError, Unavailable
from tidewire.protocol.jsonio import Json, loads
from tidewire_api.context import Context
from tidewire_core.hub.subscriptions import GenerationSubscription
from tidewire_core.hub.viewer import Style
from tidewire_core.service.tokens import Grant, expired

_BUFFER_BYTES = 64 * 1024

KEEPALIVE = b": keep-alive\n\n"


def as_sse(cursor: bytes, frame: bytes) -> bytes:
    return b"id: %b\ndata: %b\n\n" % (cursor, frame)


def as_json(_cursor: bytes, frame: bytes) -> bytes:
    return frame


def as_nothing(_cursor: bytes, _frame: bytes) -> bytes:
    return b""


def events_in(frames: list[bytes]) -> list[Json]:
    return [event for frame in frames for event in loads(frame)["events"]]


class Feed:
    """Iterating gives the frames that have come, or none after a quiet spell, until it is `over`.

    `ended` is true if that was for the generation's end. `error` may give another reason; with neither,
    the client has hung up or is to reconnect.
    """

    def __init__(
        self,
        context: Context,
        receive: Receive,
        id: str,
        cursor: bytes,
        wrap: Callable[[bytes, bytes], bytes],
        grant: Grant | None,
        *,
        resumable: bool = True,
    ) -> None:
        if len(context.open_feeds) >= context.settings.max_viewers:
            raise Unavailable("This server has as many viewers as TIDEWIRE_MAX_VIEWERS allows.")
        self.over = self.ended = False
        self.error: TidewireError | None = None
        self._context = context
        self._receive = receive
        self._expires = grant.expires if grant else None
        self._resumable = resumable
        self._frames: list[bytes] = []
        self._size = 0
        self._waiter: asyncio.Future[None] | None = None
        self._loop = asyncio.get_running_loop()
        style = Style(wrap, grant.view if grant else "full")
        self._subscription = GenerationSubscription(context.hub, id, cursor, style, self._write, self._on_end)

    def __enter__(self) -> Self:
        self._context.open_feeds.add(self._on_shutdown)
        self._hangup = asyncio.create_task(self._watch_for_hangup())
        self._tick()
        self._subscription.resume()
        if self._context.stopping:
            self._on_shutdown()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._context.open_feeds.discard(self._on_shutdown)
        self._hangup.cancel()
        self._timer.cancel()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> list[bytes]:
        if not self._frames and not self.over:
            self._waiter = self._loop.create_future()
            await self._waiter
        if not self._frames and self.over:
            raise StopAsyncIteration
        frames, self._frames, paused, self._size = self._frames, [], self._size > _BUFFER_BYTES, 0
        if paused and not self.over:
            self._subscription.resume()
        return frames

    def stop(self, error: TidewireError | None = None) -> None:
        if not self.over:
            self.over, self.error = True, error
            self._subscription.close()
            self._wake()

    def _write(self, frame: bytes) -> None:
        self._frames.append(frame)
        self._size += len(frame)
        if self._size > _BUFFER_BYTES:
            self._subscription.pause()
        self._wake()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _on_end(self, error: TidewireError | None) -> None:
        self.ended = error is None
        self.stop(error)

    def _on_shutdown(self) -> None:
        if self._resumable:
            self.stop()

    def _tick(self) -> None:
        pause_s = self._context.settings.keepalive_s
        left_s = self._expires - time.time() if self._expires else pause_s
        self._timer = self._loop.call_later(max(min(pause_s, left_s), 0.01), self._tick)
        if left_s <= 0:
            self.stop(expired())
        self._wake()

    async def _watch_for_hangup(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self.stop()


class EventStream(Response):
    """An SSE response. Starlette's own would cost two more tasks, to watch for a hang-up as a Feed does."""

    def __init__(self, chunks: AsyncGenerator[bytes], headers: Mapping[str, str] | None = None) -> None:
        self._chunks = chunks
        self.status_code, self.background, self.media_type = 200, None, "text/event-stream"
        self.init_headers(
            {"cache-control": "no-store, no-transform", "x-accel-buffering": "no", **(headers or {})}
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._chunks) as chunks:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            async for chunk in chunks:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body"})
