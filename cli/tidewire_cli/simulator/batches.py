"""The Message Batches API."""

import asyncio
import math
import random
import re
import secrets
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from aiohttp import web
from pydantic import Field

from tidewire.errors import InvalidRequest, TidewireError
from tidewire.protocol.jsonio import Json, dumps
from tidewire_cli.simulator.holds import Holds
from tidewire_cli.simulator.messages import Messages, error_of
from tidewire_cli.simulator.replies import page_of, read_object, reply
from tidewire_cli.simulator.script import Script
from tidewire_core.generation.options import DAY, Strict
from tidewire_core.service.clock import rfc3339

MAX_REQUESTS = 100_000
MAX_BYTES = 256 * 1024 * 1024
_CUSTOM_ID = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_RESULTS = ("succeeded", "errored", "canceled", "expired")


class BatchFaults(Strict):
    """One is used up by each call. A hang lasts until the client leaves."""

    create: list[Literal["hang_before", "hang_after", "overloaded"]] = Field(default=[])
    results: list[Literal["hang_before", "hang_halfway"]] = Field(default=[])


@dataclass
class Batch:
    id: str
    ends: float
    holds: Holds
    results: dict[str, Json] = field(default_factory=dict)
    held: list[Script] = field(default_factory=list)
    answered: set[str] = field(default_factory=set)  # the members that a cancel comes too late for
    created: float = field(default_factory=time.time)
    cancelled: float | None = None

    @property
    def ended(self) -> bool:
        return time.time() >= self.ends and all(self.holds.is_open(script, math.inf) for script in self.held)

    def describe(self, request: web.Request) -> Json:
        ended = self.ended
        counts = Counter(result["type"] if ended else "processing" for result in self.results.values())
        return {
            "id": self.id,
            "type": "message_batch",
            "processing_status": "ended" if ended else "canceling" if self.cancelled else "in_progress",
            "request_counts": {name: counts[name] for name in ("processing", *_RESULTS)},
            "created_at": rfc3339(self.created),
            "expires_at": rfc3339(self.created + DAY),
            "ended_at": rfc3339(self.ends) if ended else None,
            "cancel_initiated_at": self.cancelled and rfc3339(self.cancelled),
            "archived_at": None,
            "results_url": f"{request.url.origin()}/v1/messages/batches/{self.id}/results" if ended else None,
        }


class Batches:
    def __init__(self, messages: Messages) -> None:
        self._messages = messages
        self._batches: dict[str, Batch] = {}
        self._faults = BatchFaults()
        self._hanging = 0

    async def faults(self, request: web.Request) -> web.Response:
        if request.method == "PUT":
            self._faults = BatchFaults.check(await read_object(request))
        return reply({**dict(self._faults), "hanging": self._hanging})

    async def _hang(self) -> None:
        self._hanging += 1
        try:
            await asyncio.Event().wait()
        finally:
            self._hanging -= 1

    async def create(self, request: web.Request) -> web.Response:
        members = (await read_object(request)).get("requests")
        _check_members(members)
        fault = self._faults.create.pop(0) if self._faults.create else None
        if fault == "overloaded":
            raise TidewireError("overloaded_error", "Overloaded")
        if fault == "hang_before":
            await self._hang()
        ends = time.time() + self._messages.config.batch_seconds
        batch = Batch(f"msgbatch_sim{secrets.token_hex(10)}", ends, self._messages.holds)
        for member in members or ():
            batch.results[member["custom_id"]] = self._result(batch, member, request)
        self._batches[batch.id] = batch
        if fault == "hang_after":
            await self._hang()
        return reply(batch.describe(request))

    def _result(self, batch: Batch, member: Json, request: web.Request) -> Json:
        try:
            exchange = self._messages.admit(member["params"], dumps(member["params"]), request)
        except TidewireError as error:
            return {"type": "errored", "error": error.body}
        script, fault = exchange.script, exchange.fault
        exchange.entry["batch"] = batch.id
        if script.survives_cancel:
            batch.answered.add(member["custom_id"])
        if script.holds:
            batch.held.append(script)
        if fault:
            return (
                {"type": "expired"}
                if fault.kind == "stall"
                else {"type": "errored", "error": {"type": "error", "error": error_of(fault)}}
            )
        message = self._messages.compose(exchange)
        message["usage"]["service_tier"] = "batch"
        return {"type": "succeeded", "message": message}

    def _find(self, request: web.Request) -> Batch:
        if (batch := self._batches.get(request.match_info["id"])) is None:
            raise TidewireError("not_found_error", "No such message batch.")
        return batch

    async def retrieve(self, request: web.Request) -> web.Response:
        return reply(self._find(request).describe(request))

    async def list(self, request: web.Request) -> web.Response:
        newest_first = [*reversed(self._batches)]
        return reply(page_of(newest_first, request, lambda id: self._batches[id].describe(request)))

    async def cancel(self, request: web.Request) -> web.Response:
        batch = self._find(request)
        if not batch.ended and not batch.cancelled:
            batch.cancelled, batch.ends, batch.held = time.time(), time.time() + 0.1, []
            batch.results |= {id: {"type": "canceled"} for id in batch.results.keys() - batch.answered}
        return reply(batch.describe(request))

    async def delete(self, request: web.Request) -> web.Response:
        batch = self._ended(request)
        del self._batches[batch.id]
        return reply({"id": batch.id, "type": "message_batch_deleted"})

    def _ended(self, request: web.Request) -> Batch:
        if not (batch := self._find(request)).ended:
            raise InvalidRequest("The batch is still processing.")
        return batch

    async def results(self, request: web.Request) -> web.StreamResponse:
        results = list(self._ended(request).results.items())
        random.shuffle(results)  # the API promises no order
        fault = self._faults.results.pop(0) if self._faults.results else None
        hang_at = {"hang_before": 0, "hang_halfway": len(results) // 2, None: None}[fault]
        response = web.StreamResponse(headers={"content-type": "application/x-jsonl"})
        await response.prepare(request)
        for number, (id, result) in enumerate(results):
            if number == hang_at:
                await self._hang()
            await response.write(dumps({"custom_id": id, "result": result}) + b"\n")
        return response


def _check_members(members: object) -> None:
    if not isinstance(members, list) or not 1 <= len(members) <= MAX_REQUESTS:
        raise InvalidRequest(f"requests: must hold from 1 to {MAX_REQUESTS} items")
    seen = set()
    for number, member in enumerate(members):
        if not isinstance(member, dict) or not isinstance(member.get("params"), dict):
            raise InvalidRequest(f"requests.{number}.params: Field required")
        id = member.get("custom_id")
        if not isinstance(id, str) or not _CUSTOM_ID.fullmatch(id) or id in seen:
            raise InvalidRequest(
                f"requests.{number}.custom_id: must be unique and match {_CUSTOM_ID.pattern}"
            )
        if member["params"].get("stream") or not member["params"].get("messages"):
            raise InvalidRequest(f"requests.{number}.params: needs messages, and can't stream")
        seen.add(id)
