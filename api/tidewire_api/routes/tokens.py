"""Mint viewer tokens."""

import time

from fastapi import APIRouter, Request, Response
from pydantic import Field

from tidewire.errors import InvalidRequest
from tidewire_api import schemas
from tidewire_api.bodies import read_object
from tidewire_api.context import context_of
from tidewire_api.http import reply
from tidewire_api.presenter import access
from tidewire_core.generation.options import DAY, Name, ViewerRights
from tidewire_core.service.clock import rfc3339
from tidewire_core.service.tokens import Grant

router = APIRouter(tags=["tokens"])


class TokenRequest(ViewerRights, frozen=True):
    generation: Name | None = None
    conversation: Name | None = None
    can_list: bool = False
    ttl: float = Field(default=3600, gt=0, le=365 * DAY)


@router.post("/v1/tokens", response_model=schemas.Token, openapi_extra=schemas.takes(TokenRequest))
async def mint_token(request: Request) -> Response:
    """A token for one generation, or for every generation of one conversation."""
    context = context_of(request)
    tenant = context.tenant(request)
    asked = TokenRequest.check((await read_object(request)).values)
    if bool(asked.generation) == bool(asked.conversation):
        raise InvalidRequest("generation, conversation: give exactly one of the two")
    if asked.generation and asked.can_list:
        raise InvalidRequest("can_list: only a conversation's token can have it")
    if asked.generation:
        await context.own(request, asked.generation)
    expires = round(time.time() + asked.ttl, 3)
    grant = Grant(tenant, **asked.model_dump(exclude={"ttl"}), expires=expires)
    return reply({**access(context, request, grant), "expires_at": rfc3339(expires)})
