"""POST /v1/messages, and its like in each dialect."""

import asyncio
import hashlib
import re
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from aiohttp import web

from tidewire.errors import TidewireError, type_of_status
from tidewire.protocol.fold import Fold
from tidewire.protocol.jsonio import Json, dumps, parse
from tidewire.protocol.sse import SseParser
from tidewire_cli.simulator import answers, checks, streams
from tidewire_cli.simulator.billing import PromptCache, prompt_tokens
from tidewire_cli.simulator.chat import ChatCompletions
from tidewire_cli.simulator.dialects import Dialect, Vertex, bedrock_or_foundry
from tidewire_cli.simulator.holds import Holds
from tidewire_cli.simulator.log import RequestLog
from tidewire_cli.simulator.replies import read_object, reply
from tidewire_cli.simulator.script import Fault, Script
from tidewire_cli.simulator.threads import Threads
from tidewire_core.service.clock import rfc3339


@dataclass(frozen=True)
class Config:
    rate: float = 40
    delta_chars: int | None = None
    rate_limit: float = 0
    replay: Path | None = None
    batch_seconds: float = 1


class Exchange(NamedTuple):
    """A request that passed the checks. `body` includes what its thread held, and `entry` is in the log."""

    body: Json
    raw: bytes
    script: Script
    fault: Fault | None
    entry: Json


def error_of(fault: Fault) -> Json:
    kind = type_of_status(fault.status)
    return fault.error or {"type": kind, "message": f"Simulated {kind}."}


def _refusal(dialect: Dialect, status: int, error: Json, headers: dict[str, str]) -> web.Response:
    body, status, own_headers = dialect.error(status, error)
    return reply(body, status, own_headers | headers)


def _dialect_of(request: web.Request, body: Json) -> Dialect:
    if request.path.startswith("/anthropic/"):
        return bedrock_or_foundry(body)
    if request.path.startswith("/v1/projects/"):
        return Vertex()
    return ChatCompletions() if request.path == "/v1/chat/completions" else Dialect()


class Messages:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.log = RequestLog()
        self.holds = Holds()
        self._seen: Counter[str] = Counter()
        self._seen_in_turn: Counter[tuple[str, int]] = Counter()
        self._cache = PromptCache()
        self._threads = Threads()
        self._replayed_signatures: set[str] = set()
        self._allowance, self._allowance_at = config.rate_limit, time.monotonic()

    def admit(self, body: Json, raw: bytes, request: web.Request, *, gateway: bool = False) -> Exchange:
        """Check and log a request, and find the fault that is due for it."""
        script = Script.check(body.get("simulate", {}), "simulate.")
        script.delta_chars = script.delta_chars or self.config.delta_chars
        key = script.key or hashlib.sha256(dumps(body.get("simulate"))).hexdigest()
        entry = self.log.add(request, raw, script, number=self._seen[key], model=body.get("model"))
        try:
            body = self._threads.expand(body)
            checks.check(body, self._replayed_signatures, gateway=gateway or script.is_gateway)
        except TidewireError as error:
            entry["status"], entry["error"] = error.status, error.message
            raise
        entry["turn"] = answers.turn_of(body["messages"])
        fault = self._over_the_limit() or self._scripted_fault(script, key, body["model"], entry["turn"])
        entry["status"] = fault.status if fault and fault.kind == "status" else 200
        return Exchange(body, raw, script, fault, entry)

    def _scripted_fault(self, script: Script, key: str, model: str, turn: int) -> Fault | None:
        due = script.faults[self._seen[key] :][:1]
        self._seen[key] += 1
        if turn < len(script.turn_faults):
            due += script.turn_faults[turn][self._seen_in_turn[key, turn] :][:1]
            self._seen_in_turn[key, turn] += 1
        return Fault() if model in script.overloaded_models else next(filter(None, due), None)

    def _over_the_limit(self) -> Fault | None:
        if not (limit := self.config.rate_limit):
            return None
        now = time.monotonic()
        self._allowance = min(self._allowance + (now - self._allowance_at) * limit, max(limit, 1))
        self._allowance_at = now
        if self._allowance < 1:
            return Fault(status=429, headers={"retry-after": "1"})
        self._allowance -= 1
        return None

    def _limit_headers(self) -> dict[str, str]:
        """As on the API, the limit is for a minute, and `reset` is when the allowance is whole again."""
        if not (limit := self.config.rate_limit):
            return {}
        whole_at = time.time() + (max(limit, 1) - self._allowance) / limit
        return {
            "anthropic-ratelimit-requests-limit": str(round(limit * 60)),
            "anthropic-ratelimit-requests-remaining": str(int(self._allowance)),
            "anthropic-ratelimit-requests-reset": str(rfc3339(whole_at)),
        }

    def compose(self, exchange: Exchange) -> Json:
        message = answers.compose(
            exchange.body, exchange.script, self._cache.bill(exchange.body, exchange.raw)
        )
        exchange.entry["usage"] = message["usage"]
        return message

    async def create(self, request: web.Request) -> web.StreamResponse:
        body, raw = await read_object(request), await request.read()
        dialect = _dialect_of(request, body)
        try:
            exchange = self.admit(dialect.read(body, request), raw, request, gateway=dialect.is_gateway)
        except TidewireError as error:
            return _refusal(dialect, error.status, error.detail, {})
        try:
            if exchange.script.delay:
                await asyncio.sleep(exchange.script.delay)
            return await self._answer(request, exchange, dialect)
        finally:
            exchange.entry["closed"] = time.time()

    async def count_tokens(self, request: web.Request) -> web.Response:
        body, raw = await read_object(request), await request.read()
        dialect = _dialect_of(request, body)
        try:
            exchange = self.admit({**dialect.read(body, request), "max_tokens": 1}, raw, request)
        except TidewireError as error:
            return _refusal(dialect, error.status, error.detail, {})
        if fault := exchange.fault:
            return _refusal(dialect, fault.status, error_of(fault), fault.headers)
        return reply({"input_tokens": prompt_tokens(raw)})

    async def _answer(self, request: web.Request, exchange: Exchange, dialect: Dialect) -> web.StreamResponse:
        body, _, script, fault, entry = exchange
        headers = {
            dialect.request_id_header: entry["request_id"],
            "x-simulated": "true",
            **self._limit_headers(),
        }
        if fault and fault.kind == "status":
            if fault.body is not None:
                return web.Response(body=fault.body.encode(), status=fault.status, headers=fault.headers)
            return _refusal(dialect, fault.status, error_of(fault), headers | fault.headers)
        headers |= script.headers
        recording = self._recording(script, body, entry["number"])
        message = {} if recording else self.compose(exchange)
        with self._threads.turn(body, message, entry):
            if body.get("stream") and not script.whole:
                events = (
                    streams.recorded_events(recording) if recording else streams.events_of(message, script)
                )
                rate = self.config.rate if script.rate is None else script.rate
                sender = streams.Sender(request, script, rate, entry, self.holds, headers)
                return await sender.send(events, fault, None if recording else dialect.renderer(body))
            await self.holds.think(script)
            whole = Fold(map(parse, SseParser().feed(recording))).messages[0] if recording else message
            response = reply(dialect.whole(whole), headers=headers)
            if script.gzip:
                response.enable_compression(web.ContentCoding.gzip)
            entry["finished"] = True
            return response

    def _recording(self, script: Script, body: Json, number: int) -> bytes | None:
        """A recording answers a fresh request. What follows from it, such as a continuation, is composed."""
        source = self.config.replay
        if isinstance(script.sse, list):
            if number >= len(script.sse) or (listed := script.sse[number]) is None:
                return None
            recording = listed.encode()
        elif len(body["messages"]) > 1 and (script.sse or script.replay):
            return None
        elif script.sse is not None:
            recording = script.sse.encode()
        elif script.replay:
            if not source or script.replay not in (path.name for path in source.glob("*")):
                raise TidewireError(
                    "not_found_error", "simulate.replay: no such file in the folder given to --replay"
                )
            recording = (source / script.replay).read_bytes()
        elif source and source.is_file():
            recording = source.read_bytes()
        else:
            return None
        self._replayed_signatures.update(
            found.decode() for found in re.findall(rb'"signature": ?"([^"]+)"', recording)
        )
        return recording

    async def list_requests(self, request: web.Request) -> web.Response:
        return reply(self.log.entries(request.query.get("key")))

    async def release(self, request: web.Request) -> web.Response:
        return reply({"releases": await self.holds.release(request.query.get("key"))})
