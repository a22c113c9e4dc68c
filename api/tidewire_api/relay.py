"""Answer a call to /v1/messages from its generation's frames.

Anthropic's SDKs never reconnect, and take a clean end for success. So the status is held back until the
first event, which lets an early failure keep its own status. But they also give up on silence, so the first
keep-alive settles the status at 200. After that, a stream fails with an `error` event, and a plain reply by
breaking its connection.
"""

import contextlib
import re
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from tidewire.errors import STATUS_OF_TYPE, TidewireError, Unavailable
from tidewire.protocol.jsonio import Json, dumps
from tidewire_api.context import Context
from tidewire_api.feed import STREAM_HEADERS, Feed, as_json, as_nothing, events_in
from tidewire_api.http import error_reply, reply
from tidewire_core.control import takeover
from tidewire_core.generation import cursors

_PING = b'event: ping\ndata: {"type":"ping"}\n\n'
_EVENT_NAME = re.compile(r"[\w.]+")
_CUT_SHORT = {"type": "api_error", "message": "The generation was cancelled or interrupted."}


class Call(NamedTuple):
    id: str
    streams: bool
    may_come_back: bool  # it has an idempotency key


class Relay(Response):
    """`start` creates the generation. It runs only once the call has its place among the viewers."""

    def __init__(self, context: Context, start: Callable[[], Awaitable[Call]], keepalive_s: float) -> None:
        super().__init__()
        self._context = context
        self._start = start
        self._keepalive_s = keepalive_s

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        context = self._context
        with Feed(
            context, Request(scope, receive), None, resumable=False, keepalive_s=self._keepalive_s
        ) as feed:
            call = await self._start()
            writer = _Writer(send, call)
            try:
                feed.watch(call.id, cursors.START, as_json if call.streams else as_nothing)
                completed = await _pass_on(feed, writer)
            finally:
                # A caller who may repeat the call gets until on_unwatched to take the answer up again.
                if not feed.ended and not (feed.hung_up and call.may_come_back):
                    with contextlib.suppress(Unavailable):
                        await takeover.cancel(context.store, call.id)
        if completed:
            await writer.write(b"", last=True)
        elif not feed.hung_up:
            outcome = await self._outcome(call)
            await (writer.end_with(outcome) if writer.begun else _whole(call, outcome)(scope, receive, send))

    async def _outcome(self, call: Call) -> Json | TidewireError:
        """The whole Message, or why there is none."""
        try:
            record = await self._context.generations.fetch(call.id)
        except TidewireError as error:
            return error
        state = record.state()
        if record.status == "completed" and not call.streams:
            return state.fold.messages[-1]
        return _as_upstream((record.outcome or {}).get("error") or _CUT_SHORT, state.last_status)


class _Writer:
    """A 200 whose headers go out with its first bytes."""

    def __init__(self, send: Send, call: Call) -> None:
        self.begun = False
        self._send = send
        self._call = call

    async def write(self, chunk: bytes, *, last: bool = False) -> None:
        if not self.begun:
            self.begun = True
            kind = "text/event-stream; charset=utf-8" if self._call.streams else "application/json"
            headers = {**STREAM_HEADERS, **_headers(self._call), "content-type": kind}
            raw = [(name.encode(), value.encode()) for name, value in headers.items()]
            await self._send({"type": "http.response.start", "status": 200, "headers": raw})
        await self._send({"type": "http.response.body", "body": chunk, "more_body": not last})

    async def keep_alive(self) -> None:
        await self.write(_PING if self._call.streams else b" ")

    async def end_with(self, outcome: Json | TidewireError) -> None:
        if not isinstance(outcome, TidewireError):
            await self.write(dumps(outcome), last=True)
        elif self._call.streams:
            await self.write(b"event: error\ndata: %b\n\n" % dumps(outcome.body), last=True)
        else:  # the server closes the connection of a reply that is left unfinished
            await self.write(dumps(outcome.body), last=False)


async def _pass_on(feed: Feed, writer: _Writer) -> bool:
    """Write Claude's events and the keep-alives. Returns whether a whole message has been streamed."""
    has_events = completed = False
    async for frames in feed:
        if not frames:
            await writer.keep_alive()
        chunk, taken_back = b"", False
        for event in events_in(frames):
            kind = event["type"]
            completed = kind == "generation.completed"
            if kind == "generation.reset" and has_events:
                taken_back = True
                break
            if not kind.startswith("generation.") and _EVENT_NAME.fullmatch(kind):
                has_events = True
                chunk += b"event: %b\ndata: %b\n\n" % (kind.encode(), dumps(event))
        if chunk:
            await writer.write(chunk)
        if taken_back:  # an SDK would join what follows to what it has
            return False
    return completed


def _headers(call: Call) -> dict[str, str]:
    """Tidewire has retried all that it could, so the SDK is told not to."""
    return {"tidewire-generation-id": call.id, "request-id": call.id, "x-should-retry": "false"}


def _whole(call: Call, outcome: Json | TidewireError) -> Response:
    if isinstance(outcome, TidewireError):
        return error_reply(outcome, _headers(call))
    return reply(outcome, headers=_headers(call))


def _as_upstream(error: Json, upstream_status: int | None) -> TidewireError:
    """Upstream's refusal as it came. Tidewire's own error types would be news to an SDK."""
    refused = upstream_status is not None and upstream_status >= 400
    return TidewireError(
        error["type"] if refused or error["type"] in STATUS_OF_TYPE else "api_error",
        error["message"],
        status=upstream_status if refused else None,
        retry_after=error.get("retry_after"),
        details=error.get("details"),
    )
