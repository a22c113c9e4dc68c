"""httpx on aiohttp, with a way to reach a response's socket."""

import socket
from typing import Any, cast

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport, HttpxAiohttpClient
from httpx_aiohttp.transport import AiohttpResponseStream

NETWORK_ERRORS = (httpx.HTTPError, aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)

_DOZE_BYTES = 32 * 1024


class _Borrowed(socket.socket):
    """Another owner's descriptor. uvloop's own handle builds a socket object each time it sets an option."""

    def __del__(self) -> None:
        self.detach()


class Body:
    """A response's bytes, from a socket that can be told not to wake us until the window ends.

    A read stays pending all the while, so an error or the end of the stream still arrives at once.
    """

    __slots__ = ("_content", "_handle", "_socket", "dozing")

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._content = response.content
        self.dozing = False
        self._socket: _Borrowed | None = None
        connection = response.connection
        transport = connection.transport if connection else None
        self._handle: Any = transport.get_extra_info("socket") if transport else None
        handle = self._handle
        if connection and handle and handle.fileno() >= 0:
            self._socket = _Borrowed(handle.family, handle.type, handle.proto, handle.fileno())
            connection.add_callback(self._release)

    async def read(self) -> bytes:
        """Whatever has arrived, or nothing at the end."""
        content = self._content
        if content.exception() is not None and (rest := content._read_nowait(-1)):
            return rest  # aiohttp would raise first, and the last text would be lost
        return await content.readany()

    def doze(self, dozing: bool) -> None:
        # Once the owner has closed the descriptor, its number may be another connection's.
        if dozing != self.dozing and self._socket is not None and self._handle.fileno() >= 0:
            self.dozing = dozing
            try:
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, _DOZE_BYTES if dozing else 1)
            except OSError:
                self._socket = None

    def _release(self) -> None:
        """The connection is going back to the pool, where it must wake for the next response."""
        self.doze(False)
        self._socket = None


class _Transport(httpx.AsyncBaseTransport):
    def __init__(self, inner: AiohttpTransport) -> None:
        self._inner = inner

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        response = await self._inner.handle_async_request(request)
        response.extensions["body"] = Body(cast(AiohttpResponseStream, response.stream)._aiohttp_response)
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
