"""Refuse what the Messages API refuses. Kept apart from the worker's rules, to catch them out."""

import hashlib
import json
import re
from collections.abc import Container
from typing import Any

from tidewire.errors import InvalidRequest
from tidewire.protocol.jsonio import Json

_BLOCK_FIELDS = {"incomplete", "partial_json"}


def blocks_of(message: Json) -> list[Json]:
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def signature(thinking: str, before: list[Json]) -> str:
    """Like the real ones, it is tied to the messages that came before."""
    return "sim-" + hashlib.sha256(json.dumps([thinking, before], sort_keys=True).encode()).hexdigest()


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
    return model.startswith("claude-") and bool(numbers) and numbers[:2] <= [4, 5]


def check(request: Json, replayed_signatures: Container[str]) -> None:
    for name, kind in (("model", str), ("max_tokens", int), ("messages", list)):
        if not isinstance(request.get(name), kind):
            raise InvalidRequest(f"{name}: Field required")
    messages = request["messages"]
    if not messages:
        raise InvalidRequest("messages: at least one message is required")
    for number, message in enumerate(messages):
        _check_shape(message, f"messages.{number}")
    for number, message in enumerate(messages):
        for block in blocks_of(message):
            _check_block(block, f"messages.{number}", messages[:number], replayed_signatures)
    _check_pairs(messages)
    if (prefill := prefill_of(request)) is not None:
        if not _takes_prefill(request["model"]) or thinks(request):
            raise InvalidRequest("This model does not support prefill here. End with a user message.")
        if prefill != prefill.rstrip():
            raise InvalidRequest("messages: final assistant content cannot end with trailing whitespace")


def _check_shape(message: Any, where: str) -> None:
    if not isinstance(message, dict) or message.get("role") not in ("user", "assistant", "system"):
        raise InvalidRequest(f"{where}.role: must be user or assistant")
    content = message.get("content")
    if not isinstance(content, str | list) or not content:
        raise InvalidRequest(f"{where}: all messages must have non-empty content")
    if not all(
        isinstance(block, dict) and isinstance(block.get("type"), str) for block in blocks_of(message)
    ):
        raise InvalidRequest(f"{where}.content: each block needs a type")
    if blocks_of(message)[-1]["type"] in ("thinking", "redacted_thinking"):
        raise InvalidRequest(f"{where}: the final block in an assistant message cannot be thinking")


def _check_block(block: Json, where: str, before: list[Json], replayed: Container[str]) -> None:
    if extra := _BLOCK_FIELDS & block.keys():
        raise InvalidRequest(f"{where}.{min(extra)}: Extra inputs are not permitted")
    if block["type"] == "text" and not str(block.get("text") or "").strip():
        raise InvalidRequest(f"{where}: text content blocks must be non-empty")
    if block["type"] == "thinking":
        given = str(block.get("signature"))
        if given not in replayed and given != signature(block.get("thinking", ""), before):
            raise InvalidRequest(f"{where}: Invalid `signature` in `thinking` block")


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
