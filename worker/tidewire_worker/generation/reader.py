"""Take one response into a generation's state, and tell its window what has come. No I/O."""

import time
from collections.abc import Callable

from tidewire.protocol.fold import MalformedStream
from tidewire.protocol.jsonio import Json
from tidewire_core.generation.attempts import Attempt
from tidewire_core.generation.history import THINKING
from tidewire_core.generation.recovery import Failure
from tidewire_core.generation.state import State
from tidewire_worker.frames.window import Reading, Window
from tidewire_worker.generation.continuation import Continuation
from tidewire_worker.generation.decoder import Decoder, malformed, plain_text
from tidewire_worker.generation.mender import Mender
from tidewire_worker.generation.room import Room

# What the envelope of an event takes on the wire. It doesn't count as output.
_ENVELOPE_BYTES = 100
# But this share of the wire always counts, so that a stream of empty events has an end too.
_WIRE_SHARE = 10


class Reader:
    """Its methods raise a Failure for an error or a malformed event, after taking all that came before it."""

    def __init__(
        self,
        state: State,
        attempt: Attempt,
        window: Window,
        room: Room,
        continuation: Continuation | None,
        on_first_content: Callable[[], None] = lambda: None,
    ) -> None:
        self.heard = time.monotonic()
        self._state = state
        self._attempt = attempt
        self._window = window
        self._room = room
        self._continuation = continuation
        self._on_first_content = on_first_content
        self._decoder = Decoder()
        self._mender = Mender(attempt.model)
        # The message's start waits here for its first content, so that a retry has nothing to take back.
        self._held: list[Json] | None = []
        self._spoke = self._at_once = self._whole = False
        self._growing: tuple[int, str] | None = None  # the block and kind of delta that are likely next

    def feed(self, chunk: bytes) -> bool:
        """Returns whether the message is whole."""
        self.heard = time.monotonic()
        if self._growing and (text := plain_text(chunk, *self._growing)):
            self._room.spend(max(len(text.encode()), len(chunk) // _WIRE_SHARE))
            self._state.emit_piece(*self._growing, text)
        else:
            events = self._decoder.feed(chunk)
            envelopes = chunk.count(b"data:") * _ENVELOPE_BYTES
            self._room.spend(max(len(chunk) - envelopes, len(chunk) // _WIRE_SHARE))
            self._take_all(events)
            if self._decoder.done:
                self.finish()
        if self._state.pending and not self._whole:
            self._window.push(at_once=self._at_once)
            self._at_once = False
        return self._whole

    def finish(self) -> None:
        """The body has ended cleanly."""
        if not self._decoder.done:
            self._take_all(self._decoder.end())
        if not self.finish_if_stopped():
            message = "Upstream's stream ended before the answer did: it gave no stop_reason."
            raise Failure("broken", "upstream_connection_error", message)

    def finish_if_stopped(self) -> bool:
        """No more will come. An answer that has its `stop_reason` is whole, even with no `message_stop`."""
        if self._mender.is_whole and not self._whole:
            self._take_all([{"type": "message_stop"}])
        return self._whole

    def _take_all(self, events: list[Json]) -> None:
        self._growing = None
        try:
            for event in events:
                for mended in self._mender.mend(event):
                    self._take(mended)
                if self._whole:
                    return
        except MalformedStream as problem:
            raise malformed(str(problem)) from None
        if self._decoder.failure:
            raise self._decoder.take_failure()
        if self._continuation or self._mender.renumbered or not self._decoder.between_events:
            self._growing = None

    def _take(self, event: Json) -> None:
        self._count(event)
        for each in self._continuation.rewrite(event) if self._continuation else (event,):
            self._pass_on(each)
        self._whole = event["type"] == "message_stop"

    def _count(self, event: Json) -> None:
        """Keep the attempt's tally, and have it stored, in case this worker dies."""
        kind, tally = event["type"], self._attempt.tally
        if kind in ("content_block_start", "content_block_delta") and not self._mender.stop_reason:
            tally.output_counted = False  # A count that came before this was not the last.
        if kind == "message_start":
            message = event["message"]
            tally.report(message.get("usage"), final=bool(message.get("stop_reason")))
        elif kind == "message_delta":
            tally.report(event.get("usage"), final=True)
        elif kind == "content_block_start" and _type_of(event["content_block"]) in THINKING:
            tally.start_thinking(time.time())
        elif kind in ("content_block_start", "content_block_stop") and tally.thinking_since:
            tally.stop_thinking(time.time())
        else:
            return
        self._window.save_soon()

    def _pass_on(self, event: Json) -> None:
        if self._held is not None:
            if not self._mender.started or _is_empty_start(event):
                self._held.append(event)
                return
            held, self._held, self._at_once = self._held, None, True
            self._attempt.first_token_at = time.time()
            self._on_first_content()
            for earlier in held:
                self._state.emit(earlier)
        self._state.emit(event)
        self._growing = None
        if event["type"] == "content_block_delta":
            self._note_delta(event["index"], event["delta"])
        elif not self._spoke:
            self._window.set_reading(Reading.ON_ARRIVAL)

    def _note_delta(self, index: int, delta: Json) -> None:
        kind = delta.get("type")
        if kind == "text_delta" and not self._spoke and delta.get("text"):
            self._spoke = self._at_once = True
        if self._spoke or kind == "input_json_delta":
            self._window.set_reading(Reading.EACH_WINDOW)
        elif kind == "thinking_delta":
            self._window.set_reading(Reading.EACH_TICK)
        else:
            self._window.set_reading(Reading.ON_ARRIVAL)
            return
        if kind and kind == self._state.fold.drafts[-1].blocks[index].takes:
            self._growing = (index, kind)


def _type_of(block: object) -> object:
    return block.get("type") if isinstance(block, dict) else None


def _is_empty_start(event: Json) -> bool:
    if event["type"] == "message_start":
        return not event["message"].get("content")
    if event["type"] != "content_block_start":
        return False
    block = event["content_block"]
    return _type_of(block) in ("text", "thinking") and not block.get(block["type"])
