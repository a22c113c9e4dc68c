"""Translate a Chat Completions answer into the bytes of a Messages stream. No I/O.

Text is passed on as it comes. Tool calls are held until the answer ends, because servers differ in how they
cut, number and interleave them, while clients of the Messages API expect one block after another. A model's
reasoning is treated as hidden thinking: Claude would refuse it in a later request, as it has no signature.
"""

import re
import secrets
from codecs import BOM_UTF8
from dataclasses import dataclass, field, replace
from typing import Any

from tidewire.protocol.events import block_delta, block_start, block_stop
from tidewire.protocol.jsonio import Json, dumps, parse
from tidewire.protocol.sse import SseParser
from tidewire_core.generation.recovery import Failure
from tidewire_worker.upstreams import failures

# The most that is held back at once: tool calls, one unfinished event, or an answer that isn't streamed.
MAX_HELD_BYTES = 32 * 1024 * 1024

# The servers' words for how an answer ended. Any other word might hide a cut, so it fails the attempt.
_STOP_REASONS = {
    **dict.fromkeys(("stop", "stop_sequence", "eos", "eos_token", "end_turn"), "end_turn"),
    **dict.fromkeys(("tool_calls", "tool_call", "tool_use"), "end_turn"),  # the calls themselves tell
    **dict.fromkeys(("length", "model_length", "max_tokens"), "max_tokens"),
    "content_filter": "refusal",
}
_GAVE_UP = ("abort", "insufficient_system_resource")
_BLANK = b" \t\r\n" + BOM_UTF8
_VALID_ID = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_PING = {"type": "ping"}


@dataclass
class _ToolCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)


class ChatStream:
    """The events before a failure still count, so `feed` and `end` return those, and `check` raises it."""

    def __init__(self, request: Json) -> None:
        self._failure: Failure | None = None
        self._model = request["model"]
        self._used_ids = {call["id"] for turn in request["messages"] for call in turn.get("tool_calls", ())}
        self._parser = SseParser()
        self._is_stream: bool | None = None
        self._unstreamed: list[bytes] = []
        self._unparsed_bytes = self._call_bytes = 0
        self._started = self._in_text = self._refused = self._ended = False
        self._calls: list[_ToolCall] = []
        self._call_at: dict[Any, _ToolCall] = {}
        self._ending: Json | None = None
        self._usage: Json = {}

    @property
    def finished(self) -> bool:
        """Whether the model has said why it stopped. Only the usage can follow that."""
        return self._ending is not None

    def check(self) -> None:
        if failure := self._failure:
            self._failure = None
            # Usage comes last, so what an answer cost until it failed has to be estimated, as for a break.
            has_output = self._in_text or self._calls
            raise replace(failure, kind="broken") if has_output and failure.kind == "refused" else failure

    def feed(self, chunk: bytes) -> bytes:
        """Never returns nothing, so that the reader can tell a busy upstream from a silent one."""
        if self._is_stream is None and (opening := chunk.lstrip(_BLANK)):
            self._is_stream = not opening.startswith((b"{", b"[", b"<"))
        if not self._is_stream:
            self._unstreamed.append(chunk)
        finished = self._parser.feed_named(chunk) if self._is_stream else []
        self._unparsed_bytes = 0 if finished else self._unparsed_bytes + len(chunk)
        if self._unparsed_bytes + self._call_bytes > MAX_HELD_BYTES:
            raise _malformed(f"holds back more than {MAX_HELD_BYTES} bytes")
        return _encode(self._read_events(finished))

    def end(self) -> bytes:
        """The body is over. An answer that never said why it stopped is left unfinished."""
        events: list[Json] = []
        if self._is_stream:
            # The last event may lack its blank line, or it may have been cut off.
            last = self._parser.feed_named(b"\n\n")
            events = self._read_events([(name, data) for name, data in last if _is_json(data)])
        elif self._is_stream is not None:
            events = self._read_document(b"".join(self._unstreamed).lstrip(_BLANK))
        return _encode(events if self._failure else [*events, *self._close()])

    def _read_events(self, named: list[tuple[bytes, bytes]]) -> list[Json]:
        events: list[Json] = []
        try:
            for name, data in named:
                if name == b"error":
                    raise failures.of_body(data)
                if data.strip() == b"[DONE]":
                    events += self._close()
                    break
                if data.lstrip().startswith((b"{", b"[")):  # Anything else is a keep-alive.
                    events += self._read(data)
        except Failure as failure:
            self._failure = failure
        return events

    def _read_document(self, body: bytes) -> list[Json]:
        if body.startswith(b"<"):  # a proxy's own page
            raise failures.of_body(body)
        return self._read(body)

    def _read(self, data: bytes) -> list[Json]:
        try:
            chunk = parse(data)
            if not isinstance(chunk, dict) or chunk.get("error") or chunk.get("object") == "error":
                raise failures.of_error(chunk)
            if not self._is_stream and "choices" not in chunk:
                raise failures.of_error(chunk)
            return self._read_chunk(chunk)
        except (ValueError, TypeError, KeyError, AttributeError):
            raise _malformed("isn't Chat Completions") from None

    def _read_chunk(self, chunk: Json) -> list[Json]:
        if chunk.get("usage"):
            self._usage = _usage(chunk["usage"])
        if not chunk.get("choices"):
            return []
        choice = chunk["choices"][0]
        delta = choice.get("delta") or choice.get("message") or {}
        events = [] if self._started else [self._start()]
        self._refused = self._refused or bool(delta.get("refusal"))
        if text := (delta.get("content") or "") + (delta.get("refusal") or ""):
            if not self._in_text:
                events.append(block_start(0, {"type": "text", "text": ""}))
                self._in_text = True
            events.append(block_delta(0, "text_delta", text))
        for position, piece in enumerate(delta.get("tool_calls") or ()):
            self._add_to_call(piece if self._is_stream else piece | {"index": position})
        if choice.get("finish_reason"):
            self._ending = _ending_of(choice)
        return events

    def _start(self) -> Json:
        self._started = True
        message = {
            "id": f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": self._model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            # Chat Completions reports usage only at the end.
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }
        return {"type": "message_start", "message": message}

    def _add_to_call(self, piece: Json) -> None:
        id, function = piece.get("id") or "", piece.get("function") or {}
        call = self._call_at.get(piece.get("index"))
        # Some servers give every call the same index, or none, so a new name with a new id is a new call.
        opens_a_call = bool(id and function.get("name"))
        if call is None or (opens_a_call and call.name and (id != call.id or "index" not in piece)):
            call = self._call_at[piece.get("index")] = _ToolCall()
            self._calls.append(call)
        call.id = call.id or id
        if (name := function.get("name") or "") != call.name:
            call.name += name
        arguments = function.get("arguments") or ""
        call.arguments.append(arguments if isinstance(arguments, str) else dumps(arguments).decode())
        self._call_bytes += len(id) + len(name) + len(call.arguments[-1]) + 1

    def _close(self) -> list[Json]:
        if self._ending is None or self._ended:
            return []
        self._ended = True
        events = [block_stop(0)] if self._in_text else []
        for index, call in enumerate(self._calls, len(events)):
            if not call.name:
                raise _malformed("has a tool call with no name")
            block = {"type": "tool_use", "id": self._id_for(call), "name": call.name, "input": {}}
            arguments = block_delta(index, "input_json_delta", "".join(call.arguments))
            events += [block_start(index, block), arguments, block_stop(index)]
        ending = {"type": "message_delta", "delta": self._stop(self._ending), "usage": self._usage}
        return [*events, ending, {"type": "message_stop"}]

    def _id_for(self, call: _ToolCall) -> str:
        """Claude takes a call back only if its id is plain, and no other call in the request has it."""
        usable = _VALID_ID.fullmatch(call.id) and call.id not in self._used_ids
        id = call.id if usable else f"toolu_{secrets.token_hex(12)}"
        self._used_ids.add(id)
        return id

    def _stop(self, ending: Json) -> Json:
        if self._refused:
            return _stopped("refusal")
        if self._calls and ending["stop_reason"] in ("end_turn", "stop_sequence"):
            return _stopped("tool_use")
        return ending


def _stopped(reason: str, sequence: str | None = None) -> Json:
    return {"stop_reason": reason, "stop_sequence": sequence}


def _ending_of(choice: Json) -> Json:
    word = str(choice["finish_reason"]).lower()
    if word == "error":
        raise failures.of_error(choice)
    if word not in _STOP_REASONS:
        message = f"Upstream ended its answer with the finish_reason `{word[:100]}`."
        raise Failure("broken", "api_error", message, retryable=word in _GAVE_UP)
    if word == "stop" and isinstance(sequence := choice.get("stop_reason"), str):  # as vLLM names it
        return _stopped("stop_sequence", sequence)
    return _stopped(_STOP_REASONS[word])


def _is_json(data: bytes) -> bool:
    try:
        parse(data)
    except ValueError:
        return False
    return True


def _usage(reported: Json) -> Json:
    """Chat Completions counts cached tokens within the prompt's, and the Messages API beside them."""
    details = reported.get("prompt_tokens_details") or {}
    read, written = details.get("cached_tokens") or 0, details.get("cache_write_tokens") or 0
    return {
        "input_tokens": max((reported.get("prompt_tokens") or 0) - read - written, 0),
        "cache_creation_input_tokens": written,
        "cache_read_input_tokens": read,
        "output_tokens": reported.get("completion_tokens") or 0,
    }


def _malformed(problem: str) -> Failure:
    return Failure("malformed", "upstream_protocol_error", f"Upstream's answer {problem}.", retryable=False)


def _encode(events: list[Json]) -> bytes:
    return b"".join(
        b"event: %b\ndata: %b\n\n" % (event["type"].encode(), dumps(event)) for event in events or [_PING]
    )
