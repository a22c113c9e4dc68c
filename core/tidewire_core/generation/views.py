"""What each kind of viewer may see of a generation. No I/O.

Upstream's errors can quote the request or name the organisation, so a token gets only an error's type and
a plain sentence. The text view is an allow-list, so that new kinds of block stay hidden.
"""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from tidewire.protocol.events import block_delta, block_start
from tidewire.protocol.jsonio import Json, dumps, loads

View = Literal["full", "text"]

_MESSAGE_FIELDS = ("id", "type", "role", "model", "stop_reason", "stop_sequence", "usage")
_CALL_FIELDS = ("type", "tool_use_id", "block_id", "label", "state", "needs")

_ERROR_TYPE = re.compile(r"[a-z_]{1,64}")
_SENTENCES = {
    "invalid_request_error": "The model couldn't accept this request.",
    "request_too_large": "The request is too large for the model.",
    "rate_limit_error": "The model is getting too many requests.",
    "overloaded_error": "The model is overloaded.",
    "timeout_error": "The answer ran out of time.",
    "upstream_connection_error": "The connection to the model was lost.",
    "upstream_protocol_error": "The model's reply couldn't be read.",
    "output_limit_error": "The answer grew too long.",
    "turn_limit_error": "The answer took too many steps.",
    "budget_limit_error": "The usage limit has been reached.",
    "worker_lost_error": "The server that was writing the answer stopped.",
    "worker_shutdown_error": "The server that was writing the answer was shut down.",
}
_ANY_OTHER_SENTENCE = "Something went wrong while the answer was being written."


class Sight(NamedTuple):
    """How much one viewer sees."""

    view: View = "full"
    whole_errors: bool = False
    judges_calls: bool = False  # it may answer waiting calls, so it sees them under any view

    def error(self, error: Json) -> Json:
        if self.whole_errors:
            return error
        kind = error["type"] if _ERROR_TYPE.fullmatch(error["type"]) else "api_error"
        return {"type": kind, "message": _SENTENCES.get(kind, _ANY_OTHER_SENTENCE)}

    def message(self, message: Json) -> Json:
        return text_message(message) if self.view == "text" else message

    def call(self, call: Json, *, waiting: bool) -> Json:
        """A `generation.tool` event, or an item of `pending_calls`."""
        if self.view == "full" or (waiting and self.judges_calls):
            return call
        return _only(call, _CALL_FIELDS)

    def events(self, events: Iterable[Json]) -> list[Json]:
        return [self._event(event) for event in (text_events(events) if self.view == "text" else events)]

    def encoded_events(self, events: bytes) -> bytes:
        """The same for a frame's JSON. Nearly every frame passes unparsed, which keeps fan-out cheap."""
        if self.view == "full" and (self.whole_errors or b'"error"' not in events):
            return events
        return dumps(self.events(loads(events)))

    def _event(self, event: Json) -> Json:
        if event["type"] == "generation.tool":
            return self.call(event, waiting=event["state"] == "waiting")
        if event["type"].startswith("generation.") and event.get("error"):
            return {**event, "error": self.error(event["error"])}
        return event


EVERYTHING = Sight(whole_errors=True)  # what an API key sees


def _only(source: Json, names: Iterable[str]) -> Json:
    return {name: source[name] for name in names if name in source}


def _block(block: Json) -> Json:
    # A hidden block keeps its place, so that indexes hold and the usual fold works.
    return {"type": "text", "text": block.get("text", "")} if block["type"] == "text" else {"type": "hidden"}


def text_message(message: Json) -> Json:
    return {**_only(message, _MESSAGE_FIELDS), "content": [_block(b) for b in message.get("content") or []]}


def text_events(events: Iterable[Json]) -> list[Json]:
    """Cut Claude's events down to their text. Tidewire's own events are left for `Sight` to judge."""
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
                shown.append(event)
    return shown
