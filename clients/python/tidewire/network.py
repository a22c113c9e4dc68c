"""The only part of the client that waits: sending requests, reading replies and sleeping.

httpx looks through its whole pool at every request, which is slow with hundreds of open streams. So each
request borrows an httpx client that nobody else is using. The idle ones belong to the process, or to its
event loop, and are closed when that ends. A Tidewire client therefore holds nothing that must be closed.
"""

import asyncio
import atexit
import contextlib
import os
import ssl
import time
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from functools import cache
from typing import Protocol

import httpx

_MAX_IDLE = 64


@dataclass(frozen=True)
class Reply:
    """A response whose headers have come. `read` gives the next part of its body, or None at the end."""

    response: httpx.Response
    read: Callable[[], Awaitable[bytes | None]]
    close: Callable[[], Awaitable[None]]


class Network(Protocol):
    async def send(self, request: httpx.Request) -> Reply: ...

    async def sleep(self, seconds: float) -> None: ...

    async def close_idle(self) -> None: ...


@cache
def _tls() -> ssl.SSLContext:
    """Loading the trusted certificates takes far longer than making a client."""
    return httpx.create_ssl_context()


class _LoopClients:
    """The httpx clients of one event loop, since a connection can't move to another."""

    def __init__(self) -> None:
        self.idle: list[httpx.AsyncClient] = []
        self._room = _MAX_IDLE
        self.closer = self._close_with_the_loop()

    async def give_back(self, client: httpx.AsyncClient) -> None:
        if len(self.idle) < self._room:
            self.idle.append(client)
        else:
            await client.aclose()

    async def close_idle(self) -> None:
        while self.idle:
            await self.idle.pop().aclose()

    async def _close_with_the_loop(self) -> AsyncGenerator[None, None]:
        """A loop has no hook for its end, but `asyncio.run` does close its unfinished generators."""
        try:
            yield
        finally:
            self._room = 0
            await self.close_idle()


class AsyncNetwork:
    def __init__(self) -> None:
        self._by_loop: dict[asyncio.AbstractEventLoop, _LoopClients] = {}

    async def _clients(self) -> _LoopClients:
        loop = asyncio.get_running_loop()
        if loop not in self._by_loop:
            for other in list(self._by_loop):
                if other.is_closed():
                    self._by_loop.pop(other, None)
            self._by_loop[loop] = _LoopClients()
            await anext(self._by_loop[loop].closer)
        return self._by_loop[loop]

    async def send(self, request: httpx.Request) -> Reply:
        clients = await self._clients()
        client = clients.idle.pop() if clients.idle else httpx.AsyncClient(verify=_tls())
        async with contextlib.AsyncExitStack() as cleanup:
            cleanup.push_async_callback(clients.give_back, client)
            response = await client.send(request, stream=True)
            cleanup.push_async_callback(response.aclose)
            chunks = response.aiter_bytes()
            return Reply(response, lambda: anext(chunks, None), cleanup.pop_all().aclose)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close_idle(self) -> None:
        await (await self._clients()).close_idle()


class BlockingNetwork:
    """These coroutines block and never suspend, so they need no event loop. Threads may share it."""

    def __init__(self) -> None:
        # Each client is kept with the id of the process that made it, as a forked child mustn't use it.
        self._idle: deque[tuple[int, httpx.Client]] = deque()
        self._busy: set[tuple[int, httpx.Client]] = set()
        atexit.register(self._close_all)

    def _take(self) -> httpx.Client:
        with contextlib.suppress(IndexError):
            while True:
                owner, client = self._idle.pop()
                if owner == os.getpid():
                    return client
                client.close()  # this closes only the child's copy of the socket
        return httpx.Client(verify=_tls())

    def _give_back(self, owner: int, client: httpx.Client) -> None:
        self._busy.discard((owner, client))
        if len(self._idle) < _MAX_IDLE and not client.is_closed:
            self._idle.append((owner, client))
        else:
            client.close()

    async def send(self, request: httpx.Request) -> Reply:
        client = self._take()
        self._busy.add((os.getpid(), client))
        async with contextlib.AsyncExitStack() as cleanup:
            cleanup.callback(self._give_back, os.getpid(), client)
            response = client.send(request, stream=True)
            cleanup.callback(response.close)
            chunks = response.iter_bytes()

            async def read() -> bytes | None:
                return next(chunks, None)

            return Reply(response, read, cleanup.pop_all().aclose)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def close_idle(self) -> None:
        self._close_idle()

    def _close_idle(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop()[1].close()

    def _close_all(self) -> None:
        self._close_idle()
        for owner, client in list(self._busy):
            if owner == os.getpid():
                client.close()
