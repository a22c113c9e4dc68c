"""The ASGI application."""

from importlib.metadata import version

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from tidewire.errors import InvalidRequest, TidewireError, type_of_status
from tidewire_api import parameters, schemas
from tidewire_api.context import Context
from tidewire_api.http import error_reply
from tidewire_api.routes import (
    accounts,
    calls,
    conversations,
    events,
    generations,
    messages,
    site,
    tokens,
    upstream,
)
from tidewire_core.generation.options import describe


class _Revalidated(StaticFiles):
    """Browsers check each file again, or they might mix old and new modules after an upgrade."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers["cache-control"] = "no-cache"
        return response


async def _as_error(request: Request, error: Exception) -> Response:
    if isinstance(error, TidewireError):
        return error_reply(error)
    if isinstance(error, RequestValidationError):
        return error_reply(InvalidRequest(describe([{**p, "loc": p["loc"][1:]} for p in error.errors()])))
    if isinstance(error, HTTPException):
        message = f"{error.detail}: {request.method} on this path. /openapi.json lists the routes."
        return error_reply(
            TidewireError(type_of_status(error.status_code), message, status=error.status_code), error.headers
        )
    return error_reply(
        TidewireError("api_error", "Tidewire failed unexpectedly; the server's log has the cause.")
    )


def make_app(context: Context) -> ASGIApp:
    app = FastAPI(
        title="Tidewire",
        version=version("tidewire"),
        docs_url=None,  # these pages load scripts from other hosts
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # spans would hold URLs, and so tokens
        dependencies=[Depends(parameters.refuse_unknown)],
        responses={status: {"model": schemas.Error} for status in ("4XX", "5XX")},
    )
    app.state.context = context
    for routes in (generations, calls, events, conversations, messages, upstream, tokens, accounts, site):
        app.include_router(routes.router)
    app.mount("/static", _Revalidated(directory=site.STATIC, follow_symlink=True))
    for kind in (TidewireError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _as_error)

    document = app.openapi()
    document["components"]["securitySchemes"] = {"bearer": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"bearer": []}]
    app.state.parameters = parameters.by_operation(document)

    # Credentials never come from cookies, so any origin may ask.
    shared = CORSMiddleware(
        app, allow_origins=["*"], allow_methods=["*"], allow_headers=["*"], expose_headers=["*"]
    )

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        await (shared if scope["path"].startswith(("/v1/", "/static/")) else app)(scope, receive, send)

    return route
