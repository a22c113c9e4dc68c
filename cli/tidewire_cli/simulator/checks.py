"""Refuse what the Messages API refuses. Kept apart from the worker's rules, to catch them out."""

import hashlib
import json
import re
from collections.abc import Container
from typing import Any

from tidewire.errors import InvalidRequest
from tidewire.protocol.jsonio import Json

_BLOCK_FIELDS = {"incomplete", "partial_json"}
_THINKING = ("thinking", "redacted_thinking")
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
_ASSISTANT_ONLY = (*_THINKING, *_SERVER_CALLS, "tool_use")
_RESULT_BLOCKS = ("text", "image", "document", "search_result", "tool_reference", "browser_state")
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_CACHE_MARKS = 4
_CALL_ID = re.compile(r"[a-zA-Z0-9_-]+")
_TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")


class CodedError(InvalidRequest):
    """An error that the SDKs act on by its `details.error_code`."""

    def __init__(self, code: str, message: str, *, not_found: bool = False) -> None:
        super().__init__(message)
        self._code = code
        if not_found:
            self.type, self.status = "not_found_error", 404

    @property
    def detail(self) -> Json:
        return {**super().detail, "details": {"error_code": self._code}}


def blocks_of(message: Json) -> list[Json]:
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def signature(thinking: str, before: list[Json]) -> str:
    """Like the real ones, it is tied to the messages that came before."""
    turns = [[message["role"], _without_cache_marks(blocks_of(message))] for message in before]
    return "sim-" + hashlib.sha256(json.dumps([thinking, turns], sort_keys=True).encode()).hexdigest()


def _without_cache_marks(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_cache_marks(item) for name, item in value.items() if name != "cache_control"}
    return [_without_cache_marks(item) for item in value] if isinstance(value, list) else value


def thinks(request: Json) -> bool:
    return isinstance(request.get("thinking"), dict) and request["thinking"].get("type") != "disabled"


def prefill_of(request: Json) -> str | None:
    last = request["messages"][-1]
    blocks = blocks_of(last)
    paused = any(block["type"] == "server_tool_use" for block in blocks) and blocks[-1]["type"] != "text"
    if last["role"] != "assistant" or paused:
        return None
    return str(blocks[-1].get("text", ""))


def _takes_prefill(model: str) -> bool:
    numbers = [int(number) for number in re.findall(r"(?<![0-9])[0-9]{1,2}(?![0-9])", model)]
    return "claude-" in model and bool(numbers) and numbers[:2] <= [4, 5]


def resumption_token(request: Json, content: list[Json]) -> str | None:
    """The token that continues a turn which paused at the end of `content`, if the request wants one."""
    return f"resume-{content[-1].get('id')}" if _resumes(request) else None


def _resumes(request: Json) -> bool:
    return isinstance(request.get("resumption"), dict) and request["resumption"].get("type") == "enabled"


def check(request: Json, replayed_signatures: Container[str] = (), *, gateway: bool = False) -> None:
    """Raise InvalidRequest if the API would answer this body with a 400. It does no I/O.

    A `gateway` also takes back thinking with no signature, and call ids that repeat or hold any character.
    """
    for name, kind in (("model", str), ("max_tokens", int), ("messages", list)):
        if not isinstance(request.get(name), kind):
            raise InvalidRequest(f"{name}: Field required")
    messages = request["messages"]
    if not messages:
        raise InvalidRequest("messages: at least one message is required")
    for number, message in enumerate(messages):
        _check_shape(message, f"messages.{number}")
    if messages[0]["role"] != "user" and blocks_of(messages[0])[0]["type"] != "compaction":
        raise InvalidRequest("messages: the first message must use the user role")
    for number, message in enumerate(messages):
        for block in blocks_of(message):
            _check_block(block, f"messages.{number}")
            if block["type"] == "thinking" and (block.get("signature") or not gateway):
                _check_signature(block, messages[:number], replayed_signatures)
    served = [_after_fallback(message, _resumes(request)) for message in messages]
    _check_pairs(served)
    _check_server_pairs(messages)
    _check_cache_marks(request)
    if not gateway:
        _check_call_ids(messages)
    _check_tools(request)
    _check_ending(request)


def _is_block(block: Any) -> bool:
    return isinstance(block, dict) and isinstance(block.get("type"), str)


def _check_shape(message: Any, where: str) -> None:
    if not isinstance(message, dict) or message.get("role") not in ("user", "assistant", "system"):
        raise InvalidRequest(f"{where}.role: must be user or assistant")
    content = message.get("content")
    if not isinstance(content, str | list) or not content:
        raise InvalidRequest(f"{where}: all messages must have non-empty content")
    blocks = blocks_of(message)
    if not all(map(_is_block, blocks)):
        raise InvalidRequest(f"{where}.content: each block needs a type")
    misplaced = ("tool_result",) if message["role"] == "assistant" else _ASSISTANT_ONLY
    for block in blocks:
        if block["type"] in misplaced:
            raise InvalidRequest(f"{where}: a {message['role']} message cannot hold `{block['type']}` blocks")
    if blocks[-1]["type"] in _THINKING:
        raise InvalidRequest(f"{where}: the final block in an assistant message cannot be thinking")


def _check_block(block: Json, where: str) -> None:
    kind = block["type"]
    if extra := _BLOCK_FIELDS & block.keys():
        raise InvalidRequest(f"{where}.{min(extra)}: Extra inputs are not permitted")
    if kind == "text" and not (isinstance(block.get("text"), str) and block["text"].strip()):
        raise InvalidRequest(f"{where}: text content blocks must be non-empty")
    if kind in ("tool_use", *_SERVER_CALLS):
        if not isinstance(block.get("id"), str) or not isinstance(block.get("name"), str):
            raise InvalidRequest(f"{where}.{kind}: needs an id and a name")
        if not isinstance(block.get("input"), dict):
            raise InvalidRequest(f"{where}.{kind}.input: Input should be a valid dictionary")
    if kind in ("image", "document"):
        source = block.get("source")
        if not isinstance(source, dict) or "type" not in source:
            raise InvalidRequest(f"{where}.{kind}.source: Field required")
        if kind == "image" and source["type"] == "base64" and source.get("media_type") not in _IMAGE_TYPES:
            raise InvalidRequest(f"{where}.image.source.media_type: must be one of {', '.join(_IMAGE_TYPES)}")
    if kind == "tool_result":
        _check_result(block, f"{where}.tool_result")


def _check_result(result: Json, where: str) -> None:
    content = result.get("content", [])
    if not isinstance(content, str | list):
        raise InvalidRequest(f"{where}.content: must be a string or a list of content blocks")
    if result.get("is_error") and not content:
        raise InvalidRequest(f"{where}: content cannot be empty if `is_error` is true")
    for block in content if isinstance(content, list) else ():
        if not _is_block(block) or block["type"] not in _RESULT_BLOCKS:
            raise InvalidRequest(f"{where}.content: each block must be one of {', '.join(_RESULT_BLOCKS)}")
        _check_block(block, where)


def _check_signature(block: Json, before: list[Json], replayed: Container[str]) -> None:
    given = str(block.get("signature"))
    if given not in replayed and given != signature(block.get("thinking", ""), before):
        raise InvalidRequest(f"messages.{len(before)}: Invalid `signature` in `thinking` block")


def _after_fallback(message: Json, resumes: bool) -> Json:
    """Leave out the calls of a model that declined. They may be sent back only with resumption on."""
    blocks = blocks_of(message)
    handover = max((number for number, block in enumerate(blocks) if block["type"] == "fallback"), default=0)
    if not resumes and any(block["type"] == "tool_use" for block in blocks[:handover]):
        raise InvalidRequest("messages: a `tool_use` block cannot come before a `fallback` block")
    return {**message, "content": blocks[handover:]}


def _check_cache_marks(request: Json) -> None:
    marked = [request, *(block for message in request["messages"] for block in blocks_of(message))]
    for name in ("system", "tools"):
        marked += request[name] if isinstance(request.get(name), list) else []
    if sum(isinstance(part, dict) and bool(part.get("cache_control")) for part in marked) > _CACHE_MARKS:
        raise InvalidRequest(f"A maximum of {_CACHE_MARKS} blocks with cache_control may be provided.")


def _check_pairs(messages: list[Json]) -> None:
    """Each tool_use is answered at the very start of the user turn that follows, and nothing else is."""
    waiting: list[Any] = []
    asked = 0
    for number, message in enumerate(messages):
        for block in blocks_of(message):
            if block["type"] == "tool_result":
                if block.get("tool_use_id") not in waiting:
                    raise InvalidRequest(
                        f"messages.{number}: unexpected `tool_use_id` in `tool_result` block"
                    )
                waiting.remove(block.get("tool_use_id"))
            elif waiting and number != asked:
                raise InvalidRequest(
                    f"messages.{asked}: `tool_use` ids were found without `tool_result` blocks"
                )
            elif block["type"] == "tool_use":
                asked = number
                waiting.append(block.get("id"))
    if waiting:
        raise InvalidRequest(f"messages.{asked}: `tool_use` ids were found without `tool_result` blocks")


def _check_server_pairs(messages: list[Json]) -> None:
    """A server call has its result before the user says anything but the results of their own tools."""
    waiting: list[Any] = []
    for number, message in enumerate(messages):
        for block in blocks_of(message):
            kind = block["type"]
            if kind in _SERVER_CALLS:
                waiting.append(block["id"])
            elif kind.endswith("_tool_result"):
                if block.get("tool_use_id") not in waiting:
                    raise InvalidRequest(f"messages.{number}: unexpected `tool_use_id` in `{kind}` block")
                waiting.remove(block["tool_use_id"])
            elif waiting and message["role"] == "user" and kind != "tool_result":
                raise InvalidRequest(f"messages.{number}: server tool use `{waiting[0]}` has no result block")


def _check_call_ids(messages: list[Json]) -> None:
    ids = [block["id"] for message in messages for block in blocks_of(message) if block["type"] == "tool_use"]
    if not all(map(_CALL_ID.fullmatch, ids)):
        raise InvalidRequest(f"messages: `tool_use` ids must match {_CALL_ID.pattern}")
    if len(set(ids)) < len(ids):
        raise InvalidRequest("messages: `tool_use` ids must be unique")


def _check_tools(request: Json) -> None:
    tools = request.get("tools") or []
    if not isinstance(tools, list) or not all(isinstance(tool, dict) for tool in tools):
        raise InvalidRequest("tools: must be a list of objects")
    names = [str(tool["name"]) for tool in tools if "name" in tool]
    if not all(map(_TOOL_NAME.fullmatch, names)):
        raise InvalidRequest(f"tools: names must match {_TOOL_NAME.pattern}")
    if len(set(names)) < len(names):
        raise InvalidRequest("tools: Tool names must be unique.")
    choice = request.get("tool_choice")
    if isinstance(choice, dict) and choice.get("type") == "tool" and choice.get("name") not in names:
        raise InvalidRequest("tool_choice: that tool is not among `tools`")


def _check_ending(request: Json) -> None:
    last = request["messages"][-1]
    if (prefill := prefill_of(request)) is not None:
        if not _takes_prefill(request["model"]) or thinks(request):
            raise InvalidRequest("This model does not support prefill here. End with a user message.")
        if prefill != prefill.rstrip():
            raise InvalidRequest("messages: final assistant content cannot end with trailing whitespace")
    elif token := resumption_token(request, blocks_of(last)):
        given = request["resumption"].get("token")
        if last["role"] == "assistant" and given != token:
            code = "resumption_token_invalid" if given else "resumption_token_required"
            raise CodedError(code, "Only the paused response's token can continue it.")
        if last["role"] == "user" and given:
            raise CodedError("resumption_token_unusable", "A new turn cannot have a resumption token.")
