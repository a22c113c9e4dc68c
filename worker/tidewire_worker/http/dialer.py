"""Open a connection that is ready for a request: resolve, connect, tunnel through a proxy and start TLS."""

import asyncio
import copy
import socket
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial

import httpx
from aiohappyeyeballs import AddrInfoType, start_connection

from tidewire_worker.http.connection import Connection
from tidewire_worker.http.exchange import describe, exchange
from tidewire_worker.http.messages import Header, basic_credentials, encode_head
from tidewire_worker.http.proxies import Origin
from tidewire_worker.http.tls import Sessions, Tls, make_context

_ADDRESSES_FRESH_S = 10
_NEXT_ADDRESS_AFTER_S = 0.25
_STARTS_PER_TURN = 4
_RESOLVER_THREADS = 128
_SERVERS_REMEMBERED = 1024


class AddressRefused(httpx.ConnectError):
    """None of the host's addresses may be dialled."""


class _Server:
    """What is worth remembering about a server between connections."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.sessions = Sessions()
        self.lookup: asyncio.Future[Sequence[AddrInfoType]] | None = None
        self.lookup_expires = 0.0


def proxy_headers(proxy: httpx.URL) -> list[Header]:
    return [(b"proxy-authorization", basic_credentials(proxy))] if proxy.userinfo else []


class Dialer:
    def __init__(self, may_dial: Callable[[str], bool] | None) -> None:
        self._may_dial = may_dial
        self._context = make_context()
        self._server = lru_cache(_SERVERS_REMEMBERED)(_Server)
        self._turnstile = asyncio.Semaphore(_STARTS_PER_TURN)
        # The event loop's own resolver has so few threads that one slow name would hold up every other.
        self._resolver = ThreadPoolExecutor(_RESOLVER_THREADS, "resolver")

    async def open(self, origin: Origin, proxy: httpx.URL | None, timeout_s: float | None) -> Connection:
        # A few for each turn of the event loop, so that a burst of TLS handshakes can't stall the streams.
        async with self._turnstile:
            await asyncio.sleep(0)
        try:
            async with asyncio.timeout(timeout_s):
                return await self._open(origin, proxy)
        except TimeoutError:
            raise httpx.ConnectTimeout("Connecting took too long.") from None
        except OSError as error:
            through = " through the proxy" if proxy else ""
            raise httpx.ConnectError(f"Couldn't connect{through}: {describe(error)}.") from error
        except UnicodeError:
            raise httpx.ConnectError("Couldn't connect: the host's name isn't valid.") from None

    async def _open(self, origin: Origin, proxy: httpx.URL | None) -> Connection:
        first = self._server(Origin.of(proxy) if proxy else origin)
        connection = Connection(await self._connect(first))
        try:
            if first.origin.scheme == "https":
                await connection.start_tls(Tls(self._context, first.origin.host, first.sessions))
            if proxy and origin.scheme == "https":
                await _tunnel(connection, origin, proxy)
                await connection.start_tls(Tls(self._context, origin.host, self._server(origin).sessions))
        except BaseException:
            connection.close()
            raise
        return connection

    async def _connect(self, server: _Server) -> socket.socket:
        addresses = await self._resolve(server)
        if self._may_dial:
            addresses = [address for address in addresses if self._may_dial(str(address[4][0]))]
            if not addresses:
                raise AddressRefused("None of the host's addresses may be dialled.")
        connected = await start_connection(addresses, happy_eyeballs_delay=_NEXT_ADDRESS_AFTER_S)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        return connected

    async def _resolve(self, server: _Server) -> Sequence[AddrInfoType]:
        """A burst of connections shares one look-up. One that failed isn't remembered."""
        lookup = server.lookup
        if lookup is None or (
            lookup.done() and (lookup.exception() or server.lookup_expires < time.monotonic())
        ):
            ask = partial(socket.getaddrinfo, server.origin.host, server.origin.port, type=socket.SOCK_STREAM)
            lookup = server.lookup = asyncio.get_running_loop().run_in_executor(self._resolver, ask)
            server.lookup_expires = time.monotonic() + _ADDRESSES_FRESH_S
        if not lookup.done():
            await asyncio.wait((lookup,))  # Unlike a plain await, giving this up leaves the look-up running.
        if error := lookup.exception():
            raise copy.copy(error)  # The shared one would gather every caller's frames in its traceback.
        return lookup.result()

    def close(self) -> None:
        self._resolver.shutdown(wait=False, cancel_futures=True)


async def _tunnel(connection: Connection, origin: Origin, proxy: httpx.URL) -> None:
    authority = origin.authority.encode()
    head = encode_head("CONNECT", authority, [(b"host", authority), *proxy_headers(proxy)])
    reply = await exchange(connection, head)
    reply.close()
    if not httpx.codes.is_success(reply.status):
        raise httpx.ProxyError(f"The proxy refused the connection with HTTP {reply.status}.")
