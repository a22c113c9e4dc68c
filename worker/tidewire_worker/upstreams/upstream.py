"""The Messages API, and the optional second one."""

import asyncio
from functools import lru_cache
from typing import NamedTuple

import httpx

from tidewire.errors import SetupError
from tidewire_core.generation import plan as plans
from tidewire_core.generation.plan import ApiHeaders, Plan
from tidewire_core.generation.recovery import Failure
from tidewire_core.service.settings import ANTHROPIC_URL, Settings
from tidewire_worker.http.transport import StreamingClient, read_at_most
from tidewire_worker.upstreams import failures

_NAMES = ("primary", "fallback")
_STARTS_PER_TURN = 4
_ERROR_BYTES = 64 * 1024


class Route(NamedTuple):
    upstream: int
    model: str

    @property
    def upstream_name(self) -> str:
        return _NAMES[self.upstream]

    @property
    def key(self) -> plans.Route:
        """Its name in the fleet's cool-down."""
        return plans.Route(self.upstream_name, self.model)


def check_settings(settings: Settings) -> None:
    if settings.upstream_url == ANTHROPIC_URL and not settings.upstream_key:
        raise SetupError(
            "ANTHROPIC_API_KEY must be set, or TIDEWIRE_UPSTREAM_URL pointed at `tidewire simulate`"
        )


@lru_cache(maxsize=64)
def _headers(host: bytes, key: str, api_headers: ApiHeaders) -> list[tuple[bytes, bytes]]:
    headers = {
        "host": host.decode(),
        "anthropic-version": api_headers.version,
        "anthropic-beta": api_headers.beta,
        "anthropic-user-profile-id": api_headers.user_profile_id,
        "x-api-key": key,
        "content-type": "application/json",
        "accept-encoding": "identity",
        "user-agent": "tidewire",
    }
    return [(name.encode(), value.encode()) for name, value in headers.items() if value]


class Upstream:
    def __init__(self, settings: Settings) -> None:
        self.bases = [(settings.upstream_url, settings.upstream_key)]
        if settings.fallback_upstream_url:
            self.bases.append((settings.fallback_upstream_url, settings.fallback_upstream_key))
        self.routing = {"*": _NAMES[: len(self.bases)]}
        self._messages_urls = [httpx.URL(f"{base}/v1/messages") for base, _ in self.bases]
        # Silence and total time are watched by the caller, at less cost than a timer for each read.
        self._timeouts = {"timeout": {"connect": settings.connect_timeout_s}}
        self._client = StreamingClient(limits=httpx.Limits(max_connections=None, keepalive_expiry=30))
        self._turnstile = asyncio.Semaphore(_STARTS_PER_TURN)

    def routes(self, plan: Plan) -> list[Route]:
        return [Route(upstream, model) for upstream in range(len(self.bases)) for model in plan.models]

    async def send(
        self,
        upstream: int,
        api_headers: ApiHeaders,
        body: bytes,
        path: str | None = None,
        method: str = "POST",
    ) -> httpx.Response:
        """Returns once the response's headers are in. The caller closes it."""
        # A few for each turn of the event loop, so that a burst of TLS handshakes can't stall the rest.
        async with self._turnstile:
            await asyncio.sleep(0)
        url = httpx.URL(self.bases[upstream][0] + path) if path else self._messages_urls[upstream]
        headers = [
            *_headers(url.netloc, self.bases[upstream][1], api_headers),
            (b"content-length", b"%d" % len(body)),
        ]
        # Given a stream, httpx takes the headers as they are.
        request = httpx.Request(
            method, url, headers=headers, stream=httpx.ByteStream(body), extensions=self._timeouts
        )
        request.read()
        response = await self._client.send(request, stream=True)
        # httpx's wrapper of the stream makes a cycle, which would keep the prompt until a full collection.
        response.stream = response.extensions["stream"]
        return response

    async def close(self) -> None:
        await self._client.aclose()


async def refusal_in(response: httpx.Response) -> Failure:
    return failures.of_response(
        response.status_code, response.headers, await read_at_most(response, _ERROR_BYTES)
    )
