"""Read a conversation's transcript."""

import contextlib
from collections.abc import AsyncIterator
from typing import Literal

from fastapi import APIRouter, Request, Response

from tidewire.errors import NotFound
from tidewire.protocol.jsonio import Json, loads
from tidewire_api import ai_sdk, pages, schemas
from tidewire_api.context import Context, context_of
from tidewire_api.presenter import current_state, describe
from tidewire_core.control import conversations
from tidewire_core.generation.options import Name
from tidewire_core.hub.results import replay
from tidewire_core.service.tokens import Grant, not_allowed, sight_of
from tidewire_core.store.records import Record

router = APIRouter(prefix="/v1/conversations", tags=["conversations"])


@router.get("/{id:path}", response_model=schemas.GenerationList)
async def get_conversation(
    request: Request,
    id: Name,
    before: str | None = None,
    limit: pages.Limit = pages.DEFAULT_LIMIT,
    include: Literal["events"] | None = None,
    format: Literal["generations", "ai-sdk"] = "generations",
) -> Response:
    """The newest page of the current branch, oldest first. `before` is the first id of the page you have."""
    context = context_of(request)
    caller = await context.checked_caller(request)
    tenant, grant = (caller.tenant, caller) if isinstance(caller, Grant) else (caller, None)
    if grant and not (grant.can_list and grant.conversation == id):
        raise not_allowed("reading that conversation; mint one for it with can_list")
    if grant and format == "ai-sdk":
        raise not_allowed("the ai-sdk format, which holds the requests; use an API key")

    async def show(record: Record) -> list[Json]:
        state = await current_state(context, record)
        if format == "ai-sdk":
            return ai_sdk.ui_messages(record, await _input(context, record), replay(record, state))
        shown = describe(record, state, grant)
        if not grant:
            shown["input"] = await _input(context, record)
        if include:
            shown["events"] = sight_of(grant).events(replay(record, state))
        return [shown]

    if before:
        turns = _branch_before(context, tenant, id, before.strip())
    else:
        turns = _current_branch(context, tenant, id)
    page = await pages.fill(_within(id, turns) if grant else turns, limit, show)
    if format == "ai-sdk":
        return page.reply(reverse=True, before=next(reversed(page.items), None))
    return page.reply(reverse=True)


async def _current_branch(context: Context, tenant: str, name: str) -> AsyncIterator[Record]:
    if newest := await conversations.newest(context.generations, tenant, name):
        yield newest
        async for record in context.generations.branch(newest):
            yield record


async def _branch_before(context: Context, tenant: str, name: str, id: str) -> AsyncIterator[Record]:
    """Backends pass `id` on from a browser, so it must never lead into somebody else's conversation."""
    place = await pages.place_of(context, tenant, id, "before")
    is_its_own = False
    with contextlib.suppress(NotFound):
        is_its_own = (await context.generations.fetch_plan(id)).conversation == name
    # One that was deleted or is in another conversation only says how far to go along the current branch.
    turns = context.generations.branch(place) if is_its_own else _current_branch(context, tenant, name)
    async for record in turns:
        if record.order < place.order:
            yield record


async def _within(name: str, turns: AsyncIterator[Record]) -> AsyncIterator[Record]:
    """A branch may begin in another conversation, which a token for this one doesn't cover."""
    async for record in turns:
        if record.plan.conversation != name:
            return
        yield record


async def _input(context: Context, record: Record) -> list[Json] | None:
    prompt = await context.generations.fetch_prompt(record.id) if record.plan.keep_request else None
    return loads(prompt)["messages"] if prompt else None
