"""httpx on aiohttp, with a way to reach a response's socket."""

import ssl
from typing import Any, ClassVar, cast

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport, HttpxAiohttpClient
from httpx_aiohttp.transport import AiohttpResponseStream

from tidewire_worker.body import Body

NETWORK_ERRORS = (httpx.HTTPError, aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)


class _ThriftyTls(ssl.SSLObject):
    """Resumes the latest session with its host, which spares a new connection the certificates' cost."""

    _sessions: ClassVar[dict[tuple[ssl.SSLContext, str | None], ssl.SSLSession]] = {}
    _begun = _shared = False

    def do_handshake(self) -> None:
        if not self._begun:
            self._begun = True
            if session := self._sessions.get((self.context, self.server_hostname)):
                self.session = session
        super().do_handshake()

    def read(self, len: int = 1024, buffer: Any = None) -> bytes:
        if buffer is not None:
            return super().read(len, buffer)
        # uvloop asks for 256 KiB, and Python allocates as much, for each record of 16 KiB at most.
        data: bytes = self._sslobj.read(16384 if len > 16384 else len)  # type: ignore[attr-defined]
        if not self._shared:  # a ticket comes after the handshake, and before the first data
            self._shared = True
            if not self.session_reused and (session := self.session):
                self._sessions[self.context, self.server_hostname] = session
        return data


class _Transport(httpx.AsyncBaseTransport):
    def __init__(self, inner: AiohttpTransport) -> None:
        self._inner = inner
        inner.ssl_context.sslobject_class = _ThriftyTls

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        response = await self._inner.handle_async_request(request)
        response.extensions["body"] = Body(cast(AiohttpResponseStream, response.stream)._aiohttp_response)
        response.extensions["stream"] = response.stream
        return response

    async def aclose(self) -> None:
        await self._inner.aclose()


class StreamingClient(HttpxAiohttpClient):
    """Honours proxy variables and SSL_CERT_FILE, which passing a transport to httpx would not."""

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
