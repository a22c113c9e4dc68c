"""Compose the Message that a request gets. The same request always gets the same text."""

import random
import re
import secrets
from typing import Any

from tidewire.protocol.jsonio import Json, dumps
from tidewire_cli.simulator.checks import blocks_of, prefill_of, signature, thinks
from tidewire_cli.simulator.script import Call, Script
from tidewire_core.generation.usage import estimate

_VOCABULARY = (
    "tide harbour current anchor signal lantern channel ferry chart beacon drift shore wave keel salt north "
    "quiet steady carries meets turns follows reaches holds the a of and under past every café naïve 潮 🌊"
)

_STOCK_ANSWER = (
    "This is a simulated answer, and no model wrote it. It did take the same path that a real one would.\n\n"
    "The API stored your request in Redis, and a Celery worker claimed it. That worker is reading this "
    "stream now, joining its deltas into one frame for each window, and adding each frame to a log as it "
    "publishes it. The broadcaster passes the same bytes on to everyone who is watching.\n\n"
    "Reload the page, open a second tab or drop the socket while this is arriving. Each viewer is only a "
    "cursor into that log, so it carries on from where it was, with no word lost and none repeated. Close "
    "every tab, and the answer still runs to its end.\n\n"
    "To hear from Claude itself, set ANTHROPIC_API_KEY and start again with: tidewire dev --live"
)
_QUOTED = re.compile(r"<partial_answer>\n(.*)\n</partial_answer>.*<resume_from>(.*)</resume_from>", re.DOTALL)
_EXAMPLES: dict[Any, Any] = {
    "string": "Lisbon",
    "integer": 3,
    "number": 1.5,
    "boolean": True,
    "array": [],
    "object": {},
}


def words(count: int, seed: str) -> str:
    return " ".join(random.Random(seed).choices(_VOCABULARY.split(), k=count))


def _quoted(message: Json) -> re.Match[str] | None:
    return _QUOTED.search(message["content"]) if isinstance(message["content"], str) else None


def _turn(messages: list[Json]) -> int:
    """How many turns have been taken since the user last spoke."""
    turn = 0
    for message in reversed(messages):
        kinds = [block["type"] for block in blocks_of(message)]
        if message["role"] == "assistant":
            turn += kinds.count("server_tool_use") + ("tool_use" in kinds)
        elif "tool_result" not in kinds and not _quoted(message):
            break
    return turn


def _calls(request: Json, script: Script, turn: int) -> list[Call]:
    if script.tools is not None:
        return script.tools[turn] if turn < len(script.tools) else []
    offered = [
        tool for tool in request.get("tools") or [] if isinstance(tool, dict) and "input_schema" in tool
    ]
    if turn or not offered:
        return []
    schema = offered[0]["input_schema"]
    fields = {name: schema.get("properties", {}).get(name, {}) for name in schema.get("required", [])}
    example = {
        name: field.get("enum", [_EXAMPLES.get(str(field.get("type")))])[0] for name, field in fields.items()
    }
    return [Call(name=offered[0]["name"], input=example)]


def _remainder(text: str, request: Json) -> str:
    """Go on from a prefill, or from the text that a user message quotes."""
    if (prefill := prefill_of(request)) is not None:
        return text.removeprefix(prefill)
    if quoted := _quoted(request["messages"][-1]):
        return quoted[2] + text.removeprefix(quoted[1].rstrip())
    return text


def compose(request: Json, script: Script, request_bytes: int) -> Json:
    messages = request["messages"]
    turn = _turn(messages)
    calls = _calls(request, script, turn - script.pauses) if turn >= script.pauses else []
    if script.words is not None:
        text = words(script.words, f"{script.key}:{turn}")
    elif script.text is not None:
        text = script.text
    else:
        text = "Let me look that up.\n\n" if calls else _STOCK_ANSWER
    text = _remainder(text, request)
    stop_reason = "tool_use" if calls else "pause_turn" if turn < script.pauses else "end_turn"
    if estimate(len(text)) > request["max_tokens"]:
        text, calls, stop_reason = text[: request["max_tokens"] * 4], [], "max_tokens"

    content: list[Json] = []
    if (thinks(request) or script.thinking is not None) and messages[-1]["role"] != "assistant":
        thought = (
            "This thinking is simulated too. I'll explain how the answer travels."
            if script.thinking is None
            else script.thinking
        )
        content.append({"type": "thinking", "thinking": thought, "signature": signature(thought, messages)})
    last = blocks_of(messages[-1])[-1]
    if last["type"] == "server_tool_use":
        content.append({"type": "web_search_tool_result", "tool_use_id": last.get("id"), "content": []})
    if text:
        content.append({"type": "text", "text": text})
    for call in calls:
        block = {
            "type": "tool_use",
            "id": f"toolu_{secrets.token_hex(12)}",
            "name": call.name,
            "input": call.input,
        }
        content.append(
            block
            if call.raw is None
            else {**block, "input": {}, "incomplete": True, "partial_json": call.raw}
        )
    if stop_reason == "pause_turn":
        id = f"srvtoolu_{secrets.token_hex(12)}"
        content.append(
            {"type": "server_tool_use", "id": id, "name": "web_search", "input": {"query": "tides"}}
        )
    return {
        "id": f"msg_sim{secrets.token_hex(10)}",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": content,
        "stop_reason": script.stop_reason or stop_reason,
        "stop_sequence": None,
        "usage": {
            "input_tokens": estimate(request_bytes),
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": 0,
            "output_tokens": estimate(len(text))
            + sum(estimate(len(dumps(call.input))) for call in calls)
            + 1,
        },
    }
