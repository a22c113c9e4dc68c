"""Send a Message as the API streams it, at a set pace and with a fault if one is due."""

import asyncio
import random
import time
import zlib
from collections.abc import Callable, Iterable, Iterator

from aiohttp import web

from tidewire.protocol.events import PIECE_FIELDS, block_delta, block_start, block_stop
from tidewire.protocol.fold import UNUSABLE_MARKS, without
from tidewire.protocol.jsonio import Json, dumps
from tidewire_cli.simulator.holds import Holds
from tidewire_cli.simulator.script import Fault, Script

OVERLOADED = {"type": "overloaded_error", "message": "Overloaded"}
STAMP_CHARS = 14

# A place in a stream, rather than an event: the model is thinking, and sends nothing.
SILENCE = b""

_DELTA, _TEXT_DELTA = b"event: content_block_delta", b'"text_delta"'

_KNOWN_AT_THE_END = ("stop_reason", "stop_sequence", "stop_details", "container")
_COUNTED_AT_THE_END = ("iterations", "server_tool_use", "output_tokens_details")


def encode(event: Json) -> bytes:
    """Like the API, this pads the JSON with a varying number of spaces."""
    data = dumps(event)
    return b"event: %b\ndata: %b%b}\n\n" % (event["type"].encode(), data[:-1], b" " * (len(data) % 16))


def _pieces(text: str, size: int | None) -> Iterator[str]:
    """By default as real deltas are: 12 characters at the median, and 60 at the 90th percentile."""
    chance, at = random.Random(len(text)), 0
    while at < len(text):
        step = size or min(max(round(chance.lognormvariate(2.48, 1.25)), 1), 200)
        yield text[at : at + step]
        at += step


def _whole_delta(index: int, delta: Json) -> bytes:
    return encode({"type": "content_block_delta", "index": index, "delta": delta})


def events_of(message: Json, script: Script) -> Iterator[bytes]:
    usage = message["usage"]
    ending = {name: message[name] for name in _KNOWN_AT_THE_END if name in message}
    declined = [block["from"]["model"] for block in message["content"] if block["type"] == "fallback"]
    start: Json = {
        **without(message, _KNOWN_AT_THE_END),
        "model": declined[0] if declined else message["model"],
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": {**without(usage, _COUNTED_AT_THE_END), "output_tokens": 1},
    }
    yield encode({"type": "message_start", "message": start})
    for index, block in enumerate(message["content"]):
        if block["type"] in ("text", "thinking"):
            kind, text = f"{block['type']}_delta", block[block["type"]]
            empty = {**block, PIECE_FIELDS[kind]: "", **({"signature": ""} if "signature" in block else {})}
        elif "input" in block:
            kind, text = "input_json_delta", block.get("partial_json", dumps(block["input"]).decode())
            empty = {**without(block, UNUSABLE_MARKS), "input": {}}
        elif block["type"] == "compaction":
            kind, text, empty = "", "", {**block, "content": None}
        else:
            kind, text, empty = "", "", block
        yield encode(block_start(index, empty))
        if index == 0:
            yield encode({"type": "ping"})
        for piece in _pieces(text, STAMP_CHARS if script.stamp else script.delta_chars):
            yield encode(block_delta(index, kind, "\0" if script.stamp and kind == "text_delta" else piece))
        if block["type"] == "thinking" and script.hidden_thinking is not None:
            yield SILENCE
        if "signature" in block:
            yield _whole_delta(index, {"type": "signature_delta", "signature": block["signature"]})
        if block["type"] == "compaction":
            yield _whole_delta(index, {"type": "compaction_delta", "content": block["content"]})
        yield encode(block_stop(index))
    yield encode({"type": "message_delta", "delta": ending, "usage": usage})
    yield encode({"type": "message_stop"})


def recorded_events(body: bytes) -> list[bytes]:
    *whole, rest = body.split(b"\n\n")
    return [event + b"\n\n" for event in whole] + ([rest] if rest else [])


class Sender:
    """`entry` is the request's line in the simulator's log."""

    def __init__(
        self,
        request: web.Request,
        script: Script,
        rate: float,
        entry: Json,
        holds: Holds,
        headers: dict[str, str],
    ) -> None:
        self._holds = holds
        self._request = request
        self._script = script
        self._gap_s = 1 / rate if rate else 0
        self._entry = entry
        self._response = web.StreamResponse(headers={"content-type": "text/event-stream", **headers})
        # aiohttp's own compression holds small writes back, so each one is flushed through this instead.
        self._gzip = zlib.compressobj(wbits=zlib.MAX_WBITS | 16) if script.gzip else None
        if self._gzip:
            self._response.headers["content-encoding"] = "gzip"
        self._ready: list[bytes] = []
        self._render: Callable[[bytes], bytes] | None = None

    async def send(
        self, events: Iterable[bytes], fault: Fault | None, render: Callable[[bytes], bytes] | None
    ) -> web.StreamResponse:
        """The pace and the fault follow the Messages events, which `render` may put in another dialect."""
        self._render = render
        await self._response.prepare(self._request)
        loop, first, deltas = asyncio.get_running_loop(), b"", 0
        due = loop.time()
        for number, event in enumerate(events):
            first = first or event
            is_delta = event.startswith(_DELTA)
            is_text = is_delta and _TEXT_DELTA in event
            if fault and (
                number == fault.after_events
                or (fault.after_events is None and is_text and deltas == fault.after_deltas)
            ):
                if not await self._strike(fault, first):
                    return self._response
                fault, due = None, loop.time()
            if event is SILENCE:
                await self._flush()
                await self._holds.think(self._script)
                due = loop.time()
            if is_text and deltas in self._script.holds:
                await self._flush()
                await self._holds.wait(self._script, deltas)
                due = loop.time()
            if is_delta and self._gap_s:
                if due > loop.time():
                    await self._flush()
                    await asyncio.sleep(due - loop.time())
                due += self._gap_s
            if is_text and self._script.stamp:
                stamp = b"%013d " % (time.monotonic_ns() // 1000 % 10**13)
                event = event.replace(b"\\u0000", stamp)
                self._entry["stamps"] = self._entry.get("stamps", 0) + int(stamp)
            deltas += is_text
            self._ready.append(event)
            if len(self._ready) >= 200:
                await self._flush()
                await asyncio.sleep(0)
        await self._flush()
        self._entry["finished"] = True
        await self._response.write_eof(self._gzip.flush() if self._gzip else b"")
        return self._response

    async def _flush(self) -> None:
        data, self._ready = b"".join(map(self._render, self._ready) if self._render else self._ready), []
        if self._gzip and data:
            data = self._gzip.compress(data) + self._gzip.flush(zlib.Z_SYNC_FLUSH)
        step = self._script.chunk_bytes or len(data) or 1
        for at in range(0, len(data), step):
            await self._response.write(data[at : at + step])

    async def _strike(self, fault: Fault, message_start: bytes) -> bool:
        """Returns whether the stream goes on."""
        extra = {
            "error": encode({"type": "error", "error": fault.error or OVERLOADED}),
            "garbage": b"event: content_block_delta\ndata: {not json\n\n",
            "second_start": message_start,
        }
        self._ready.append(extra.get(fault.kind, b""))
        await self._flush()
        if fault.kind == "stall":
            await asyncio.sleep(fault.seconds)
        elif fault.kind == "cut" and self._request.transport:
            self._request.transport.close()
        return fault.kind in ("stall", "garbage", "second_start")
