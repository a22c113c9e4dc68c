"""A transport for httpx that can hold thousands of streams.

httpx's own looks through its whole pool for each request, and wakes a task for each chunk. This one gives
each response a `Body`, as `response.extensions["body"]`. It keeps no cookies and never sends a request twice.
"""

import urllib.request
from collections.abc import Callable
from functools import lru_cache, partial

import httpx

from tidewire_worker.http.body import Body
from tidewire_worker.http.dialer import Dialer, proxy_headers
from tidewire_worker.http.exchange import exchange
from tidewire_worker.http.messages import Inflater, basic_credentials, encode_head
from tidewire_worker.http.pool import Pool
from tidewire_worker.http.proxies import Origin, proxy_for

_FRAMING = (b"content-length", b"transfer-encoding")


class Transport(httpx.AsyncBaseTransport):
    """Of a request's time limits it keeps only `connect`. The caller watches the rest, at less cost.

    `may_dial` is asked about each address after name resolution, just before that address is dialled.
    """

    def __init__(
        self,
        *,
        use_proxies: bool = True,
        may_dial: Callable[[str], bool] | None = None,
        max_idle: int = 10_000,
    ) -> None:
        variables = urllib.request.getproxies() if use_proxies else {}
        self._proxy_for = lru_cache(partial(proxy_for, variables=variables))
        self._dialer = Dialer(may_dial)
        self._pool = Pool(max_idle)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        origin = Origin.of(request.url)
        proxy = self._proxy_for(origin)
        content = await request.aread()
        head = _head_of(request, len(content), proxy if origin.scheme == "http" else None)
        timeout_s = request.extensions.get("timeout", {}).get("connect")
        connection = self._pool.take(origin) or await self._dialer.open(origin, proxy, timeout_s)
        try:
            parsed = await exchange(connection, head, content)
        except BaseException:
            connection.close()
            raise
        if request.method == "HEAD":  # httptools would wait for the body that the headers describe.
            parsed.complete, parsed.reusable = True, False

        headers = httpx.Headers(parsed.headers, encoding="latin-1")
        if inflater := Inflater.for_headers(headers):
            del headers["content-encoding"]
            headers.pop("content-length", None)
        body = Body(connection, parsed, inflater, partial(self._pool.keep, origin))
        response = httpx.Response(parsed.status, headers=headers, stream=body, extensions={"body": body})
        response.headers.encoding = "latin-1"  # Otherwise httpx decodes every header to find out.
        return response

    async def aclose(self) -> None:
        self._pool.close()
        self._dialer.close()


def _head_of(request: httpx.Request, length: int, forwarder: httpx.URL | None) -> bytes:
    """A `forwarder` is a proxy that takes the request itself, as it does when there is no TLS to tunnel."""
    url = request.url
    target = url.raw_path
    headers = [header for header in request.headers.raw if header[0].lower() not in _FRAMING]
    if length or request.method not in ("GET", "HEAD"):
        headers.append((b"content-length", b"%d" % length))
    if url.userinfo and "authorization" not in request.headers:
        headers.append((b"authorization", basic_credentials(url)))
    if forwarder:
        target = b"http://" + url.netloc + target
        headers += proxy_headers(forwarder)
    return encode_head(request.method, target, headers)
