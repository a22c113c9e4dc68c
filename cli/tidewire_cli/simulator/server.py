"""The simulator's HTTP server."""

import secrets
import ssl
from pathlib import Path

import uvloop
from aiohttp import web
from aiohttp.typedefs import Handler

from tidewire.errors import TidewireError
from tidewire_cli.simulator.batches import MAX_BYTES, Batches
from tidewire_cli.simulator.messages import Config, Messages
from tidewire_cli.simulator.models import get_model, list_models
from tidewire_cli.simulator.replies import reply
from tidewire_core.service import process

_VERTEX = "/v1/projects/{project}/locations/{region}/publishers/anthropic/models"
_MESSAGES_PATHS = (
    "/v1/messages",
    "/anthropic/v1/messages",
    _VERTEX + "/{model}:streamRawPredict",
    _VERTEX + "/{model}:rawPredict",
    "/v1/chat/completions",
)
_COUNT_PATHS = (
    "/v1/messages/count_tokens",
    "/anthropic/v1/messages/count_tokens",
    _VERTEX + "/count-tokens:rawPredict",
)


@web.middleware
async def _errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except TidewireError as error:
        return reply(error.body, error.status)
    except ConnectionError:
        return web.Response(status=499)  # the client has gone, so nobody reads this


async def _alive(_request: web.Request) -> web.Response:
    return reply({"status": "ok"})


async def _token(request: web.Request) -> web.Response:
    """Stands in for Google's token server, as the `token_uri` of a made-up service account."""
    seconds = request.query.get("expires_in", "3600")
    return reply({"access_token": f"simulated-{secrets.token_hex(16)}", "expires_in": seconds})


def serve(host: str, port: int, config: Config, certificate: Path | None) -> None:
    messages = Messages(config)
    batches, root = Batches(messages), "/v1/messages/batches"
    app = web.Application(middlewares=[_errors], client_max_size=MAX_BYTES)
    app.add_routes(
        [
            *(web.post(path, messages.count_tokens) for path in _COUNT_PATHS),
            *(web.post(path, messages.create) for path in _MESSAGES_PATHS),
            web.get("/v1/models", list_models),
            web.get("/v1/models/{id}", get_model),
            web.post("/simulator/token", _token),
            web.post(root, batches.create),
            web.get(root, batches.list),
            web.get(root + "/{id}", batches.retrieve),
            web.delete(root + "/{id}", batches.delete),
            web.post(root + "/{id}/cancel", batches.cancel),
            web.get(root + "/{id}/results", batches.results),
            web.get("/simulator/requests", messages.list_requests),
            web.post("/simulator/release", messages.release),
            web.route("*", "/simulator/batch-faults", batches.faults),
            web.get("/healthz", _alive),
        ]
    )
    tls = None
    if certificate:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(certificate)
    process.raise_open_file_limit()
    listener = process.listen(host, port)
    print(f"Simulating the Messages API at {'https' if tls else 'http'}://{host}:{port}", flush=True)
    web.run_app(
        app,
        sock=listener,
        ssl_context=tls,
        loop=uvloop.new_event_loop(),
        backlog=16384,
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=0.1,
        print=None,
    )
