"""httpx as it comes, for everything but Claude's stream: tools, webhooks and batches."""

from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx

from tidewire_worker.http.messages import Inflater

# A timeout that asyncio raises is an OSError.
NETWORK_ERRORS = (httpx.HTTPError, OSError)
# Less than common servers allow, so that a request doesn't meet a connection that is being closed.
_IDLE_S = 1


def plain_client(transport: httpx.AsyncBaseTransport | None = None) -> httpx.AsyncClient:
    """A client that carries nothing from one call to the next, since the calls are different tenants'.

    It keeps no cookies and follows no redirects. It has no time limit, so the caller sets one.
    """
    return httpx.AsyncClient(
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=())),
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=100, keepalive_expiry=_IDLE_S),
        timeout=None,
        transport=transport,
    )


async def read_at_most(response: httpx.Response, limit: int) -> bytes:
    """The body, cut off once it is longer than `limit`. httpx would decompress it with no limit on memory."""
    inflater = Inflater.for_headers(response.headers)
    body = bytearray()
    async for chunk in response.aiter_raw():
        for piece in inflater.inflate(chunk) if inflater else (chunk,):
            body += piece
            if len(body) > limit:
                return bytes(body)
    return bytes(body)
