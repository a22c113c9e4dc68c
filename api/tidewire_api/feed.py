"""One HTTP request's view of a generation: the hub writes frames, and the request's task takes them."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from typing import Self

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from tidewire.errors import TidewireError, Unavailable
from tidewire.protocol.jsonio import Json, loads
from tidewire_api.context import Context
from tidewire_core.hub.subscriptions import GenerationSubscription
from tidewire_core.hub.viewer import Style
from tidewire_core.service.tokens import Grant, expired, revoked, sight_of

_BUFFER_BYTES = 64 * 1024

KEEPALIVE = b": keep-alive\n\n"
# Proxies must neither hold back nor compress a reply that comes in pieces.
STREAM_HEADERS = {"cache-control": "no-store, no-transform", "x-accel-buffering": "no"}


def as_sse(cursor: bytes, frame: bytes) -> bytes:
    return b"id: %b\ndata: %b\n\n" % (cursor, frame)


def as_json(_cursor: bytes, frame: bytes) -> bytes:
    return frame


def as_nothing(_cursor: bytes, _frame: bytes) -> bytes:
    return b""


def events_in(frames: list[bytes]) -> list[Json]:
    return [event for frame in frames for event in loads(frame)["events"]]


class Feed:
    """Holds a place among this process's viewers for as long as it is entered.

    Making one raises if there is no place, so make it while a refusal can still have its own status.

    After `watch`, iterating gives the frames that have come, and an empty list each time that a keep-alive
    is due. When the iteration stops, `ended`, `error` or `hung_up` says why. With none of them, the server
    is stopping and the client is to reconnect.
    """

    def __init__(
        self,
        context: Context,
        request: Request,
        grant: Grant | None,
        *,
        resumable: bool = True,
        keepalive_s: float | None = None,
    ) -> None:
        self._tenant = grant.tenant if grant else context.tenant(request)
        if len(context.open_feeds) >= context.settings.max_viewers:
            raise Unavailable("This server has as many viewers as TIDEWIRE_MAX_VIEWERS allows.")
        context.hub.places.require(self._tenant, grant)
        self.ended = self.hung_up = False
        self.error: TidewireError | None = None
        self._context = context
        self._receive = request.receive
        self._grant = grant
        self._resumable = resumable
        self._keepalive_s = keepalive_s or context.settings.keepalive_s
        self._over = self._keepalive_due = False
        self._frames: list[bytes] = []
        self._size = 0
        self._waiter: asyncio.Future[None] | None = None
        self._loop = asyncio.get_running_loop()
        self._subscription: GenerationSubscription | None = None

    def __enter__(self) -> Self:
        self._context.open_feeds.add(self)
        self._context.hub.places.take(self._tenant, self._grant)
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._context.open_feeds.discard(self)
        self._context.hub.places.give_back(self._tenant, self._grant)
        if self._subscription:
            self._hangup.cancel()
            self._timer.cancel()

    def watch(self, id: str, cursor: bytes, wrap: Callable[[bytes, bytes], bytes]) -> None:
        """Call this once, after the request's body has been read."""
        style = Style(wrap, sight_of(self._grant))
        self._subscription = GenerationSubscription(
            self._context.hub, id, cursor, style, self._write, self._on_end
        )
        self._hangup = asyncio.create_task(self._watch_for_hangup())
        self._set_timer()
        self._subscription.resume()
        if self._context.stopping:
            self.send_away()
        self.end_if_revoked()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> list[bytes]:
        if not (self._frames or self._over or self._keepalive_due):
            self._waiter = self._loop.create_future()
            await self._waiter
        if self._frames:
            return self._take_frames()
        if self._over:
            raise StopAsyncIteration
        self._keepalive_due = False
        return []

    def _take_frames(self) -> list[bytes]:
        frames, was_paused = self._frames, self._size > _BUFFER_BYTES
        self._frames, self._size = [], 0
        if was_paused and self._subscription and not self._over:
            self._subscription.resume()
        return frames

    def _stop(self, error: TidewireError | None = None) -> None:
        if not self._over:
            self._over, self.error = True, error
            if self._subscription:
                self._subscription.close()
            self._wake()

    def _write(self, frame: bytes) -> None:
        self._frames.append(frame)
        self._size += len(frame)
        if self._size > _BUFFER_BYTES and self._subscription:
            self._subscription.pause()
        self._wake()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _on_end(self, error: TidewireError | None) -> None:
        self.ended = error is None
        self._stop(error)

    def send_away(self) -> None:
        """The server is stopping, so a client that can resume elsewhere is made to."""
        if self._resumable:
            self._stop()

    def end_if_revoked(self) -> None:
        if self._grant and self._context.hub.revoked.is_known_revoked(self._grant):
            self._frames.clear()
            self._stop(revoked())

    def _set_timer(self) -> None:
        """One timer serves both the next keep-alive and the token's expiry."""
        pause_s = self._keepalive_s
        if self._grant and self._grant.expires:
            pause_s = min(pause_s, self._grant.expires - time.time())
        self._timer = self._loop.call_later(max(pause_s, 0.01), self._on_timer)

    def _on_timer(self) -> None:
        if self._grant and self._grant.has_expired(time.time()):
            self._stop(expired())
        else:
            self._keepalive_due = True
            self._wake()
            self._set_timer()

    async def _watch_for_hangup(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self.hung_up = True
        self._stop()


class EventStream(Response):
    """An SSE response. Starlette's own would cost two more tasks, to watch for a hang-up as a Feed does."""

    def __init__(self, chunks: AsyncGenerator[bytes], headers: Mapping[str, str] | None = None) -> None:
        self._chunks = chunks
        self.status_code, self.background, self.media_type = 200, None, "text/event-stream"
        self.init_headers({**STREAM_HEADERS, **(headers or {})})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._chunks) as chunks:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            async for chunk in chunks:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body"})
