"""Turn one response's bytes into a generation's events."""

import re
import time
from collections.abc import Callable
from functools import lru_cache

import orjson

from tidewire.protocol.events import block_delta, merge
from tidewire.protocol.fold import Draft, MalformedStream
from tidewire.protocol.jsonio import Json, dumps, parse
from tidewire.protocol.sse import SseParser
from tidewire_core.generation import usage
from tidewire_core.generation.recovery import Failure
from tidewire_worker.frames.outbox import Outbox
from tidewire_worker.generation.continuation import Continuation
from tidewire_worker.http.body import Body
from tidewire_worker.upstreams import failures

# Shorter than this, a delta can't be nested too deeply, and it holds no number that orjson would round.
_SHORT_DELTA_BYTES = 400
# What the envelope of a delta takes on the wire; it doesn't count as output.
_ENVELOPE_BYTES = 100


def _malformed(problem: str) -> Failure:
    return Failure("malformed", "upstream_protocol_error", f"Upstream's stream is malformed: {problem}.")


@lru_cache(maxsize=256)
def _plain_delta(index: int, kind: str) -> re.Pattern[bytes]:
    """One delta of this block exactly as Claude writes it, capturing its text still escaped."""
    head = "data: " + dumps(block_delta(index, kind, "")).decode().removesuffix('"}}')
    text = r'([^"\\]*+(?:\\.[^"\\]*+)*+)'
    return re.compile(f'event: content_block_delta\n{re.escape(head)}{text}"}} *+}} *+\n\n'.encode())


def _parse_event(data: bytes) -> Json:
    try:
        event = parse(data)
    except ValueError:
        raise _malformed("an event's data isn't JSON") from None
    if not isinstance(event, dict) or not isinstance(event.get("type"), str):
        raise _malformed("an event has no type")
    return event


class Reader:
    """`room` is how many more bytes of output the generation may have."""

    def __init__(
        self,
        box: Outbox,
        attempt: Json,
        body: Body,
        room: int,
        continuation: Continuation | None,
        on_first_delta: Callable[[], None],
    ) -> None:
        self.room = room
        self.heard = time.monotonic()
        self._box = box
        self._state = box.state
        self._attempt = attempt
        self._body = body
        self._continuation = continuation
        self._on_first_delta = on_first_delta
        self._parser = SseParser()
        # The message's start waits here for its first content, so that a retry has nothing to take back.
        self._held: list[Json] | None = []
        self._started = self._spoke = self._at_once = self._stopped = False
        self._latest: tuple[int, str] | None = (
            None  # the block and kind of the last event, if it added a piece
        )
        self._run: tuple[re.Pattern[bytes], int, str] | None = None

    def feed(self, chunk: bytes) -> bool:
        """Returns whether the message is whole.

        Raises a Failure for an error or a malformed event, after taking all that came before it.
        """
        self.heard = time.monotonic()
        if not (self._run and self._continue_run(chunk, *self._run)):
            self._run = None
            self._take_chunk(chunk)
        if self._state.pending and not self._stopped:
            self._box.push(at_once=self._at_once)
            self._at_once = False
        return self._stopped

    def _continue_run(self, chunk: bytes, pattern: re.Pattern[bytes], index: int, kind: str) -> bool:
        """Nearly every window is just more deltas of one block. Those take one JSON parse between them."""
        parts = pattern.split(chunk)
        if any(parts[::2]):
            return False
        escaped = b"".join(parts[1::2])
        try:
            text = orjson.loads(b'"%b"' % escaped)
        except ValueError:
            return False
        self._spend(max(len(escaped), len(chunk) // 10))
        self._state.emit_piece(index, kind, text)
        return True

    def _spend(self, size: int) -> None:
        self.room -= size
        if self.room < 0:
            message = "The output passed the limit of TIDEWIRE_MAX_OUTPUT_BYTES."
            raise Failure("malformed", "output_limit_error", message, retryable=False)

    def _take_chunk(self, chunk: bytes) -> None:
        events, failure = [], None
        for data in self._parser.feed(chunk):
            try:
                event = orjson.loads(data) if len(data) < _SHORT_DELTA_BYTES else None
                if event["type"] == "content_block_delta":  # type: ignore[index]
                    events.append(event)
                    continue
            except (ValueError, TypeError, KeyError):
                pass
            try:
                if data:
                    events.append(_parse_event(data))
            except Failure as problem:
                failure = problem
                break
        self._spend(max(len(chunk) - len(events) * _ENVELOPE_BYTES, len(chunk) // 10))
        try:
            for event in merge(events):  # type: ignore[arg-type]
                self._take(event)
                if self._stopped:
                    return
        except MalformedStream as problem:
            raise _malformed(str(problem)) from None
        if failure:
            raise failure
        if self._latest and self._parser.between_events and not self._continuation:
            self._run = (_plain_delta(*self._latest), *self._latest)

    def _take(self, event: Json) -> None:
        kind = event["type"]
        if kind == "ping" or kind.startswith("generation."):  # only we may speak for the generation
            return
        if kind == "error":
            raise failures.of_error(event.get("error"))
        if kind == "message_start":
            if self._started:
                raise MalformedStream("a second message_start")
            self._started = True
            self._note_usage(Draft(event.get("message")).fields.get("usage"))  # type: ignore[arg-type]
        elif not self._started and kind.startswith(("content_block_", "message_delta", "message_stop")):
            raise MalformedStream(f"{kind} came before message_start")

        if self._continuation:
            hidden = self._continuation.hidden_bytes
            rewritten = self._continuation.rewrite(event)
            if "uncounted_from" in self._attempt:
                self._attempt["uncounted_from"] -= self._continuation.hidden_bytes - hidden
        else:
            rewritten = [event]
        for each in rewritten:
            self._pass_on(each)

        if kind == "message_delta" and isinstance(reported := event.get("usage"), dict):
            if reported.get("output_tokens") is not None:
                self._attempt.pop("uncounted_from", None)
            self._note_usage(reported)
        self._stopped = kind == "message_stop"

    def _pass_on(self, event: Json) -> None:
        if self._held is not None:
            if not self._started or _is_empty_start(event):
                self._held.append(event)
                return
            held, self._held, self._at_once = self._held, None, True
            self._on_first_delta()
            for earlier in held:
                self._state.emit(earlier)
        self._state.emit(event)
        self._latest = None
        if event["type"] == "content_block_delta":
            kind = event["delta"].get("type")
            if kind == "text_delta" and not self._spoke and event["delta"].get("text"):
                self._spoke = self._at_once = True
            takes = self._state.fold.drafts[-1].blocks[event["index"]].takes
            if takes and kind == takes and (kind != "text_delta" or self._spoke):
                self._latest = (int(event["index"]), kind)
            # While the first text may be next, the socket stays awake for it.
            dozes = self._spoke or kind == "input_json_delta"
            self._box.body = self._body if dozes else None
            if not dozes:
                self._body.doze(False)

    def _note_usage(self, reported: object) -> None:
        usage.report(self._attempt["usage"], reported)
        self._box.save_soon()


def _is_empty_start(event: Json) -> bool:
    if event["type"] == "message_start":
        return not event["message"].get("content")
    block = event.get("content_block")
    if event["type"] != "content_block_start" or not isinstance(block, dict):
        return False
    return block.get("type") in ("text", "thinking") and not block.get(block["type"])
