"""Read the public API from inside the process, with the key of whoever has the console open.

The console has no other source. So it can show nothing that this key couldn't fetch for itself.
"""

from collections.abc import AsyncIterator
from urllib.parse import quote

import httpx
from starlette.requests import Request

from tidewire.errors import TidewireError
from tidewire.protocol.jsonio import Json, loads
from tidewire_api.context import context_of

_CREDENTIALS = (b"authorization", b"x-api-key")


def api_path(*parts: str) -> str:
    """Each part stays one segment, whatever a name holds. The path is relative, for the page's sake."""
    return "v1/" + "/".join(quote(part, safe="", errors="replace").replace(".", "%2E") for part in parts)


class Reader:
    def __init__(self, client: httpx.AsyncClient) -> None:
        self._client = client

    @staticmethod
    async def of(request: Request) -> AsyncIterator["Reader"]:
        context_of(request).tenant(request)  # a viewer token is refused here
        headers = [(name, value) for name, value in request.headers.raw if name in _CREDENTIALS]
        transport = httpx.ASGITransport(request.app)
        async with httpx.AsyncClient(transport=transport, base_url="http://api", headers=headers) as client:
            yield Reader(client)

    async def get(self, *parts: str, **params: str | int | None) -> Json:
        """A parameter that is None or empty is left out."""
        given = {name: value for name, value in params.items() if value}
        response = await self._client.get(api_path(*parts), params=given)
        body: Json = loads(response.content)
        if response.is_error:
            raise TidewireError(body["error"]["type"], body["error"]["message"], status=response.status_code)
        return body
