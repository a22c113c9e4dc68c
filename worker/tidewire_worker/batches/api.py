"""The Message Batches API's routes. Every problem is raised as a Failure."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from datetime import datetime
from urllib.parse import quote

import httpx

from tidewire.protocol.jsonio import Json, parse
from tidewire_core.generation.plan import ApiHeaders
from tidewire_core.generation.recovery import Failure
from tidewire_worker.http.transport import NETWORK_ERRORS, read_at_most
from tidewire_worker.upstreams import failures
from tidewire_worker.upstreams.upstream import Upstream, refusal_in

_ROOT = "/v1/messages/batches"
_CALL_TIMEOUT_S = 300
_REPLY_BYTES = 8 * 1024 * 1024


class BatchApi:
    def __init__(self, upstream: Upstream, api_headers: ApiHeaders) -> None:
        self._upstream = upstream
        self._headers = api_headers

    @contextlib.asynccontextmanager
    async def _open(self, method: str, path: str, body: bytes = b"") -> AsyncIterator[httpx.Response]:
        try:
            async with asyncio.timeout(_CALL_TIMEOUT_S):
                response = await self._upstream.send(0, self._headers, body, path, method)
            async with contextlib.aclosing(response):
                if not response.is_success:
                    raise await refusal_in(response)
                yield response
        except NETWORK_ERRORS as error:
            raise failures.of_network(error) from None
        except ValueError:
            raise Failure(
                "malformed", "upstream_protocol_error", "The Batches API's reply isn't JSON."
            ) from None

    async def _json(self, method: str, path: str, body: bytes = b"") -> Json:
        async with self._open(method, path, body) as response, asyncio.timeout(_CALL_TIMEOUT_S):
            return dict(parse(await read_at_most(response, _REPLY_BYTES)))

    async def create(self, requests: dict[str, bytes]) -> Json:
        members = (b'{"custom_id":"%b","params":%b}' % (id.encode(), body) for id, body in requests.items())
        return await self._json("POST", _ROOT, b'{"requests":[%b]}' % b",".join(members))

    async def retrieve(self, id: str) -> Json:
        return await self._json("GET", f"{_ROOT}/{quote(id, '')}")

    async def cancel(self, id: str) -> None:
        await self._json("POST", f"{_ROOT}/{quote(id, '')}/cancel")

    async def created_since(self, since_s: float) -> AsyncIterator[Json]:
        after = ""
        while True:
            page = await self._json("GET", f"{_ROOT}?limit=100{after}")
            for batch in page["data"]:
                if datetime.fromisoformat(batch["created_at"]).timestamp() < since_s:
                    return
                yield batch
            if not page.get("has_more"):
                return
            after = f"&after_id={quote(page['last_id'], '')}"

    async def results(self, batch: Json) -> AsyncGenerator[list[Json]]:
        """The result lines, as many at a time as have arrived."""
        base, url = self._upstream.bases[0][0], str(batch.get("results_url"))
        # The key goes with this request, so it never follows a URL to another host.
        path = (
            url.removeprefix(base)
            if url.startswith(f"{base}/")
            else f"{_ROOT}/{quote(batch['id'], '')}/results"
        )
        async with self._open("GET", path) as response:
            unfinished: list[bytes] = []
            chunks = response.aiter_raw()
            while chunk := await asyncio.wait_for(anext(chunks, b""), _CALL_TIMEOUT_S):
                *lines, rest = chunk.split(b"\n")
                if lines:
                    lines[0], unfinished = b"".join([*unfinished, lines[0]]), []
                unfinished.append(rest)
                if results := _parse_lines(lines):
                    yield results
            if results := _parse_lines([b"".join(unfinished)]):
                yield results


def _parse_lines(lines: list[bytes]) -> list[Json]:
    """A line that can't be read is skipped, and its member is then retried like one with no result."""
    results = []
    for line in lines:
        with contextlib.suppress(ValueError):
            if isinstance(value := parse(line), dict) and isinstance(value.get("result"), dict):
                results.append(value)
    return results
