"""Anthropic's own route, so that its SDKs work with only the base URL and key changed."""

import contextlib

from fastapi import APIRouter, Request, Response

from tidewire.errors import InvalidRequest
from tidewire_api import creation, schemas
from tidewire_api.context import context_of
from tidewire_api.relay import Call, Relay
from tidewire_core.generation.options import MessagesRequest

router = APIRouter(tags=["messages"])

_PREFIX = "tidewire-"
_HEADER_OPTIONS = ("customer", "group", "conversation")
_SHORTEST_KEEPALIVE_S = 0.1


@router.post("/v1/messages", openapi_extra=schemas.takes(MessagesRequest))
async def create_message(request: Request) -> Response:
    """One turn, run as the generation named in `tidewire-generation-id`. Hanging up cancels it.

    Takes the headers `tidewire-customer`, `tidewire-group` and `tidewire-conversation`.
    """
    context = context_of(request)
    tenant, headers, named = context.tenant(request), creation.api_headers(request), _named_in(request)
    # If this process dies, nobody is left to see the hang-up, and on_unwatched takes over.
    options = creation.check_options(context, {**named, "on_unwatched": "cancel"}, _PREFIX)

    async def start() -> Call:
        async with context.bodies.read(request, context.settings.max_body_bytes) as body:
            streams = body.values.get("stream")
            if not isinstance(streams, bool | None):
                raise InvalidRequest("stream: must be true or false")
            once = creation.idempotency(request, [body.values, named] if named else body.values)
            asked = creation.Asked(tenant, body, options, headers, once, passthrough=True)
            record = await creation.start(context, request, asked)
        return Call(record.id, streams=bool(streams), may_come_back=once is not None)

    return Relay(context, start, _keepalive_s(request, context.settings.keepalive_s))


def _named_in(request: Request) -> dict[str, str]:
    """The options that came as headers. A misspelt one is refused, or the call would escape its limits."""
    named = {}
    for header, value in request.headers.items():
        if not header.startswith(_PREFIX):
            continue
        option = header.removeprefix(_PREFIX)
        if option not in _HEADER_OPTIONS:
            known = ", ".join(_PREFIX + option for option in _HEADER_OPTIONS)
            raise InvalidRequest(f"{header[:64]}: unknown header; this route takes {known}")
        if option in named:
            raise InvalidRequest(f"{header}: given more than once; give one value")
        try:
            named[option] = value.encode("latin-1").decode()  # Starlette read the bytes as Latin-1
        except UnicodeDecodeError:
            raise InvalidRequest(f"{header}: must be UTF-8") from None
    return named


def _keepalive_s(request: Request, longest_s: float) -> float:
    """Anthropic's SDKs say how long they will wait. Three keep-alives in that time leave room for delay."""
    for header in ("x-stainless-read-timeout", "x-stainless-timeout"):
        with contextlib.suppress(KeyError, ValueError):
            return min(longest_s, max(_SHORTEST_KEEPALIVE_S, float(request.headers[header]) / 3))
    return longest_s
