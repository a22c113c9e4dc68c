"""OpenAI's Chat Completions. Kept apart from the worker's translation, to catch it out."""

import time
from collections.abc import Callable

from aiohttp import web

from tidewire.errors import InvalidRequest
from tidewire.protocol.fold import text_of
from tidewire.protocol.jsonio import Json, dumps, parse
from tidewire_cli.simulator.dialects import Dialect, without_529

_FIELDS = {
    *("model", "messages", "max_tokens", "max_completion_tokens", "stream", "stream_options", "simulate"),
    *("temperature", "top_p", "stop", "user", "seed", "reasoning_effort", "response_format"),
    *("tools", "tool_choice", "parallel_tool_calls"),
}
_DEFAULT_MAX_TOKENS = 4096
_FINISH_REASONS = {"tool_use": "tool_calls", "max_tokens": "length", "refusal": "content_filter"}


class ChatCompletions(Dialect):
    request_id_header = "x-request-id"
    is_gateway = True

    def read(self, body: Json, request: web.Request) -> Json:
        if unknown := body.keys() - _FIELDS:
            raise InvalidRequest(f"Unrecognized request argument supplied: {min(unknown)}")
        try:
            functions = [tool["function"] for tool in body.get("tools", ())]
            return {
                "model": body["model"],
                "max_tokens": body.get("max_completion_tokens")
                or body.get("max_tokens", _DEFAULT_MAX_TOKENS),
                "messages": [_turn(m) for m in body["messages"] if m["role"] not in ("system", "developer")],
                "tools": [{"name": f["name"], "input_schema": f.get("parameters", {})} for f in functions],
                **{name: body[name] for name in ("stream", "stream_options", "simulate") if name in body},
            }
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InvalidRequest(f"This is not a Chat Completions request: {error!r}") from None

    def error(self, status: int, error: Json) -> tuple[object, int, dict[str, str]]:
        return _error(error.get("message"), status), without_529(status), {}

    def whole(self, message: Json) -> Json:
        calls = [
            _call(block, dumps(block["input"]).decode())
            for block in message["content"]
            if block["type"] == "tool_use"
        ]
        said = {"role": "assistant", "content": text_of([message]) or None, "tool_calls": calls or None}
        choice = {"index": 0, "message": said, "finish_reason": _finish_reason(message)}
        return {**_head(message, "chat.completion"), "choices": [choice], "usage": _usage(message["usage"])}

    def renderer(self, body: Json) -> Callable[[bytes], bytes]:
        return _Chunks(wants_usage=body.get("stream_options") == {"include_usage": True}).render


class _Chunks:
    def __init__(self, wants_usage: bool) -> None:
        self._wants_usage = wants_usage
        self._head: Json = {}
        self._call_numbers: dict[int, int] = {}

    def render(self, encoded: bytes) -> bytes:
        try:
            event = parse(encoded.partition(b"data: ")[2])
        except ValueError:  # the `garbage` fault
            return encoded
        match event:
            case {"type": "message_start", "message": message}:
                self._head = _head(message, "chat.completion.chunk")
                return self._chunk({"role": "assistant", "content": ""})
            case {"content_block": {"type": "tool_use"} as block, "index": index}:
                number = self._call_numbers[index] = len(self._call_numbers)
                return self._chunk({"tool_calls": [{"index": number, **_call(block, "")}]})
            case {"delta": {"partial_json": piece}, "index": index} if index in self._call_numbers:
                call = {"index": self._call_numbers[index], "function": {"arguments": piece}}
                return self._chunk({"tool_calls": [call]})
            case {"delta": {"text": text}}:
                return self._chunk({"content": text})
            case {"delta": {"thinking": thought}}:
                return self._chunk({"reasoning_content": thought})
            case {"type": "message_delta", "delta": ending, "usage": usage}:
                counts = _data({**self._head, "choices": [], "usage": _usage(usage)})
                return self._chunk({}, _finish_reason(ending)) + (counts if self._wants_usage else b"")
            case {"type": "message_stop"}:
                return b"data: [DONE]\n\n"
            case {"type": "error", "error": error}:
                return _data(_error(error.get("message"), 500))
        return b""

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> bytes:
        return _data(
            {**self._head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}
        )


def _turn(message: Json) -> Json:
    content = message.get("content") or []
    if message["role"] == "tool":
        result = {
            "type": "tool_result",
            "tool_use_id": message["tool_call_id"],
            "content": message["content"],
        }
        return {"role": "user", "content": [result]}
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else [*map(_block, content)]
    for call in message.get("tool_calls") or ():
        name, input = call["function"]["name"], parse(call["function"]["arguments"].encode())
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": input})
    return {"role": message["role"], "content": blocks}


def _block(part: Json) -> Json:
    if part["type"] == "image_url":
        return {"type": "image", "source": {"type": "url", "url": part["image_url"]["url"]}}
    return {"type": "text", "text": part["text"]}


def _call(block: Json, arguments: str) -> Json:
    function = {"name": block["name"], "arguments": arguments}
    return {"id": block["id"].replace("toolu_", "call_"), "type": "function", "function": function}


def _head(message: Json, kind: str) -> Json:
    id = message["id"].replace("msg_", "chatcmpl-")
    return {"id": id, "object": kind, "created": int(time.time()), "model": message["model"]}


def _finish_reason(ending: Json) -> str:
    return _FINISH_REASONS.get(ending["stop_reason"], "stop")


def _usage(usage: Json) -> Json:
    prompt, completion = usage["input_tokens"], usage["output_tokens"]
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}


def _error(message: object, status: int) -> Json:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    code = {401: "invalid_api_key", 429: "rate_limit_exceeded"}.get(status)
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def _data(value: Json) -> bytes:
    return b"data: %b\n\n" % dumps(value)
