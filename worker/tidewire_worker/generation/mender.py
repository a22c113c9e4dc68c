"""Make one response's events a well-formed message, whatever a gateway left out or repeated. No I/O."""

import secrets

from tidewire.protocol.events import PIECE_FIELDS, block_start, block_stop, made_up_start
from tidewire.protocol.fold import Draft, MalformedStream, without
from tidewire.protocol.jsonio import Json

# After any other stop, a block that is still open has been cut off.
_WHOLE_STOPS = ("end_turn", "tool_use", "pause_turn", "stop_sequence")


class Mender:
    """`model` is the one that was asked, for a message that comes with no start."""

    def __init__(self, model: str) -> None:
        self.started = False
        self.stop_reason: object = None
        self.renumbered: dict[int, int] = {}  # upstream's index of each block that had to take another
        self._model = model
        self._start_made_up = False
        self._had_ending = False  # whether a `message_delta` has come, or a start that stands for one
        self._had_stop = False  # whether `message_stop` has come, before any `stop_reason`
        self._open: set[int] = set()
        self._used: set[int] = set()
        self._last: Json | None = None

    @property
    def is_whole(self) -> bool:
        """Whether the answer is finished, if nothing more comes.

        A gateway that loses its own upstream may still send `message_stop`. So without a `stop_reason`,
        that ends only an answer that has begun and has closed all of its blocks.
        """
        closed = self._had_stop and not self._open and (self._had_ending or bool(self._used))
        return closed or bool(self.stop_reason)

    def mend(self, event: Json) -> list[Json]:
        """The events that this one stands for. Raises MalformedStream if it can't follow the others."""
        kind = event["type"]
        repeated, self._last = event == self._last, event
        if kind.startswith("generation."):  # Only Tidewire may speak for the generation.
            return []
        if kind == "message_start":
            return [] if repeated else self._start(event)
        if kind == "message_stop":
            if not self.started:
                raise MalformedStream("message_stop came before any message")
            if not self.is_whole:  # Its `stop_reason` may yet follow.
                self._had_stop = True
                return []
            left_open = sorted(self._open) if self.stop_reason in _WHOLE_STOPS else []
            return [*map(block_stop, left_open), event]
        if kind == "message_delta":
            return [*self._missing_start(), self._ending(event)]
        if kind == "content_block_start":
            return [] if repeated and self._open else [*self._missing_start(), self._block_start(event)]
        if kind in ("content_block_delta", "content_block_stop"):
            return [*self._missing_start(), *self._of_a_block(event)]
        return [event]

    def _start(self, event: Json) -> list[Json]:
        if self._used or self.stop_reason:
            raise MalformedStream("a second message_start")
        if self.started:
            return []
        draft = Draft(event.get("message"))  # type: ignore[arg-type]
        self.started, self._used = True, set(draft.blocks)
        self._had_ending = bool(draft.fields.get("stop_reason"))
        if draft.blocks:  # In an empty start, a `stop_reason` says nothing of the content that is to come.
            self.stop_reason = draft.fields.get("stop_reason")
        return [event]

    def _missing_start(self) -> list[Json]:
        if self.started:
            return []
        self.started = self._start_made_up = True
        return [made_up_start(self._model)]

    def _ending(self, event: Json) -> Json:
        """A later `message_delta` that brings only the usage doesn't take the stop back."""
        self._had_ending = True
        delta = event.get("delta")
        if not isinstance(delta, dict):
            return event
        if delta.get("stop_reason"):
            self.stop_reason = delta["stop_reason"]
        elif self.stop_reason:
            return {**event, "delta": {name: value for name, value in delta.items() if value is not None}}
        return event

    def _block_start(self, event: Json) -> Json:
        index = given = event.get("index")
        if type(index) is not int or index in self._used:
            index = max(self._used, default=-1) + 1
            if type(given) is int:
                self.renumbered[given] = index
        self._used.add(index)
        self._open.add(index)
        block = event.get("content_block")
        if isinstance(block, dict):
            kind = block.get("type")
            if kind in ("text", "thinking") and block.get(kind) is None:
                block = {**block, kind: ""}
            elif kind == "tool_use" and not block.get("id"):
                block = {**block, "id": f"toolu_{secrets.token_hex(12)}"}
        return {**event, "index": index, "content_block": block}

    def _of_a_block(self, event: Json) -> list[Json]:
        index, delta = event.get("index"), event.get("delta")
        if type(index) is not int:
            raise MalformedStream(f"{event['type']} names no block")
        if index in self.renumbered:
            event = {**event, "index": (index := self.renumbered[index])}
        if event["type"] == "content_block_stop":
            self._open.discard(index)
            if event.get("incomplete"):
                self._used.discard(index)
            return [event]
        kind = delta.get("type") if isinstance(delta, dict) else None
        if isinstance(delta, dict) and isinstance(kind, str) and kind in PIECE_FIELDS:
            if without(delta, ("type",)) in ({}, {PIECE_FIELDS[kind]: None}):
                return []
            if kind != "input_json_delta" and self._start_made_up and not self._used:
                # The first block's start was lost together with the message's.
                return [self._block_start(block_start(index, {"type": PIECE_FIELDS[kind]})), event]
        return [event]
