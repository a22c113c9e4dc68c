"""A generation's frames as Server-Sent Events."""

import asyncio
import random
from collections.abc import AsyncGenerator
from typing import Literal

from fastapi import APIRouter, Request, Response

from tidewire.errors import Unavailable
from tidewire.protocol.jsonio import Json, dumps
from tidewire_api import ai_sdk
from tidewire_api.context import Context, context_of
from tidewire_api.feed import KEEPALIVE, STREAM_HEADERS, EventStream, Feed, as_sse
from tidewire_core.generation import cursors

router = APIRouter(tags=["generations"])

_RESPONSES: dict[int | str, Json] = {
    200: {"content": {"text/event-stream": {}}},
    204: {"description": "The cursor is already the end."},
}


@router.get("/v1/generations/{id}/events", response_class=Response, responses=_RESPONSES)
async def stream_events(
    request: Request, id: str, after: str = "", format: Literal["frames", "ai-sdk"] = "frames"
) -> Response:
    """One frame an event. Resumes from `Last-Event-ID`, else `after`.

    For `ai-sdk`, `after` is the number of steps that the client already has.
    """
    context = context_of(request)
    if format == "ai-sdk":
        record, grant = await context.watchable(request, id)
        return ai_sdk.response(context, request, record, grant, after)
    try:
        return await _open(context, request, id, request.headers.get("last-event-id") or after)
    except Unavailable:
        if request.headers.get("accept") != "text/event-stream":
            raise
        # A browser's EventSource reconnects after an empty stream, but never after an error status.
        return Response(_retry_field(), headers=STREAM_HEADERS, media_type="text/event-stream")


async def _open(context: Context, request: Request, id: str, after: str) -> Response:
    grant, cursor = await context.viewer(request, id), cursors.from_client(after)
    if cursors.is_end(cursor):
        if cursor == cursors.of_end((await context.generations.fetch(id)).order):
            return Response(status_code=204)
        cursor = cursors.UNKNOWN
    return EventStream(_frames(Feed(context, request, grant), id, cursor))


def _retry_field() -> bytes:
    """Each viewer is given a different pause, so that they don't all come back at once."""
    return b"retry: %d\n\n" % random.randint(250, 2000)


@router.get("/v1/probe", response_class=Response, responses={200: _RESPONSES[200]})
async def probe(request: Request) -> Response:
    """Five events, each holding the second at which it was sent. `tidewire doctor` times them."""
    context_of(request).tenant(request)

    async def ticks() -> AsyncGenerator[bytes]:
        for tick in range(5):
            await asyncio.sleep(0.2 if tick else 0)
            yield b"data: %.1f\n\n" % (tick * 0.2)

    return EventStream(ticks())


async def _frames(feed: Feed, id: str, cursor: bytes) -> AsyncGenerator[bytes]:
    with feed:
        feed.watch(id, cursor, as_sse)
        yield _retry_field()
        async for frames in feed:
            yield b"".join(frames) or KEEPALIVE
    if feed.error:
        yield b"event: error\ndata: %b\n\n" % dumps({**feed.error.body, "id": id})
