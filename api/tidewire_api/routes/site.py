"""Health checks and the playground page."""

from pathlib import Path

from fastapi import APIRouter, Request, Response
from starlette.responses import FileResponse

from tidewire.errors import TidewireError, Unavailable
from tidewire_api.context import context_of
from tidewire_api.http import reply
from tidewire_core.store import health

router = APIRouter(tags=["site"])

STATIC = Path(__file__).parent.parent / "static"
_PAGE_HEADERS = {
    "content-security-policy": "default-src 'self'; connect-src 'self' ws: wss:; img-src 'self' data:; "
    "frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}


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
    return FileResponse(STATIC / "index.html", headers=_PAGE_HEADERS)


@router.get("/playground.json", include_in_schema=False)
async def page_settings(request: Request) -> Response:
    """Only `tidewire dev` hands its key to the page. With no CORS here, other sites can't read it."""
    context = context_of(request)
    found = {"dev": context.dev, "ws_url": context.settings.ws_url}
    if context.dev:
        if request.url.hostname not in ("127.0.0.1", "localhost"):  # another site's name, pointed here
            raise TidewireError("permission_error", "Open the page at 127.0.0.1.")
        found["key"] = next(iter(context.settings.tenant_of_key))
    return reply(found)
