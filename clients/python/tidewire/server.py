"""Call one Tidewire server: its address and key, its errors, and riding out its outages."""

import math
import os
import random
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from datetime import date
from typing import Any

import httpx

from tidewire.errors import InvalidRequest, TidewireError, Unavailable, type_of_status
from tidewire.network import Network, Reply
from tidewire.protocol.jsonio import Json, dumps, loads
from tidewire.protocol.sse import SseParser

LONGEST_WAIT_S = 60

_PASSING_STATUSES = (502, 503, 504)
_CONNECT_TIMEOUT_S = 10
_SILENCE_TIMEOUT_S = LONGEST_WAIT_S + 15


class _Patience:
    """Backs off through an outage, and raises its error once it has lasted too long."""

    def __init__(self, network: Network, limit_s: float, deadline: float = math.inf) -> None:
        self._network = network
        self._limit_s = limit_s
        self._deadline = deadline
        self.restore()

    def restore(self) -> None:
        self._since: float | None = None
        self._pause_s = 0.1

    async def endure(self, error: Exception) -> None:
        if isinstance(error, httpx.LocalProtocolError):
            raise InvalidRequest("A header holds a character that HTTP doesn't allow.") from None
        if not isinstance(error, TidewireError):
            error = Unavailable(f"Can't reach Tidewire ({type(error).__name__}: {error}).")
        now = time.monotonic()
        self._since = self._since or now
        if error.status not in _PASSING_STATUSES or now - self._since >= self._limit_s:
            raise error from None
        if now >= self._deadline:
            raise TimeoutError(error.message)
        await self._network.sleep(min(self._pause_s * random.uniform(0.5, 1.5), self._deadline - now))
        self._pause_s = min(self._pause_s * 2, 3)


def _error_in(response: httpx.Response, body: bytes) -> TidewireError:
    status, wait = response.status_code, response.headers.get("retry-after", "")
    try:
        detail = loads(body)["error"]
        kind, message, details = detail["type"], detail["message"], detail.get("details")
    except (ValueError, KeyError, TypeError):
        kind, message, details = type_of_status(status), f"The server answered with HTTP {status}.", None
    retry_after = int(wait) if wait.isdecimal() else None
    return TidewireError(kind, message, status=status, retry_after=retry_after, details=details)


async def _body_of(reply: Reply) -> bytes:
    """The whole body of a success. Any other reply raises its error."""
    chunks = []
    try:
        while (chunk := await reply.read()) is not None:
            chunks.append(chunk)
    finally:
        await reply.close()
    if not reply.response.is_success:
        raise _error_in(reply.response, b"".join(chunks))
    return b"".join(chunks)


def _object_in(body: bytes) -> Json:
    try:
        return {**loads(body or b"{}")}
    except (ValueError, TypeError):
        raise TidewireError("api_error", "The reply isn't Tidewire's JSON. Check the base URL.") from None


class Server:
    def __init__(self, network: Network, base_url: str | None, api_key: str | None, retry_s: float) -> None:
        self._base_url = (base_url or os.environ.get("TIDEWIRE_URL") or "http://127.0.0.1:8000").strip()
        if not self._base_url.lower().startswith(("http://", "https://")):
            raise InvalidRequest("base_url, or TIDEWIRE_URL, must start with http:// or https://")
        key = (api_key or os.environ.get("TIDEWIRE_API_KEY", "")).strip("\ufeff \t\r\n")
        if not key or not (key.isascii() and key.isprintable()):
            raise TidewireError("authentication_error", "Pass a valid api_key, or set TIDEWIRE_API_KEY.")
        self._headers = httpx.Headers({"authorization": f"Bearer {key}", "content-type": "application/json"})
        self._network = network
        self._retry_s = retry_s

    def _request(
        self,
        method: str,
        path: str,
        params: Mapping[str, Any] | None,
        headers: Mapping[str, str] | None = None,
        content: bytes | None = None,
        deadline: float = math.inf,
    ) -> httpx.Request:
        # The extra second lets a reply that the server holds until the deadline arrive.
        silence_s = min(_SILENCE_TIMEOUT_S, max(0, deadline - time.monotonic()) + 1)
        timeout = httpx.Timeout(silence_s, connect=min(silence_s, _CONNECT_TIMEOUT_S))
        url = httpx.URL(f"{self._base_url.rstrip('/')}/{path.lstrip('/')}")
        for name, value in (params or {}).items():
            url = url.copy_merge_params({name: value.isoformat() if isinstance(value, date) else value})
        merged = self._headers.copy()
        merged.update(headers)
        return httpx.Request(
            method, url, headers=merged, content=content, extensions={"timeout": timeout.as_dict()}
        )

    async def call(
        self,
        method: str,
        path: str,
        body: Json | bytes | None = None,
        *,
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        deadline: float = math.inf,
    ) -> Json:
        """`deadline` is a time on the monotonic clock, after which an outage is a TimeoutError."""
        content = dumps(body) if isinstance(body, dict) else body
        patience = _Patience(self._network, self._retry_s, deadline)
        while True:
            try:
                request = self._request(method, path, params, headers, content, deadline)
                return _object_in(await _body_of(await self._network.send(request)))
            except (httpx.TransportError, TidewireError) as error:
                await patience.endure(error)

    def frames(self, path: str) -> "Frames":
        def connect(cursor: str) -> Awaitable[Reply]:
            return self._network.send(self._request("GET", path, {"after": cursor}))

        return Frames(connect, _Patience(self._network, self._retry_s))


class Frames:
    """Each frame of an event stream once, however often it breaks. The caller stops at the end.

    It isn't a generator, since a loop that ends closes all its generators at once, and one that is inside
    another would be closed twice.
    """

    def __init__(self, connect: Callable[[str], Awaitable[Reply]], patience: _Patience) -> None:
        self._connect = connect
        self._patience = patience
        self._cursor = ""
        self._reply: Reply | None = None
        self._parser = SseParser()
        self._unread: deque[bytes] = deque()

    async def next(self) -> Json:
        while True:
            try:
                while not self._unread:
                    await self._receive()
                frame = _object_in(self._unread.popleft())
                if frame["type"] == "error":
                    raise TidewireError(frame["error"]["type"], frame["error"]["message"])
            except (httpx.TransportError, TidewireError) as error:
                await self.aclose()
                await self._patience.endure(error)
            else:
                self._patience.restore()
                self._cursor = frame["cursor"]
                return frame

    async def _receive(self) -> None:
        if self._reply is None:
            self._reply = await self._connect(self._cursor)
            if self._reply.response.status_code != 200:
                raise _error_in(self._reply.response, await _body_of(self._reply))
        if (chunk := await self._reply.read()) is None:
            raise Unavailable("Tidewire closed the stream.")
        self._unread.extend(self._parser.feed(chunk))
        if not self._unread:  # a keep-alive also shows that an outage is over
            self._patience.restore()

    async def aclose(self) -> None:
        reply, self._reply, self._parser = self._reply, None, SseParser()
        self._unread.clear()
        if reply:
            await reply.close()
