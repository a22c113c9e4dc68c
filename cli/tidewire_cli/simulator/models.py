"""The Models API."""

from aiohttp import web

from tidewire.errors import TidewireError
from tidewire.protocol.jsonio import Json
from tidewire_cli.simulator.replies import page_of, reply

_MODELS = ["claude-opus-5-6", "claude-sonnet-5-6", "claude-haiku-5-5", "claude-haiku-4-5"]


def _describe(id: str) -> Json:
    return {
        "type": "model",
        "id": id,
        "display_name": f"Simulated {id}",
        "created_at": "1970-01-01T00:00:00Z",
        "lifecycle": "active",
    }


async def list_models(request: web.Request) -> web.Response:
    return reply(page_of(_MODELS, request, _describe))


async def get_model(request: web.Request) -> web.Response:
    if (id := request.match_info["id"]) not in _MODELS:
        raise TidewireError("not_found_error", f"model: {id}")
    return reply(_describe(id))
