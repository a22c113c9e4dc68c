"""Create, read, list, cancel, retry and delete generations."""

import asyncio
import contextlib
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from tidewire.errors import InvalidRequest, TidewireError
from tidewire.protocol.fold import without
from tidewire.protocol.jsonio import Json
from tidewire_api import creation, pages, schemas, times
from tidewire_api.context import Context, context_of
from tidewire_api.feed import Feed
from tidewire_api.http import reply, reply_encoded
from tidewire_api.presenter import access, present
from tidewire_core.control import prompts, takeover
from tidewire_core.generation import cursors
from tidewire_core.generation.lifecycle import STATUSES, Status
from tidewire_core.generation.options import MessagesRequest, Name
from tidewire_core.service.tokens import Grant, not_allowed
from tidewire_core.store.records import Record

router = APIRouter(prefix="/v1/generations", tags=["generations"])


@router.post(
    "",
    status_code=202,
    response_model=schemas.CreatedGeneration,
    openapi_extra=schemas.takes(schemas.CreateGeneration),
)
async def create_generation(request: Request) -> Response:
    """Store a generation and queue it. Takes `Idempotency-Key` and Anthropic's own headers."""
    context = context_of(request)
    tenant, headers = context.tenant(request), creation.api_headers(request)
    async with context.bodies.read(request, context.settings.max_body_bytes, "request") as body:
        if body.inner is None:
            raise InvalidRequest("request: required; it must be a Messages API body")
        options = creation.check_options(context, without(body.values, ("request",)))
        once = creation.idempotency(request, body.values)
        record = await creation.start(
            context, request, creation.Asked(tenant, body.inner, options, headers, once)
        )
    return await _accepted(context, request, record)


async def _accepted(context: Context, request: Request, record: Record) -> Response:
    plan, viewer = record.plan, record.options["viewer"]
    grant = Grant(plan.tenant, record.id, issued=record.order, **without(viewer, ("subject",)))
    grant = grant.held_by(viewer.get("subject"), plan.conversation)
    # A repeat of a create may come after a revocation, and must get a token that works.
    if plan.idempotency and (cutoff := await context.hub.revoked.cutoff_over(grant)):
        grant = grant._replace(issued=cutoff + 1)
    return reply(await present(context, record) | access(context, request, grant), 202)


@router.get("", response_model=schemas.GenerationList)
async def list_generations(
    request: Request,
    status: Status | None = None,
    conversation: Name | None = None,
    group: Name | None = None,
    customer: Name | None = None,
    created_after: times.Time | None = None,
    created_before: times.Time | None = None,
    limit: pages.Limit = pages.DEFAULT_LIMIT,
    after: str | None = None,
) -> Response:
    """Newest first. `after` is the last id of the page before."""
    context = context_of(request)
    tenant = context.tenant(request)
    bounds = [times.order_at(created_before)] if created_before else []
    if after:
        bounds.append((await pages.place_of(context, tenant, after, "after")).order)
    before = min(bounds, default=None)
    since = times.first_order_after(created_after) if created_after else None
    named = {"conversation": conversation, "group": group, "customer": customer}
    filters = {name: value for name, value in named.items() if value}

    async def show(record: Record) -> list[Json]:
        return [await present(context, record)]

    records = context.generations.newest_first(
        tenant, [status] if status else STATUSES, filters, before, since
    )
    return (await pages.fill(records, limit, show)).reply()


@router.get("/{id}", response_model=schemas.Generation)
async def get_generation(
    request: Request, id: str, wait: Annotated[float, Query(ge=0, le=60)] = 0
) -> Response:
    """With `wait`, the reply is held until the generation ends or requires action, or the seconds are up."""
    context = context_of(request)
    record, grant = await context.watchable(request, id)
    if wait and record.status in ("queued", "in_progress"):
        await _wait(context, request, id, grant, wait)
        record = await context.generations.fetch(id)
    return reply(await present(context, record, grant))


async def _wait(context: Context, request: Request, id: str, grant: Grant | None, seconds: float) -> None:
    # No frame leaves this function, so none needs to be cut down to the token's view.
    feed = Feed(context, request, grant and grant._replace(view="full"))
    with feed, contextlib.suppress(TimeoutError):
        feed.watch(id, cursors.START, _only_pauses)
        async with asyncio.timeout(seconds):
            async for pauses in feed:
                # The log also holds the pauses that are over, so the record has the last word.
                if pauses and (await context.generations.fetch(id)).status == "requires_action":
                    return
    if feed.error:
        raise feed.error


def _only_pauses(cursor: bytes, frame: bytes) -> bytes:
    return cursor if b'"generation.requires_action"' in frame else b""


@router.get("/{id}/request", response_model=MessagesRequest)
async def get_request(request: Request, id: str) -> Response:
    """The Messages body, with the turns that it followed."""
    context = context_of(request)
    plan = await context.own(request, id)
    async with context.bodies.hold(plan.bytes + plan.history_bytes):
        body = await prompts.assemble(context.generations, await context.generations.fetch(id))
    if body is None:
        raise TidewireError("conflict_error", "This request wasn't kept. Create it with keep_request.")
    return reply_encoded(body)


@router.post("/{id}/cancel", response_model=schemas.Generation)
async def cancel_generation(request: Request, id: str) -> Response:
    """Returns once the generation has ended. Safe to repeat."""
    context = context_of(request)
    grant = await context.viewer(request, id)
    if grant and not grant.can_cancel:
        raise not_allowed("cancelling")
    await takeover.cancel(context.store, id)
    return reply(await present(context, await context.generations.fetch(id), grant))


@router.post("/{id}/retry", status_code=202, response_model=schemas.CreatedGeneration)
async def retry_generation(request: Request, id: str) -> Response:
    """Create a generation that takes up a failed or cancelled one, after its last tool result."""
    context = context_of(request)
    await context.own(request, id)
    record = await creation.start_again(context, request, id)
    return await _accepted(context, request, record)


@router.delete("/{id}", status_code=204)
async def delete_generation(request: Request, id: str) -> Response:
    """Cancel it and erase its prompt and output. Its usage still counts."""
    context = context_of(request)
    await context.own(request, id)
    await context.generations.delete(id)
    return Response(status_code=204)
