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
from tidewire_worker.http.client import NETWORK_ERRORS, read_at_most
from tidewire_worker.upstreams import failures
from tidewire_worker.upstreams.router import Router, Upstream

_ROOT = "/v1/messages/batches"
_CALL_TIMEOUT_S = 300
_REPLY_BYTES = 8 * 1024 * 1024


class BatchApi:
    def __init__(self, router: Router, name: str, headers: ApiHeaders) -> None:
        self._router = router
        self._name = name
        self._headers = headers

    @property
    def _upstream(self) -> Upstream:
        """While a new file is rolled out another worker may still have it, so this is worth trying again."""
        if self._name not in self._router.upstreams:
            message = f"This batch's upstream, {self._name}, is no longer in TIDEWIRE_UPSTREAMS."
            raise Failure("unfit", "api_error", message)
        return self._router.upstreams[self._name]

    @contextlib.asynccontextmanager
    async def _open(self, method: str, path: str, body: bytes = b"") -> AsyncIterator[httpx.Response]:
        call = self._upstream.call(self._upstream.dialect.plain(method, path, self._headers, body))
        try:
            async with asyncio.timeout(_CALL_TIMEOUT_S):
                response = await call.send()
            async with contextlib.aclosing(response):
                if not response.is_success:
                    raise await asyncio.wait_for(call.failure_in(response), _CALL_TIMEOUT_S)
                yield response
        except NETWORK_ERRORS as error:
            raise failures.of_network(error) from None
        except ValueError:
            raise Failure(
                "malformed", "upstream_protocol_error", "The Batches API's reply isn't JSON."
            ) from None

    async def _json(self, method: str, path: str, needs: set[str], body: bytes = b"") -> Json:
        async with self._open(method, path, body) as response, asyncio.timeout(_CALL_TIMEOUT_S):
            reply = parse(await read_at_most(response, _REPLY_BYTES))
        if not isinstance(reply, dict) or not reply.keys() >= needs:
            problem = failures.of_error(self._upstream.credentials.hide_in(reply)).message
            raise Failure("malformed", "upstream_protocol_error", f"The Batches API answered: {problem}")
        return reply

    async def create(self, requests: dict[str, bytes]) -> Json:
        members = (b'{"custom_id":"%b","params":%b}' % (id.encode(), body) for id, body in requests.items())
        return await self._json("POST", _ROOT, {"id"}, b'{"requests":[%b]}' % b",".join(members))

    async def retrieve(self, id: str) -> Json:
        return await self._json("GET", f"{_ROOT}/{quote(id, '')}", {"id", "processing_status"})

    async def cancel(self, id: str) -> None:
        await self._json("POST", f"{_ROOT}/{quote(id, '')}/cancel", set())

    async def delete(self, id: str) -> None:
        async with self._open("DELETE", f"{_ROOT}/{quote(id, '')}"):
            pass

    async def created_since(self, since_s: float) -> AsyncIterator[Json]:
        after = ""
        while True:
            page = await self._json("GET", f"{_ROOT}?limit=100{after}", {"data"})
            for batch in page["data"]:
                if datetime.fromisoformat(batch["created_at"]).timestamp() < since_s:
                    return
                yield batch
            if not page.get("has_more"):
                return
            after = f"&after_id={quote(page['last_id'], '')}"

    async def results(self, batch: Json) -> AsyncGenerator[list[Json]]:
        """The result lines, as many at a time as have arrived."""
        base, url = self._upstream.dialect.base_url, str(batch.get("results_url"))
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
