"""Turn one response's bytes into a generation's events."""

from collections.abc import Callable

import orjson

from tidewire import usage
from tidewire.events import merge
from tidewire.fold import Draft, MalformedStream
from tidewire.jsonio import Json, parse
from tidewire.recovery import Failure
from tidewire.sse import SseParser
from tidewire_worker import refusals
from tidewire_worker.continuation import Continuation
from tidewire_worker.outbox import Outbox
from tidewire_worker.transport import Body

# Shorter than this, a delta can't be nested too deeply, and it holds no number that orjson would round.
_SHORT_DELTA_BYTES = 400
# What the envelope of a delta takes on the wire; it doesn't count as output.
_ENVELOPE_BYTES = 100


def _malformed(problem: str) -> Failure:
    return Failure("malformed", "upstream_protocol_error", f"Upstream's stream is malformed: {problem}.")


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
        self.stopped = False
        self._box = box
        self._state = box.state
        self._attempt = attempt
        self._body = body
        self._continuation = continuation
        self._on_first_delta = on_first_delta
        self._parser = SseParser()
        # The message's start waits here for its first content, so that a retry has nothing to take back.
        self._held: list[Json] | None = []
        self._started = self._spoke = self._at_once = False
        self._flowing = False  # whether a delta needs nothing more than folding and passing on

    def feed(self, chunk: bytes) -> None:
        """Raises a Failure for an error or a malformed event, after taking all that came before it."""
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
        self.room -= len(chunk) - min(len(events) * _ENVELOPE_BYTES, len(chunk) * 9 // 10)
        if self.room < 0:
            message = "The output passed the limit of TIDEWIRE_MAX_OUTPUT_BYTES."
            raise Failure("malformed", "output_limit_error", message, retryable=False)

        state = self._state
        try:
            for event in merge(events):  # type: ignore[arg-type]
                if self._flowing and event["type"] == "content_block_delta":
                    state.emit(event)
                else:
                    self._take(event)
                    if self.stopped:
                        return
        except MalformedStream as problem:
            raise _malformed(str(problem)) from None
        if failure:
            raise failure
        if state.pending:
            self._box.push(at_once=self._at_once)
            self._at_once = False

    def _take(self, event: Json) -> None:
        kind = event["type"]
        if kind == "ping" or kind.startswith("generation."):  # only we may speak for the generation
            return
        if kind == "error":
            raise refusals.of_error(event.get("error"))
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
        self.stopped = kind == "message_stop"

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
        if event["type"] == "content_block_delta":
            kind = event["delta"].get("type")
            if kind == "text_delta" and not self._spoke and event["delta"].get("text"):
                self._spoke = self._at_once = True
                self._flowing = self._continuation is None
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
