"""httpx on aiohttp, with a way to reach a response's socket."""

from typing import Any, cast

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport, HttpxAiohttpClient
from httpx_aiohttp.transport import AiohttpResponseStream

from tidewire_worker.http.body import Body

NETWORK_ERRORS = (httpx.HTTPError, aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)


class _Transport(httpx.AsyncBaseTransport):
    def __init__(self, inner: AiohttpTransport) -> None:
        self._inner = inner

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        response = await self._inner.handle_async_request(request)
        response.headers.encoding = "latin-1"  # or httpx tries each header in turn to find out
        response.extensions["body"] = Body(cast(AiohttpResponseStream, response.stream)._aiohttp_response)
        response.extensions["stream"] = response.stream
        return response

    async def aclose(self) -> None:
        await self._inner.aclose()


class _NoCookies(httpx.Cookies):
    def extract_cookies(self, response: httpx.Response) -> None:
        """None is ever sent back, and looking for them rebuilds the whole response."""


class StreamingClient(HttpxAiohttpClient):
    """Honours proxy variables and SSL_CERT_FILE, which passing a transport to httpx would not."""

    cookies = _NoCookies()  # type: ignore[override]

    def _init_transport(self, *args: Any, **kwargs: Any) -> httpx.AsyncBaseTransport:
        return _Transport(cast(AiohttpTransport, super()._init_transport(*args, **kwargs)))

    def _init_proxy_transport(self, *args: Any, **kwargs: Any) -> httpx.AsyncBaseTransport:
        return _Transport(cast(AiohttpTransport, super()._init_proxy_transport(*args, **kwargs)))


async def read_at_most(response: httpx.Response, limit: int) -> bytes:
    """The body, cut off once it is longer than `limit`."""
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += chunk
        if len(body) > limit:
            break
    return bytes(body)
