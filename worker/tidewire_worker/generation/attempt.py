"""One upstream request, from connecting to its last byte."""

import asyncio
import time

import httpx

from tidewire.protocol.jsonio import Json
from tidewire_core.generation.recovery import Failure
from tidewire_core.service.process import Tasks
from tidewire_core.service.settings import Settings
from tidewire_worker import metrics
from tidewire_worker.frames.outbox import Outbox
from tidewire_worker.generation.continuation import Continuation
from tidewire_worker.generation.reader import Reader
from tidewire_worker.http.body import Body
from tidewire_worker.http.transport import NETWORK_ERRORS
from tidewire_worker.upstreams import failures
from tidewire_worker.upstreams.upstream import Route, Upstream, refusal_in

_LINGER_S = 1


class Attempt:
    def __init__(
        self, settings: Settings, upstream: Upstream, tasks: Tasks, box: Outbox, route: Route
    ) -> None:
        self._settings = settings
        self._upstream = upstream
        self._tasks = tasks
        self._box = box
        self._route = route
        self._loop = asyncio.get_running_loop()
        self._started = time.monotonic()
        self._reader: Reader | None = None
        self._watchdog: asyncio.TimerHandle | None = None
        self._silent = False

    async def run(self, request: bytes, room: int, continuation: Continuation | None) -> int:
        """Stream a whole message into the state, or raise a Failure. Returns the room left for output."""
        entry = self._box.state.begin_attempt(self._route.model, self._route.upstream_name)
        if self._box.claim.record.plan.mcp:  # after a crash, it must be known that this was sent
            await self._box.save(durable=True)
        else:
            self._box.save_soon()
        try:
            async with asyncio.timeout(self._settings.attempt_timeout_s) as limit:
                self._watch(limit)
                response = await self._upstream.send(
                    self._route.upstream, self._box.claim.record.plan.headers, request
                )
                del request
                return await self._read(response, entry, room, continuation)
        except NETWORK_ERRORS as error:
            if not limit.expired():
                raise failures.of_network(error) from None
            if self._silent:
                message = f"Upstream sent nothing for {self._settings.silence_timeout_s:g} seconds."
            else:
                message = f"The request ran past its limit of {self._settings.attempt_timeout_s:g} seconds."
            raise Failure("broken", "timeout_error", message) from None
        finally:
            self._box.body = self._reader = None
            if self._watchdog:
                self._watchdog.cancel()

    async def _read(
        self, response: httpx.Response, entry: Json, room: int, continuation: Continuation | None
    ) -> int:
        body: Body = response.extensions["body"]
        entry["status"], entry["request_id"] = response.status_code, response.headers.get("request-id")
        reader = self._reader = Reader(self._box, entry, body, room, continuation, self._note_first_delta)
        stopped = False
        try:
            if response.status_code != 200:
                raise await refusal_in(response)
            if stopped := await body.pump(reader.feed):
                return reader.room
            raise Failure(
                "broken", "upstream_connection_error", "Upstream's stream ended before message_stop."
            )
        finally:
            if stopped and body.ended and not body.ended.done():
                self._tasks.spawn(_recycle(response, body.ended))
            else:
                await response.aclose()

    def _watch(self, limit: asyncio.Timeout) -> None:
        heard = self._reader.heard if self._reader else self._started
        left = heard + self._settings.silence_timeout_s - time.monotonic()
        if left > 0:
            self._watchdog = self._loop.call_later(max(left, 0.01), self._watch, limit)
        elif not limit.expired():
            self._silent = True
            limit.reschedule(0)

    def _note_first_delta(self) -> None:
        if len(self._box.state.attempts) == 1:
            record = self._box.claim.record
            metrics.FIRST_TOKEN.labels(record.plan.priority).observe(time.time() - record.order / 1e6)


async def _recycle(response: httpx.Response, ended: asyncio.Task[None]) -> None:
    """A connection can be used again only once its response has been read to the very end."""
    try:
        await asyncio.wait((ended,), timeout=_LINGER_S)
    finally:
        await response.aclose()
