"""What a `view: "text"` token may see. An allow-list, so that new kinds of block stay hidden."""

from collections.abc import Iterable
from typing import Literal

from tidewire.protocol.events import block_delta, block_start
from tidewire.protocol.fold import without
from tidewire.protocol.jsonio import Json

View = Literal["full", "text"]

_MESSAGE_FIELDS = ("id", "type", "role", "model", "stop_reason", "stop_sequence", "usage")


def _only(source: Json, names: Iterable[str]) -> Json:
    return {name: source[name] for name in names if name in source}


def _block(block: Json) -> Json:
    # A hidden block keeps its place, so that indexes hold and the usual fold works.
    return {"type": "text", "text": block.get("text", "")} if block["type"] == "text" else {"type": "hidden"}


def text_message(message: Json) -> Json:
    return {**_only(message, _MESSAGE_FIELDS), "content": [_block(b) for b in message.get("content") or []]}


def text_events(events: Iterable[Json]) -> list[Json]:
    shown = []
    for event in events:
        match event["type"]:
            case "content_block_delta":
                if event["delta"].get("type") == "text_delta":
                    shown.append(block_delta(event["index"], "text_delta", event["delta"].get("text", "")))
            case "content_block_start":
                shown.append(block_start(event["index"], _block(event["content_block"])))
            case "content_block_stop" | "message_stop":
                shown.append(_only(event, ("type", "index", "incomplete")))
            case "message_start":
                shown.append({"type": "message_start", "message": text_message(event["message"])})
            case "message_delta":
                delta = _only(event.get("delta") or {}, ("stop_reason", "stop_sequence"))
                shown.append({**_only(event, ("type", "usage")), "delta": delta})
            case kind if kind.startswith("generation."):
                shown.append(without(event, ("name",)))
    return shown
