"""The ASGI application."""

from importlib.metadata import version

import structlog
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
    console,
    conversations,
    erasing,
    events,
    generations,
    messages,
    site,
    tokens,
    upstream,
)
from tidewire_core.generation.options import describe

log = structlog.get_logger()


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
    for routes in (
        generations,
        calls,
        events,
        conversations,
        messages,
        upstream,
        tokens,
        accounts,
        erasing,
        site,
        console,
    ):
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
        if _is_plain_create(scope):
            await _create(Request({**scope, "app": app}, receive), send)
        elif scope["path"].startswith(("/v1/", "/static/")):
            await shared(scope, receive, send)
        else:
            await app(scope, receive, send)

    return route


def _is_plain_create(scope: Scope) -> bool:
    """With no query to check and no browser's Origin to answer, FastAPI's layers have nothing to add."""
    return (
        scope["path"] == generations.router.prefix
        and scope["method"] == "POST"
        and not scope["query_string"]
        and all(name != b"origin" for name, _ in scope["headers"])
    )


async def _create(request: Request, send: Send) -> None:
    """Every generation comes this way, and those layers took about a fifth of a create's CPU."""
    try:
        response = await generations.create_generation(request)
    except Exception as error:
        if not isinstance(error, TidewireError):
            log.exception("a create failed")
        response = await _as_error(request, error)
    await response(request.scope, request.receive, send)
