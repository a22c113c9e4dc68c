"""Create, read, list, cancel, retry and delete generations."""

import asyncio
import contextlib
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from tidewire.errors import InvalidRequest, NotFound
from tidewire.protocol.fold import without
from tidewire.protocol.jsonio import Json
from tidewire_api import creation, schemas
from tidewire_api.context import Context, context_of
from tidewire_api.feed import Feed, as_nothing
from tidewire_api.http import read_object, reply
from tidewire_api.presenter import access, present, present_id
from tidewire_core.control import takeover
from tidewire_core.generation import cursors
from tidewire_core.generation.lifecycle import STATUSES, Status
from tidewire_core.generation.options import Name, Options
from tidewire_core.service.tokens import Grant, not_allowed
from tidewire_core.store.records import Record

router = APIRouter(prefix="/v1/generations", tags=["generations"])

# A page stops early once it holds this much, so that a list of long answers stays bounded.
_PAGE_BYTES = 16 * 1024 * 1024


async def _accepted(context: Context, request: Request, record: Record) -> Response:
    rights = record.options["viewer"]
    grant = Grant(
        record.plan.tenant, generation=record.id, can_cancel=rights["can_cancel"], view=rights["view"]
    )
    return reply(await present(context.store, record) | access(context, request, grant), 202)


@router.post(
    "",
    status_code=202,
    response_model=schemas.CreatedGeneration,
    openapi_extra=schemas.takes(schemas.CreateGeneration),
)
async def create_generation(request: Request) -> Response:
    """Store a generation and queue it. Takes `Idempotency-Key`, `anthropic-version` and `anthropic-beta`."""
    context = context_of(request)
    tenant = context.tenant(request)
    body = await read_object(request, context.settings.max_body_bytes, "request")
    if body.inner is None:
        raise InvalidRequest("request: required; it must be a Messages API body")
    options = Options.check(without(body.values, ("request",)))
    headers, once = creation.api_headers(request), creation.idempotency(request, body.values)
    record = await creation.start(context, tenant, body.inner, options, headers, once)
    return await _accepted(context, request, record)


@router.get("", response_model=schemas.GenerationList)
async def list_generations(
    request: Request,
    status: Status | None = None,
    conversation: Name | None = None,
    group: Name | None = None,
    customer: Name | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 20,
    after: str | None = None,
) -> Response:
    """Newest first. `after` is the last id of the page before."""
    context = context_of(request)
    tenant, store, before = context.tenant(request), context.store, None
    if after:
        try:
            before = (await context.generations.place_of(tenant, after)).order
        except NotFound:
            raise InvalidRequest("after: no such generation; pass the last id of the page before") from None
    named = {"conversation": conversation, "group": group, "customer": customer}
    filters = {name: value for name, value in named.items() if value}
    data: list[Json] = []
    size = 0
    async for record in context.generations.newest_first(
        tenant, [status] if status else STATUSES, filters, before
    ):
        if len(data) == limit or size > _PAGE_BYTES:
            return reply({"data": data, "has_more": True})
        data.append(await present(store, record))
        size += record.size + len(data[-1]["text"])
    return reply({"data": data, "has_more": False})


@router.get("/{id}", response_model=schemas.Generation)
async def get_generation(
    request: Request, id: str, wait: Annotated[float, Query(ge=0, le=60)] = 0
) -> Response:
    """With `wait`, the reply is held until the generation ends or the seconds are up."""
    context = context_of(request)
    grant = await context.viewer(request, id)
    record = await context.generations.fetch(id)
    if wait and record.outcome is None:
        feed = Feed(
            context, request.receive, id, cursors.START, as_nothing, grant and grant._replace(view="full")
        )
        with feed, contextlib.suppress(TimeoutError):
            async with asyncio.timeout(wait):
                async for _ in feed:
                    pass
        if feed.error:
            raise feed.error
        record = await context.generations.fetch(id)
    return reply(await present(context.store, record, grant))


@router.post("/{id}/cancel", response_model=schemas.Generation)
async def cancel_generation(request: Request, id: str) -> Response:
    """Returns once the generation has ended. Safe to repeat."""
    context = context_of(request)
    grant = await context.viewer(request, id)
    if grant and not grant.can_cancel:
        raise not_allowed("cancelling")
    await takeover.cancel(context.store, id)
    return reply(await present_id(context, id, grant))


@router.post("/{id}/retry", status_code=202, response_model=schemas.CreatedGeneration)
async def retry_generation(request: Request, id: str) -> Response:
    """Create a generation with the request and options of a failed or cancelled one."""
    context = context_of(request)
    await context.own(request, id)
    record = await creation.start_again(context, id, creation.idempotency(request, {"retry_of": id}))
    return await _accepted(context, request, record)


@router.delete("/{id}", status_code=204)
async def delete_generation(request: Request, id: str) -> Response:
    """Cancel it and erase its prompt and output. Its usage still counts."""
    context = context_of(request)
    await context.own(request, id)
    await context.generations.delete(id)
    return Response(status_code=204)
