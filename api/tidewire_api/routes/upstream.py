"""Anthropic's routes that only ask upstream a question. A worker asks it, since only workers hold keys."""

import asyncio
import contextlib
import math
import secrets
from collections import defaultdict
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response

from tidewire.errors import Unavailable
from tidewire_api import creation, schemas
from tidewire_api.context import context_of
from tidewire_core.generation.options import Name, Strict
from tidewire_core.store.duties import errands
from tidewire_core.store.duties.errands import Errand, Reply
from tidewire_core.store.store import Store

router = APIRouter(tags=["messages"])

_PATIENCE_S = 40
_FIRST_LOOK_S, _SLOWEST_LOOK_S = 0.01, 0.1
# A tenant's further questions wait in this process, so that they can't take all of a worker's places.
_EACH_TENANT_AT_ONCE = 64
_places: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_EACH_TENANT_AT_ONCE))

Cursor = Annotated[str | None, Query(max_length=256)]


class CountRequest(Strict, extra="allow"):
    """Upstream judges all but these fields."""

    model: Name
    messages: list[Any]


@router.post("/v1/messages/count_tokens", openapi_extra=schemas.takes(CountRequest))
async def count_tokens(request: Request) -> Response:
    """Upstream's count of a request's input tokens."""
    context = context_of(request)
    tenant, headers = context.tenant(request), creation.api_headers(request)
    async with context.bodies.read(request, context.settings.max_body_bytes) as body:
        model = CountRequest.check({name: body.values.get(name) for name in CountRequest.model_fields}).model
        return await _ask(context.store, Errand("count_tokens", tenant, headers, model, body=body.encode()))


@router.get("/v1/models")
async def list_models(
    request: Request,
    limit: Annotated[int | None, Query(ge=1, le=1000)] = None,
    after_id: Cursor = None,
    before_id: Cursor = None,
    lifecycle: Annotated[list[str] | None, Query(alias="lifecycle[]", max_length=8)] = None,
) -> Response:
    """The models that upstream lists."""
    context = context_of(request)
    given = {"limit": limit, "after_id": after_id, "before_id": before_id, "lifecycle[]": lifecycle}
    query = urlencode({name: value for name, value in given.items() if value}, doseq=True)
    errand = Errand("models", context.tenant(request), creation.api_headers(request), query=query)
    return await _ask(context.store, errand)


@router.get("/v1/models/{model}")
async def get_model(request: Request, model: Name) -> Response:
    """What upstream says of one model."""
    context = context_of(request)
    return await _ask(
        context.store, Errand("models", context.tenant(request), creation.api_headers(request), model)
    )


async def _ask(store: Store, errand: Errand) -> Response:
    try:
        async with asyncio.timeout(_PATIENCE_S), _places[errand.tenant]:
            reply = await _reply_to(store, errand)
    except TimeoutError:
        raise Unavailable(f"No worker answered within {_PATIENCE_S} seconds; try again shortly.") from None
    wait = {"retry-after": str(math.ceil(reply.retry_after))} if reply.retry_after else {}
    return Response(reply.body, reply.status, {"cache-control": "no-store", **wait}, "application/json")


async def _reply_to(store: Store, errand: Errand) -> Reply:
    id, wait_s = secrets.token_hex(12), _FIRST_LOOK_S
    try:
        if not await errands.post(store, id, errand):
            raise Unavailable("No worker is running, and only a worker can ask upstream.")
        while not (reply := await errands.collect(store, id)):
            await asyncio.sleep(wait_s)
            wait_s = min(wait_s * 1.5, _SLOWEST_LOOK_S)
        return reply
    finally:
        with contextlib.suppress(Unavailable):  # It expires by itself.
            await errands.forget(store, id)
