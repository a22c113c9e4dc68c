"""The Python client. `AsyncClient` holds the logic, and `Client` runs it on a thread of its own."""

import asyncio
import os
import random
import threading
import time
import uuid
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar
from urllib.parse import quote

import httpx
from httpx_aiohttp import HttpxAiohttpClient

from tidewire.errors import TidewireError, Unavailable, type_of_status
from tidewire.protocol.events import END_TYPES
from tidewire.protocol.fold import Fold
from tidewire.protocol.jsonio import Json, dumps, loads
from tidewire.protocol.sse import SseParser

P = ParamSpec("P")
T = TypeVar("T")

_ENDED = ("completed", "failed", "cancelled")
_PASSING_STATUSES = (502, 503, 504)
_LONGEST_WAIT_S = 60


@dataclass(frozen=True)
class Update:
    """One frame. `fold` is the same object in each, and holds everything up to the latest."""

    events: list[Json]
    cursor: str
    fold: Fold

    @property
    def text(self) -> str:
        """All the text so far. After a reset it is shorter than before."""
        return self.fold.text

    @property
    def end(self) -> Json | None:
        """The end event, in the last update."""
        return self.events[-1] if self.events and self.events[-1]["type"] in END_TYPES else None


class _Patience:
    """Backs off through an outage, and raises its error once it has lasted too long."""

    def __init__(self, limit_s: float) -> None:
        self._limit_s = limit_s
        self.restore()

    def restore(self) -> None:
        self._since: float | None = None
        self._pause_s = 0.1

    async def endure(self, error: Exception) -> None:
        if not isinstance(error, TidewireError):
            error = Unavailable(f"Can't reach Tidewire ({type(error).__name__}).")
        self._since = self._since or time.monotonic()
        if error.status not in _PASSING_STATUSES or time.monotonic() - self._since >= self._limit_s:
            raise error from None
        await asyncio.sleep(self._pause_s * random.uniform(0.5, 1.5))
        self._pause_s = min(self._pause_s * 2, 3)


def _error_in(response: httpx.Response) -> TidewireError:
    status, wait = response.status_code, response.headers.get("retry-after", "")
    try:
        detail = loads(response.content)["error"]
        kind, message = detail["type"], detail["message"]
    except (ValueError, KeyError, TypeError):
        kind, message = type_of_status(status), f"The server answered with HTTP {status}."
    return TidewireError(kind, message, status=status, retry_after=int(wait) if wait.isdecimal() else None)


def _path(id: str, action: str = "") -> str:
    return f"/v1/generations/{quote(id.strip(), '')}{action}"


class AsyncClient:
    """`api_key` may also be a viewer token. Calls are retried through outages of up to `retry_s` seconds."""

    def __init__(
        self, base_url: str | None = None, api_key: str | None = None, *, retry_s: float = 60
    ) -> None:
        base_url = base_url or os.environ.get("TIDEWIRE_URL") or "http://127.0.0.1:8000"
        if not (api_key := (api_key or os.environ.get("TIDEWIRE_API_KEY", "")).strip()):
            raise TidewireError("authentication_error", "Pass api_key, or set TIDEWIRE_API_KEY.")
        self._retry_s = retry_s
        self._http = HttpxAiohttpClient(
            base_url=base_url.strip(),
            headers={"authorization": f"Bearer {api_key}", "content-type": "application/json"},
            timeout=httpx.Timeout(_LONGEST_WAIT_S + 15, connect=10),
            limits=httpx.Limits(max_connections=None),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.aclose()

    async def request(
        self,
        method: str,
        path: str,
        body: Json | bytes | None = None,
        *,
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Json:
        """Call any route, such as those for limits and usage."""
        content = dumps(body) if isinstance(body, dict) else body
        patience = _Patience(self._retry_s)
        while True:
            try:
                response = await self._http.request(
                    method, path, content=content, params=params, headers=headers
                )
                if not response.is_success:
                    raise _error_in(response)
                return dict(loads(response.content or b"{}"))
            except (httpx.TransportError, TidewireError) as error:
                await patience.endure(error)

    async def create(
        self,
        /,
        request: Json,
        *,
        idempotency_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        **options: Any,
    ) -> Json:
        """Start a generation. `headers` is for `anthropic-version` and `anthropic-beta`."""
        headers = {**(headers or {}), "idempotency-key": idempotency_key or str(uuid.uuid4())}
        return await self.request("POST", "/v1/generations", {"request": request, **options}, headers=headers)

    async def retry(self, id: str, *, idempotency_key: str | None = None) -> Json:
        headers = {"idempotency-key": idempotency_key or str(uuid.uuid4())}
        return await self.request("POST", _path(id, "/retry"), headers=headers)

    async def get(self, id: str) -> Json:
        return await self.request("GET", _path(id))

    async def wait(self, id: str, timeout: float | None = None) -> Json:
        """The generation once it has ended. Raises TimeoutError if `timeout` seconds pass first."""
        async with asyncio.timeout(timeout):
            while True:
                generation = await self.request("GET", _path(id), params={"wait": _LONGEST_WAIT_S})
                if generation["status"] in _ENDED:
                    return generation

    async def cancel(self, id: str) -> Json:
        return await self.request("POST", _path(id, "/cancel"))

    async def delete(self, id: str) -> None:
        await self.request("DELETE", _path(id))

    async def list(self, /, **filters: Any) -> Json:
        return await self.request("GET", "/v1/generations", params=filters)

    async def mint_token(self, /, **grant: Any) -> Json:
        """Takes `generation` or `conversation`, and `ttl`, `can_cancel` and `view`."""
        return await self.request("POST", "/v1/tokens", grant)

    async def stream(self, id: str) -> AsyncGenerator[Update]:
        """Each frame from the first to the end, resuming by itself after any break."""
        fold, cursor, patience = Fold(), "", _Patience(self._retry_s)
        while True:
            try:
                async with aclosing(self._frames(id, cursor, patience)) as frames:
                    async for frame in frames:
                        for event in frame["events"]:
                            fold.apply(event)
                        update = Update(frame["events"], cursor := frame["cursor"], fold)
                        yield update
                        if update.end:
                            return
                raise Unavailable("Tidewire closed the stream.")
            except (httpx.TransportError, TidewireError) as error:
                await patience.endure(error)

    async def _frames(self, id: str, cursor: str, patience: _Patience) -> AsyncGenerator[Json]:
        async with self._http.stream("GET", _path(id, "/events"), params={"after": cursor}) as response:
            if response.status_code != 200:
                await response.aread()
                raise _error_in(response)
            parser = SseParser()
            async for chunk in response.aiter_bytes():
                patience.restore()
                for data in parser.feed(chunk):
                    if (frame := loads(data))["type"] == "error":
                        raise TidewireError(**frame["error"])
                    yield frame


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    @wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._run(lambda client: method(client, *args, **kwargs))

    return call


class Client:
    """`AsyncClient` for code that isn't async. Threads may share one, and it may be made before a fork."""

    def __init__(
        self, base_url: str | None = None, api_key: str | None = None, *, retry_s: float = 60
    ) -> None:
        self._make: Callable[[], AsyncClient] = lambda: AsyncClient(base_url, api_key, retry_s=retry_s)
        self._client = self._make()
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._pid = os.getpid()

    def _run(self, work: Callable[[AsyncClient], Coroutine[Any, Any, T]]) -> T:
        with self._lock:
            if self._pid != os.getpid():  # the thread and the sockets belong to the parent
                self._pid, self._loop, self._client = os.getpid(), None, self._make()
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=_serve, args=(self._loop,), name="tidewire", daemon=True).start()
        future = asyncio.run_coroutine_threadsafe(work(self._client), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if loop := self._loop:
            self._run(AsyncClient.close)
            loop.call_soon_threadsafe(loop.stop)
            self._loop, self._client = None, self._make()

    request = _blocking(AsyncClient.request)
    create = _blocking(AsyncClient.create)
    retry = _blocking(AsyncClient.retry)
    get = _blocking(AsyncClient.get)
    wait = _blocking(AsyncClient.wait)
    cancel = _blocking(AsyncClient.cancel)
    delete = _blocking(AsyncClient.delete)
    list = _blocking(AsyncClient.list)
    mint_token = _blocking(AsyncClient.mint_token)

    def stream(self, id: str) -> Iterator[Update]:
        """Each frame from the first to the end, resuming by itself after any break."""
        updates: AsyncGenerator[Update] | None = None

        async def advance(client: AsyncClient) -> Update | None:
            nonlocal updates
            updates = updates or client.stream(id)
            return await anext(updates, None)

        while update := self._run(advance):
            yield update


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    loop.run_forever()
    loop.run_until_complete(loop.shutdown_asyncgens())
    loop.close()
