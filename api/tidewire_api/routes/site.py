"""Health checks, and the playground: its page, its settings and its Markdown."""

from pathlib import Path

import anyio
import anyio.to_process
from fastapi import APIRouter, Request, Response
from pydantic import Field
from starlette.responses import FileResponse

from tidewire.errors import TidewireError, Unavailable
from tidewire_api import markdown
from tidewire_api.context import context_of
from tidewire_api.http import reply
from tidewire_core.generation.options import Strict
from tidewire_core.store import health

router = APIRouter(tags=["site"])

STATIC = Path(__file__).parent.parent / "static"
PAGE_HEADERS = {
    "content-security-policy": "default-src 'self'; connect-src 'self' ws: wss:; img-src 'self' data:; "
    "frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}
_MARKDOWN_CHARS = 100_000
_MARKDOWN_BODY_BYTES = 1024 * 1024
_MARKDOWN_TIMEOUT_S = 15
_ONE_RENDERER = anyio.CapacityLimiter(1)


class MarkdownRequest(Strict, frozen=True):
    text: str = Field(max_length=_MARKDOWN_CHARS)


@router.get("/healthz", openapi_extra={"security": []})
async def alive() -> Response:
    return reply({"status": "ok"})


@router.get("/readyz", openapi_extra={"security": []})
async def ready(request: Request) -> Response:
    """200 while Redis answers."""
    context = context_of(request)
    if context.stopping:
        raise Unavailable("This server is shutting down.")
    await health.ping(context.store)
    return reply({"status": "ok"})


@router.get("/", include_in_schema=False)
async def page() -> Response:
    return FileResponse(STATIC / "index.html", headers=PAGE_HEADERS)


@router.get("/playground.json", include_in_schema=False)
async def page_settings(request: Request, guest: bool = False) -> Response:
    """Only `tidewire dev` hands its key to the page. With no CORS here, other sites can't read it."""
    context = context_of(request)
    found = {"dev": context.dev, "ws_url": context.settings.ws_url}
    if context.dev and not guest:
        if request.url.hostname not in ("127.0.0.1", "localhost"):  # another site's name, pointed here
            raise TidewireError("permission_error", "Open the page at 127.0.0.1.")
        found["key"] = next(iter(context.settings.tenant_of_key))
    return reply(found)


@router.post("/playground/markdown", include_in_schema=False)
async def render_markdown(request: Request) -> Response:
    """A child process renders it, and can be killed, so that no text can hold up the API's streams."""
    context = context_of(request)
    context.caller(request)
    async with context.viewer_bodies.read(request, _MARKDOWN_BODY_BYTES) as body:
        asked = MarkdownRequest.check(body.values)
    with anyio.move_on_after(_MARKDOWN_TIMEOUT_S):
        html = await anyio.to_process.run_sync(
            markdown.to_html, asked.text, cancellable=True, limiter=_ONE_RENDERER
        )
        return reply({"html": html})
    raise TidewireError("timeout_error", f"This text wasn't rendered within {_MARKDOWN_TIMEOUT_S} seconds.")
