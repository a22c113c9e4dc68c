"""Turn a response's bytes into Messages events. No I/O.

Gateways frame Claude's stream in many ways. Where the meaning is plain, it is read. Anything else fails
with its cause and isn't asked for again, since the same gateway would give the same and be paid twice.
"""

import re
from codecs import BOM_UTF8
from functools import lru_cache

import orjson

from tidewire.protocol.events import block_delta, merge
from tidewire.protocol.fold import Draft, MalformedStream, without
from tidewire.protocol.jsonio import Json, dumps, parse
from tidewire.protocol.sse import SseParser
from tidewire_core.generation.recovery import Failure
from tidewire_core.generation.unfold import unfold
from tidewire_worker.upstreams import failures

# Shorter than this, a delta can't be nested too deeply, and it holds no number that orjson would round.
_SHORT_DELTA_BYTES = 400
_OF_A_MESSAGE = ("message_", "content_block_")
_KEEP_ALIVE = re.compile(r"ping|keep[-_]?alive|heartbeat", re.IGNORECASE)
_QUOTED_CHARS = 200
_LINE_OPENINGS = (b":", b"event:", b"data:", b"id:", b"retry:")


def malformed(problem: str) -> Failure:
    message = f"Upstream's stream is malformed: {problem}."
    return Failure("malformed", "upstream_protocol_error", message, retryable=False)


@lru_cache(maxsize=256)
def _plain_delta(index: int, kind: str) -> re.Pattern[bytes]:
    """One delta of this block exactly as Claude writes it, capturing its text still escaped."""
    head = "data: " + dumps(block_delta(index, kind, "")).decode().removesuffix('"}}')
    text = r'([^"\\]*+(?:\\.[^"\\]*+)*+)'
    return re.compile(f'event: content_block_delta\n{re.escape(head)}{text}"}} *+}} *+\n\n'.encode())


def plain_text(chunk: bytes, index: int, kind: str) -> str | None:
    """The text of a chunk that holds only deltas of one block, or None if it holds anything else.

    Nearly every chunk does, and this takes one JSON parse for all of its deltas.
    """
    parts = _plain_delta(index, kind).split(chunk)
    if any(parts[::2]):
        return None
    try:
        text: str = orjson.loads(b'"%b"' % b"".join(parts[1::2]))
    except ValueError:
        return None
    return text


class Decoder:
    """The events before a failure still count, so a failure is kept in `failure` and not raised."""

    def __init__(self) -> None:
        self.failure: Failure | None = None
        self.done = False  # whether the stream has said `[DONE]`
        self._parser = SseParser()
        self._opening = b""  # the body's start, until it shows whether this is a stream
        self._document: list[bytes] | None = None  # the body, if it isn't one
        self._is_stream = False
        self._had_data = False
        self._start = b""  # enough of the body to quote

    @property
    def between_events(self) -> bool:
        return self._parser.between_events

    def take_failure(self) -> Failure:
        """Once raised, it leads back here by its traceback, and keeping it would make a cycle."""
        failure, self.failure = self.failure, None
        assert failure
        return failure

    def feed(self, chunk: bytes) -> list[Json]:
        if len(self._start) < _QUOTED_CHARS:
            self._start += chunk[:_QUOTED_CHARS]
        if self._is_stream:
            return self._events(chunk)
        if self._document is not None:
            self._document.append(chunk)
            return []
        self._opening += chunk
        first = self._opening.removeprefix(BOM_UTF8).lstrip()[:1]
        if not first or BOM_UTF8.startswith(self._opening):
            return []
        opening, self._opening = self._opening, b""
        if first in b"{[<":
            self._document = [opening]
            return []
        self._is_stream = True
        return self._events(opening)

    def end(self) -> list[Json]:
        """The body has ended cleanly."""
        if self._document is not None:
            return self._whole_message(b"".join(self._document))
        events = self._events(b"\n\n")  # The last event may lack its blank line.
        if self.failure and self.failure.kind == "malformed":  # Or it may have been cut off.
            self.failure = None
        if self._is_stream and not (self._had_data or _opens_like_a_stream(self._start)):
            self.failure = _not_messages(self._start)
        return events

    def _events(self, chunk: bytes) -> list[Json]:
        events = []
        try:
            for name, data in self._parser.feed_named(chunk):
                self._had_data = True
                if data.strip() == b"[DONE]":
                    self.done = True
                    break
                if event := _short_delta(data) or _event(name.decode(errors="replace"), data):
                    events.append(event)
        except Failure as failure:
            self.failure = failure.with_traceback(None)
        return merge(events) if len(events) > 1 else events

    def _whole_message(self, body: bytes) -> list[Json]:
        try:
            value = parse(body)
        except ValueError:
            value = None
        if isinstance(value, dict) and isinstance(value.get("content"), list):
            try:
                return unfold(Draft(value, stopped=True))
            except MalformedStream as problem:
                self.failure = malformed(str(problem))
        elif value is None or "choices" in value:
            self.failure = _not_messages(body)
        else:
            self.failure = failures.of_error(value)
        return []


def _opens_like_a_stream(start: bytes) -> bool:
    """It may have been cut off within its first word."""
    line = start.removeprefix(BOM_UTF8).strip()
    return any(line.startswith(opening) or opening.startswith(line) for opening in _LINE_OPENINGS)


def _short_delta(data: bytes) -> Json | None:
    """orjson is faster than the exact parser, and as exact for a short delta."""
    try:
        event = orjson.loads(data) if len(data) < _SHORT_DELTA_BYTES else None
    except ValueError:
        return None
    return event if isinstance(event, dict) and event.get("type") == "content_block_delta" else None


def _event(name: str, data: bytes) -> Json | None:
    """None for a keep-alive, in anyone's form. What may hold a part of the message is never skipped."""
    if _KEEP_ALIVE.fullmatch(name) or (not data.strip() and name not in ("error", "message_stop")):
        return None
    try:
        value = parse(data.strip() or b"{}")
    except ValueError:
        if name == "error":
            raise failures.of_error(data.decode(errors="replace")) from None
        if name.startswith(_OF_A_MESSAGE) or data.lstrip().startswith(b"{"):
            raise malformed("an event's data isn't JSON") from None
        return None
    fields = value if isinstance(value, dict) else {}
    kind = fields["type"] if isinstance(fields.get("type"), str) else None
    if "error" in (name, kind) or (kind is None and fields.get("error")):
        raise failures.of_error(value)
    if kind is not None:
        return None if _KEEP_ALIVE.fullmatch(kind) else fields
    if name.startswith(_OF_A_MESSAGE) and isinstance(value, dict):
        return {**value, "type": name}
    if "choices" in fields and any(map(_has_output, _objects(fields["choices"]))):
        raise _not_messages(data)
    if name.startswith(_OF_A_MESSAGE) or "delta" in fields or (isinstance(value, list) and value):
        raise malformed("an event has no type")
    return None


def _has_output(choice: Json) -> bool:
    """Gateways that also speak Chat Completions send its empty chunks as keep-alives."""
    delta = choice.get("delta")
    return isinstance(delta, dict) and any(without(delta, ("role",)).values())


def _objects(values: object) -> list[Json]:
    return [value for value in values if isinstance(value, dict)] if isinstance(values, list) else []


def _not_messages(body: bytes) -> Failure:
    start = " ".join(body[:_QUOTED_CHARS].decode(errors="replace").split())
    message = (
        f"Upstream's answer isn't in the Messages API's format; check its URL and type. It began: {start}"
    )
    return Failure("malformed", "upstream_protocol_error", message, retryable=False)
