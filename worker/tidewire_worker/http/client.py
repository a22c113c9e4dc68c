"""httpx as it comes, for everything but Claude's stream: tools, webhooks and batches."""

from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx

# A timeout that asyncio raises is an OSError.
NETWORK_ERRORS = (httpx.HTTPError, OSError)


def plain_client(transport: httpx.AsyncBaseTransport | None = None) -> httpx.AsyncClient:
    """A client that carries nothing from one call to the next, since the calls are different tenants'.

    It keeps no cookies and follows no redirects. It has no time limit, so the caller sets one.
    """
    return httpx.AsyncClient(
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=())),
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=100),
        timeout=None,
        transport=transport,
    )


async def read_at_most(response: httpx.Response, limit: int) -> bytes:
    """The body, cut off once it is longer than `limit`."""
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += chunk
        if len(body) > limit:
            break
    return bytes(body)
