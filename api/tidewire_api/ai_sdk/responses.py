"""A generation as the SSE response that `useChat` reads."""

import re
from collections.abc import AsyncGenerator, Iterable

from starlette.requests import Request

from tidewire.errors import InvalidRequest, NotFound
from tidewire.protocol.jsonio import Json, dumps
from tidewire_api.ai_sdk.results import client_results
from tidewire_api.ai_sdk.stream import UiStream
from tidewire_api.context import Context
from tidewire_api.feed import KEEPALIVE, EventStream, Feed, as_json, events_in
from tidewire_core.generation import cursors
from tidewire_core.service.process import persistently
from tidewire_core.service.tokens import Grant
from tidewire_core.store.records import Record


def response(
    context: Context, request: Request, record: Record, grant: Grant | None, after: str
) -> EventStream:
    if not re.fullmatch("[0-9]{0,6}", after):
        raise InvalidRequest("after: with format=ai-sdk, this is the number of steps that you already have")
    results = {} if grant else client_results(record.state())
    ui = UiStream(record.id, record.options.get("run_tools", ()), results, int(after or 0))
    feed = Feed(context, request, grant, resumable=False)
    return EventStream(_chunks(context, feed, record.id, ui), {"x-vercel-ai-ui-message-stream": "v1"})


async def _chunks(context: Context, feed: Feed, id: str, ui: UiStream) -> AsyncGenerator[bytes]:
    with feed:
        feed.watch(id, cursors.START, as_json)
        yield _encode([ui.start()])
        async for frames in feed:
            yield _encode(chunk for event in events_in(frames) for chunk in ui.translate(event)) or KEEPALIVE
            if frames and ui.waiting and ui.waiting == await _still_waiting(context, id):
                yield _encode(ui.pause())
                break
    if feed.error:
        yield _encode([{"type": "error", "errorText": feed.error.message}])
    yield b"data: [DONE]\n\n"


async def _still_waiting(context: Context, id: str) -> set[str]:
    """The frames may be replaying a wait that is over. Only the record can tell."""
    try:
        record = await persistently(lambda: context.generations.fetch(id))
    except NotFound:
        return set()
    calls = record.state().calls if record.status == "requires_action" else []
    return {call.shown_id for call in calls if call.waiting}


def _encode(chunks: Iterable[Json]) -> bytes:
    return b"".join(b"data: %b\n\n" % dumps(chunk) for chunk in chunks)
