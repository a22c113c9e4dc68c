"""Groups, customers' limits and usage."""

import asyncio
from datetime import date

from fastapi import APIRouter, Request, Response

from tidewire_api import schemas
from tidewire_api.context import context_of
from tidewire_api.http import read_object, reply
from tidewire_core.control import takeover
from tidewire_core.generation.options import Name
from tidewire_core.store import accounts, ending
from tidewire_core.store.accounts import Limits

router = APIRouter(prefix="/v1", tags=["volume"])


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
    """Replaces all three limits, at once and for every worker."""
    context = context_of(request)
    tenant = context.tenant(request)
    limits = Limits.check((await read_object(request)).values)
    await accounts.set_limits(context.store, tenant, id, limits)
    return reply(dict(limits))


@router.get("/usage")
async def get_usage(
    request: Request, customer: Name | None = None, since: date | None = None, until: date | None = None
) -> Response:
    """Totals, and the same by UTC day and model."""
    context = context_of(request)
    return reply(await accounts.usage(context.store, context.tenant(request), customer, since, until))
