"""Groups, customers' limits and usage."""

import asyncio
from datetime import date
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from tidewire_api import schemas
from tidewire_api.bodies import read_object
from tidewire_api.context import context_of
from tidewire_api.http import reply
from tidewire_core.control import takeover, usage
from tidewire_core.generation.options import Name
from tidewire_core.store.life import ending
from tidewire_core.store.metering import accounts
from tidewire_core.store.metering.accounts import GroupLimits, Limits
from tidewire_core.store.metering.meter import Dimension, Question

router = APIRouter(prefix="/v1", tags=["volume"])


# A name may hold slashes, so this has to come before the route that would take "/limits" for a part of it.
@router.get("/groups/{name:path}/limits", response_model=GroupLimits)
async def get_group_limits(request: Request, name: Name) -> Response:
    context = context_of(request)
    return reply(dict(await accounts.get_group_limits(context.store, context.tenant(request), name)))


@router.put(
    "/groups/{name:path}/limits", response_model=GroupLimits, openapi_extra=schemas.takes(GroupLimits)
)
async def set_group_limits(request: Request, name: Name) -> Response:
    """The limit covers what the group has already cost, too."""
    context = context_of(request)
    tenant = context.tenant(request)
    limits = GroupLimits.check((await read_object(request)).values)
    await usage.set_group_limits(context.store, context.generations.database, tenant, name, limits)
    return reply(dict(limits))


@router.get("/groups/{name:path}", response_model=schemas.Group)
async def count_group(request: Request, name: Name) -> Response:
    context = context_of(request)
    return reply({"counts": await context.generations.count_group(context.tenant(request), name)})


@router.post("/groups/{name:path}/cancel", response_model=schemas.Group)
async def cancel_group(request: Request, name: Name) -> Response:
    """Returns once every member has ended."""
    context = context_of(request)
    running = await ending.cancel_group(context.store, context.tenant(request), name)
    await asyncio.gather(*(takeover.see_cancelled(context.store, id) for id in running))
    return await count_group(request, name)


@router.get("/customers/{id:path}/limits", response_model=Limits)
async def get_limits(request: Request, id: Name) -> Response:
    """The id `*` is the tenant's default."""
    context = context_of(request)
    return reply(dict(await accounts.get_limits(context.store, context.tenant(request), id)))


@router.put("/customers/{id:path}/limits", response_model=Limits, openapi_extra=schemas.takes(Limits))
async def set_limits(request: Request, id: Name) -> Response:
    """Replaces all of the customer's limits, at once and for every worker."""
    context = context_of(request)
    tenant = context.tenant(request)
    limits = Limits.check((await read_object(request)).values)
    await accounts.set_limits(context.store, tenant, id, limits)
    return reply(dict(limits))


@router.get("/usage")
async def get_usage(
    request: Request,
    customer: Name | None = None,
    group: Name | None = None,
    since: date | None = None,
    until: date | None = None,
    group_by: Dimension | None = None,
    limit: Annotated[int | None, Query(ge=1)] = None,
) -> Response:
    """Totals, and rows by UTC day and model, or by `group_by` with the dearest first."""
    context = context_of(request)
    by: tuple[Dimension, ...] = (group_by,) if group_by else ("day", "model")
    question = Question(context.tenant(request), usage.days_between(since, until), by, customer, group)
    sums = await usage.add_up(context.store, context.generations.database, question)
    order = usage.dearest_first(sums) if group_by else sorted(sums)
    return reply(
        {
            "customer": customer,
            "group": group,
            **usage.present(usage.total_of(sums)),
            "data": [usage.present(sums[names], zip(by, names, strict=True)) for names in order[:limit]],
            "has_more": limit is not None and len(order) > limit,
        }
    )
