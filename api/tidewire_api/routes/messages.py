"""Anthropic's own route, so that its SDKs work with only the base URL and key changed.

Those SDKs never reconnect, and take a clean end for success. So the status waits for the first event,
nothing is retried after it, and a broken stream ends with an `error` event.
"""

import contextlib
import re
from collections.abc import AsyncGenerator

from fastapi import APIRouter, Request, Response

from tidewire.errors import STATUS_OF_TYPE, InvalidRequest, TidewireError, Unavailable
from tidewire.protocol.jsonio import Json, dumps
from tidewire_api import creation, schemas
from tidewire_api.context import Context, context_of
from tidewire_api.feed import EventStream, Feed, as_json, as_nothing, events_in
from tidewire_api.http import error_reply, read_object, reply
from tidewire_core.control import takeover
from tidewire_core.generation import cursors
from tidewire_core.generation.options import MessagesRequest, Options

router = APIRouter(tags=["messages"])

_PING = b'event: ping\ndata: {"type":"ping"}\n\n'
_EVENT_NAME = re.compile(r"[\w.]+")
_CUT_SHORT = TidewireError("api_error", "The generation was cancelled or interrupted.")


@router.post("/v1/messages", openapi_extra=schemas.takes(MessagesRequest))
async def create_message(request: Request) -> Response:
    """One turn, run as the generation named in `tidewire-generation-id`. Hanging up cancels it."""
    context = context_of(request)
    tenant = context.tenant(request)
    body = await read_object(request, context.settings.max_body_bytes)
    streams = body.values.get("stream")
    if not isinstance(streams, bool | None):
        raise InvalidRequest("stream: must be true or false")
    # If this process dies, nobody is left to see the hang-up, and on_unwatched takes over.
    options, headers = Options(on_unwatched="cancel"), creation.api_headers(request)
    once = creation.idempotency(request, body.values)
    id = (await creation.start(context, tenant, body, options, headers, once, passthrough=True)).id
    named = {"tidewire-generation-id": id, "request-id": id}

    wrap = as_json if streams else as_nothing
    chunks = _relay(
        context, id, Feed(context, request.receive, id, cursors.START, wrap, None, resumable=False)
    )
    if first := await anext(chunks, None):
        return EventStream(_prepend(first, chunks), named)

    record = await context.generations.fetch(id)
    state = record.state()
    if record.status == "completed":
        return reply(state.fold.messages[-1], headers=named)
    error = _as_upstream((record.outcome or {}).get("error"))
    if state.attempts and (status := state.attempts[-1]["status"] or 0) >= 400:
        error.status = status
    return error_reply(error, {**named, "x-should-retry": "false"})


def _as_upstream(error: Json | None) -> TidewireError:
    """Tidewire's own error types would be news to an SDK."""
    if error is None:
        return TidewireError(_CUT_SHORT.type, _CUT_SHORT.message)
    return TidewireError(error["type"] if error["type"] in STATUS_OF_TYPE else "api_error", error["message"])


async def _relay(context: Context, id: str, feed: Feed) -> AsyncGenerator[bytes]:
    """Claude's events as SSE. Yields nothing at all if the generation ends without one."""
    begun, broken = False, None
    try:
        with feed:
            async for frames in feed:
                chunk = b""
                for event in events_in(frames):
                    kind = event["type"]
                    if not kind.startswith("generation.") and _EVENT_NAME.fullmatch(kind) and not broken:
                        chunk += b"event: %b\ndata: %b\n\n" % (kind.encode(), dumps(event))
                    elif kind in ("generation.failed", "generation.cancelled") or (
                        kind == "generation.reset" and (begun or chunk)
                    ):
                        broken = broken or _as_upstream(event.get("error"))
                        feed.stop()
                if chunk or (begun and not frames):
                    begun = True
                    yield chunk or _PING
    finally:
        if not feed.ended:
            with contextlib.suppress(Unavailable):
                await takeover.cancel(context.store, id)
    if begun and (broken or not feed.ended):
        yield b"event: error\ndata: %b\n\n" % dumps((broken or _CUT_SHORT).body)


async def _prepend(first: bytes, rest: AsyncGenerator[bytes]) -> AsyncGenerator[bytes]:
    async with contextlib.aclosing(rest):
        yield first
        async for chunk in rest:
            yield chunk
