"""POST /v1/messages, and the log of the requests that it has had."""

import asyncio
import hashlib
import re
import secrets
import time
from collections import Counter, deque
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from tidewire.errors import InvalidRequest, TidewireError, type_of_status
from tidewire.protocol.fold import Fold
from tidewire.protocol.jsonio import Json, dumps, parse
from tidewire.protocol.sse import SseParser
from tidewire_cli.simulator import answers, checks, streams
from tidewire_cli.simulator.holds import Holds
from tidewire_cli.simulator.script import Fault, Script

_LOG_ENTRIES = 200_000
_LOGGED_BODY_BYTES = 64 * 1024


@dataclass(frozen=True)
class Config:
    rate: float = 40
    delta_chars: int | None = None
    rate_limit: float = 0
    replay: Path | None = None
    batch_seconds: float = 1


def reply(value: object, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(body=dumps(value), status=status, headers=headers, content_type="application/json")


async def read_object(request: web.Request) -> Json:
    try:
        return dict(parse(await request.read()))
    except (ValueError, TypeError):
        raise InvalidRequest("The request body is not a JSON object.") from None


def error_of(fault: Fault) -> Json:
    kind = type_of_status(fault.status)
    return {"type": "error", "error": fault.error or {"type": kind, "message": f"Simulated {kind}."}}


class Messages:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.log: deque[Json] = deque(maxlen=_LOG_ENTRIES)
        self.holds = Holds()
        self._seen: Counter[str] = Counter()
        self._replayed_signatures: set[str] = set()
        self._allowance, self._allowance_at = config.rate_limit, time.monotonic()

    def admit(self, body: Json, raw: bytes, headers: dict[str, str]) -> tuple[Script, Fault | None, Json]:
        """Check and log a request, and find the fault that is due for it."""
        script = Script.check(body.get("simulate", {}), "simulate.")
        script.delta_chars = script.delta_chars or self.config.delta_chars
        key = script.key or hashlib.sha256(dumps(body.get("simulate"))).hexdigest()
        entry: Json = {
            "key": script.key,
            "number": self._seen[key],
            "request_id": f"req_sim{secrets.token_hex(10)}",
            "model": body.get("model"),
            "headers": {name: value for name, value in headers.items() if name.startswith("anthropic-")},
            "body": raw.decode(errors="replace") if len(raw) <= _LOGGED_BODY_BYTES else None,
            "started": time.time(),
            "closed": None,
            "finished": False,
            "status": 400,
        }
        self.log.append(entry)
        checks.check(body, self._replayed_signatures)
        fault = self._over_the_limit()
        if fault is None:
            self._seen[key] += 1
            if body["model"] in script.overloaded_models:
                fault = Fault()
            elif entry["number"] < len(script.faults):
                fault = script.faults[entry["number"]]
        entry["status"] = fault.status if fault and fault.kind == "status" else 200
        return script, fault, entry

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

    async def create(self, request: web.Request) -> web.StreamResponse:
        body, raw = await read_object(request), await request.read()
        script, fault, entry = self.admit(
            body, raw, {name.lower(): value for name, value in request.headers.items()}
        )
        if tls := request.get_extra_info("ssl_object"):
            entry["tls_resumed"] = tls.session_reused
        try:
            if script.delay:
                await asyncio.sleep(script.delay)
            named = {"request-id": entry["request_id"], "x-simulated": "true"}
            if fault and fault.kind == "status":
                if fault.body is not None:
                    return web.Response(text=fault.body, status=fault.status, headers=fault.headers)
                return reply(error_of(fault), fault.status, named | fault.headers)
            recording = self._recording(script, body)
            message = {} if recording else answers.compose(body, script, len(raw))
            if not body.get("stream"):
                entry["finished"] = True
                whole = Fold(map(parse, SseParser().feed(recording))).messages[0] if recording else message
                return reply(whole, headers=named)
            events = streams.recorded_events(recording) if recording else streams.events_of(message, script)
            rate = self.config.rate if script.rate is None else script.rate
            return await streams.Sender(request, script, rate, entry, self.holds).send(events, fault)
        finally:
            entry["closed"] = time.time()

    def _recording(self, script: Script, body: Json) -> bytes | None:
        """A recording answers a fresh request. What follows from it, such as a continuation, is composed."""
        source = self.config.replay
        if len(body["messages"]) > 1 and (script.sse or script.replay):
            return None
        if script.sse is not None:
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
        key = request.query.get("key")
        return reply([entry for entry in self.log if key is None or entry["key"] == key])

    async def release(self, request: web.Request) -> web.Response:
        return reply({"releases": await self.holds.release(request.query.get("key"))})
