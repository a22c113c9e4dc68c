"""Erase a conversation or a customer. Each step is safe to repeat, so a call that fails can be made again."""

from fastapi import APIRouter, Request, Response

from tidewire.errors import TidewireError
from tidewire_api.context import context_of
from tidewire_core.control import usage
from tidewire_core.generation.options import Customer, Name

router = APIRouter(prefix="/v1", tags=["erasing"])


@router.delete("/conversations/{id:path}", status_code=204)
async def erase_conversation(request: Request, id: Name) -> Response:
    """Revoke its tokens, and cancel and erase its generations on every branch. Their usage still counts."""
    context = context_of(request)
    tenant = context.tenant(request)
    await context.revoke(tenant, "conversation", id)
    await context.generations.delete_all(tenant, {"conversation": id})
    return Response(status_code=204)


@router.delete("/customers/{id:path}", status_code=204)
async def erase_customer(request: Request, id: Customer) -> Response:
    """Erase its generations, tokens and limits, and its name in the usage. The tenant's totals stay."""
    context = context_of(request)
    tenant = context.tenant(request)
    # An id may hold a slash, so this route also matches the address of a customer's limits.
    if request.scope["raw_path"].endswith(b"/limits") and "/" in id:
        advice = "Limits can't be deleted; PUT {} to clear them."
        raise TidewireError("invalid_request_error", advice, status=405)
    await context.revoke(tenant, "subject", id)
    await context.generations.delete_all(tenant, {"customer": id})
    await usage.erase_customer(context.store, context.generations.database, tenant, id)
    return Response(status_code=204)
