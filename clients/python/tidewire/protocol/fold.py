"""Fold events into messages, the way Anthropic's SDK builds them.

Events are never changed, and text is kept in pieces until a message is asked for, so folding is linear.
`clients/js/fold.js` is the same logic; `tests/vectors/fold.json` holds the two to one behaviour.
"""

import contextlib
from collections.abc import Iterable
from typing import Any

from tidewire.protocol.events import PIECE_FIELDS
from tidewire.protocol.jsonio import Json, parse

TOOL_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use")
UNUSABLE_MARKS = ("incomplete", "partial_json")
_STOP_FIELDS = ("stop_reason", "stop_sequence", "stop_details")
_SET_BY_BLOCKS = ("type", "content", "delta", "usage")


class MalformedStream(ValueError):
    """An event that can't follow the ones before it."""


def without(source: Json, names: Iterable[str]) -> Json:
    return {name: value for name, value in source.items() if name not in names}


def text_of(messages: Iterable[Json]) -> str:
    blocks = (block for message in messages for block in message["content"])
    return "".join(block["text"] for block in blocks if block["type"] == "text")


def _typed(value: Any, kind: type, name: str) -> Any:
    if type(value) is not kind:
        raise MalformedStream(f"{name} is missing or has the wrong type")
    return value


class Block:
    __slots__ = ("fields", "open", "pieces", "takes")

    def __init__(self, start: Json, *, open: bool) -> None:
        kind = _typed(_typed(start, dict, "a content block").get("type"), str, "a block's type")
        self.fields = dict(start)
        self.open = open
        self.pieces: list[str] = []
        self.takes = None
        if kind in ("text", "thinking"):
            self.takes = f"{kind}_delta"
            self.pieces.append(_typed(start.get(kind, ""), str, f"a block's {kind}"))
        elif kind in TOOL_CALLS or "input" in start:
            self.takes = "input_json_delta"

    def add(self, delta: Json) -> None:
        kind, fields = delta.get("type"), self.fields
        if kind == self.takes and kind:
            self.pieces.append(_typed(delta.get(PIECE_FIELDS[kind]), str, "a delta's text"))
        elif kind == "signature_delta" and fields["type"] == "thinking":
            fields["signature"] = delta.get("signature")
        elif kind == "citations_delta" and fields["type"] == "text":
            fields["citations"] = [
                *_typed(fields.get("citations") or [], list, "citations"),
                delta.get("citation"),
            ]
        elif kind == "compaction_delta" and fields["type"] == "compaction":
            fields.update(without(delta, ("type",)))

    def joined(self) -> str:
        """All that its deltas have added, including any that came after its stop."""
        self.pieces = ["".join(self.pieces)]
        return self.pieces[0]

    def build(self) -> Json:
        if self.takes is None:
            return dict(self.fields)
        joined = self.joined()
        if self.takes != "input_json_delta":
            return {**self.fields, PIECE_FIELDS[self.takes]: joined}
        if not self.open:
            if not joined:
                return dict(self.fields)
            with contextlib.suppress(ValueError):
                return {**self.fields, "input": parse(joined.encode(errors="backslashreplace"))}
        return {**self.fields, "incomplete": True, "partial_json": joined}

    def as_incomplete(self) -> list[Json]:
        """What the SDK lists under `incomplete_content` once this block is taken back."""
        block = self.build()
        kind = block["type"]
        if kind in TOOL_CALLS:
            block = {**without(block, ("id", "input", "incomplete")), "tool_use_id": block.get("id")}
        elif kind not in ("text", "thinking"):
            return []
        return [{**without(block, ("signature",)), "type": f"incomplete_{kind}"}]


class Draft:
    """One message, from its `message_start` on."""

    __slots__ = ("blocks", "fields", "stopped")

    def __init__(self, message: Json, open: Iterable[int] = (), *, stopped: bool = False) -> None:
        self.fields = dict(_typed(message, dict, "the message"))
        content = _typed(message.get("content") or [], list, "the message's content")
        _typed(message.get("usage") or {}, dict, "the message's usage")
        self.fields["content"] = None
        self.blocks = {index: Block(block, open=False) for index, block in enumerate(content)}
        self.stopped = stopped
        for index in open:
            block = self.blocks[index]
            block.open = True
            if block.takes == "input_json_delta":
                block.pieces = [block.fields.get("partial_json", "")]
                block.fields = without(block.fields, UNUSABLE_MARKS)

    def apply(self, kind: str, event: Json) -> None:
        if kind == "content_block_delta":
            self._block(event).add(_typed(event.get("delta"), dict, "a delta"))
        elif kind == "content_block_start":
            self._start(_typed(event.get("index"), int, "a block's index"), event.get("content_block"))
        elif kind == "content_block_stop":
            block = self._block(event)
            if event.get("incomplete"):
                self.fields["incomplete_content"] = block.as_incomplete()
                del self.blocks[event["index"]]
            else:
                block.open = False
        elif kind == "message_delta":
            self._update(event)
        else:
            self.stopped = True

    def _block(self, event: Json) -> Block:
        try:
            return self.blocks[event["index"]]
        except (KeyError, TypeError):
            raise MalformedStream(f"{event['type']} names a block that doesn't exist") from None

    def _start(self, index: int, start: Any) -> None:
        if index < 0 or index in self.blocks:
            raise MalformedStream(f"block {index} can't start here")
        self.blocks[index] = Block(start, open=True)
        if self.fields.get("incomplete_content"):
            self.fields["incomplete_content"] = []
        if start["type"] == "fallback" and isinstance(start.get("to"), dict) and "model" in start["to"]:
            self.fields["model"] = start["to"]["model"]

    def _update(self, event: Json) -> None:
        delta = _typed(event.get("delta") or {}, dict, "message_delta's delta")
        usage = _typed(event.get("usage") or {}, dict, "message_delta's usage")
        for name, value in without(event | delta, _SET_BY_BLOCKS).items():
            if value is not None or name in _STOP_FIELDS:
                self.fields[name] = value
        if counts := {name: value for name, value in usage.items() if value is not None}:
            self.fields["usage"] = (self.fields.get("usage") or {}) | counts

    def ordered(self) -> list[Block]:
        return [self.blocks[index] for index in sorted(self.blocks)]

    def build(self) -> Json:
        return {**self.fields, "content": [block.build() for block in self.ordered()]}


class Fold:
    """The messages that a viewer holds: one a turn, honouring resets."""

    __slots__ = ("drafts",)

    _OF_A_MESSAGE = frozenset(
        ("content_block_delta", "content_block_start", "content_block_stop", "message_delta", "message_stop")
    )

    def __init__(self, events: Iterable[Json] = ()) -> None:
        self.drafts: list[Draft] = []
        for event in events:
            self.apply(event)

    def apply(self, event: Json) -> None:
        """Take one event. A malformed one raises MalformedStream and changes nothing."""
        kind = event["type"]
        if kind in self._OF_A_MESSAGE:
            if not self.drafts:
                raise MalformedStream(f"{kind} came before message_start")
            self.drafts[-1].apply(kind, event)
        elif kind == "message_start":
            self.drafts.append(Draft(_typed(event.get("message"), dict, "the message")))
        elif kind == "generation.reset":
            del self.drafts[event["keep"] :]

    @property
    def messages(self) -> list[Json]:
        return [draft.build() for draft in self.drafts]

    @property
    def text(self) -> str:
        return text_of(self.messages)
