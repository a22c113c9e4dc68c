"""Mint and revoke viewer tokens."""

import time

from fastapi import APIRouter, Request, Response
from pydantic import Field

from tidewire.errors import InvalidRequest
from tidewire_api import schemas
from tidewire_api.bodies import read_object
from tidewire_api.context import context_of
from tidewire_api.http import reply
from tidewire_api.presenter import access
from tidewire_core.generation.options import DAY, Name, Strict, ViewerRights
from tidewire_core.service.clock import rfc3339
from tidewire_core.service.tokens import Grant, Kind
from tidewire_core.store import revocations

router = APIRouter(prefix="/v1/tokens", tags=["tokens"])


class TokenRequest(ViewerRights, frozen=True):
    generation: Name | None = None
    conversation: Name | None = None
    can_list: bool = False
    ttl: float = Field(default=3600, gt=0, le=365 * DAY)


class RevokeRequest(Strict):
    subject: Name | None = None
    generation: Name | None = None
    conversation: Name | None = None


@router.post("", response_model=schemas.Token, openapi_extra=schemas.takes(TokenRequest))
async def mint_token(request: Request) -> Response:
    """A token for one generation, or for every generation of one conversation."""
    context = context_of(request)
    tenant = context.tenant(request)
    asked = TokenRequest.check((await read_object(request)).values)
    if bool(asked.generation) == bool(asked.conversation):
        raise InvalidRequest("generation, conversation: give exactly one of the two")
    if asked.generation and asked.can_list:
        raise InvalidRequest("can_list: only a conversation's token can have it")
    within = (await context.own(request, asked.generation)).conversation if asked.generation else None
    expires = round(time.time() + asked.ttl, 3)
    grant = Grant(tenant, **asked.model_dump(exclude={"ttl", "subject"}), expires=expires)
    issued = await revocations.token_order(revocations.shard_for(context.store, grant))
    grant = grant._replace(issued=issued).held_by(asked.subject, within)
    return reply({**access(context, request, grant), "expires_at": rfc3339(expires)})


@router.post("/revoke", status_code=204, openapi_extra=schemas.takes(RevokeRequest))
async def revoke_tokens(request: Request) -> Response:
    """End the tokens issued so far for a subject, a generation, or a conversation and its generations."""
    context = context_of(request)
    tenant = context.tenant(request)
    asked = RevokeRequest.check((await read_object(request)).values)
    names: dict[Kind, str | None] = {
        "subject": asked.subject,
        "generation": asked.generation,
        "conversation": asked.conversation,
    }
    given = [(kind, name) for kind, name in names.items() if name]
    if len(given) != 1:
        raise InvalidRequest("subject, generation, conversation: give exactly one of the three")
    if asked.generation:
        await context.own(request, asked.generation)
    await context.revoke(tenant, *given[0])
    return Response(status_code=204)
