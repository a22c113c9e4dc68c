"""Compose the Message that a request gets. The same request always gets the same text."""

import random
import re
import secrets
from typing import Any

from tidewire.protocol.jsonio import Json
from tidewire_cli.simulator import billing
from tidewire_cli.simulator.checks import blocks_of, prefill_of, resumption_token, signature, thinks
from tidewire_cli.simulator.script import Call, Script

_VOCABULARY = (
    "tide harbour current anchor signal lantern channel ferry chart beacon drift shore wave keel salt north "
    "quiet steady carries meets turns follows reaches holds the a of and under past every café naïve 潮 🌊"
)

_STOCK_ANSWER = (
    "This is a simulated answer, and no model wrote it. It did take the same path that a real one would.\n\n"
    "The API stored your request in Redis, and a Celery worker claimed it. That worker is reading this "
    "stream now, joining its deltas into one frame for each window, and adding each frame to a log as it "
    "publishes it. The broadcaster passes the same bytes on to everyone who is watching.\n\n"
    "Each viewer is only a cursor into that log, so it carries on from where it was, with **no word lost "
    "and none repeated**. While this is arriving, you can:\n\n"
    "- reload the page, or open a second tab\n"
    "- drop the socket\n"
    "- close every tab, and the answer still runs to its end\n\n"
    "A backend asks for one like this:\n\n"
    "```python\ngeneration = await client.create(request)\n```\n\n"
    "To hear from Claude itself, set ANTHROPIC_API_KEY and start again with: tidewire dev --live"
)
_STOCK_THOUGHT = "This thinking is simulated too. I'll explain how the answer travels."
_PREAMBLE = "Of course! Here is the rest of my answer:\n\n"
# The ids of server calls that are answered within their own turn, and so don't mark a pause.
_ANSWERED_AT_ONCE = "srvtoolu_sim"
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
    return _QUOTED.search(str(blocks_of(message)[-1].get("text"))) if message["role"] == "user" else None


def turn_of(messages: list[Json]) -> int:
    """How many turns have been taken since the user last spoke."""
    turn = 0
    for message in reversed(messages):
        blocks = blocks_of(message)
        kinds = [block["type"] for block in blocks]
        if message["role"] == "assistant":
            server_calls = [str(block.get("id")) for block in blocks if block["type"] == "server_tool_use"]
            turn += sum(not id.startswith(_ANSWERED_AT_ONCE) for id in server_calls) + ("tool_use" in kinds)
        elif message["role"] == "user" and "tool_result" not in kinds and not _quoted(message):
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


def _text(request: Json, script: Script, turn: int, calls: list[Call]) -> str:
    if script.words is not None:
        text = words(script.words, f"{script.key}:{turn}")
    elif script.text is not None:
        text = script.text
    else:
        text = "Let me look that up.\n\n" if calls else _STOCK_ANSWER
    if (prefill := prefill_of(request)) is not None:
        return text.removeprefix(prefill)
    if not (quoted := _quoted(request["messages"][-1])):
        return text
    repeated, rest = quoted[2], text.removeprefix(quoted[1].rstrip())
    return {
        "obey": repeated + rest,
        "restart": text,
        "preamble": _PREAMBLE + repeated + rest,
        "echo": quoted[0] + rest,
        "no_repeat": rest,
    }[script.continuation]


def _thinking(request: Json, script: Script) -> list[Json]:
    asked = thinks(request) or script.thinking is not None or script.hidden_thinking is not None
    if not asked or request["messages"][-1]["role"] == "assistant":
        return []
    thought = _STOCK_THOUGHT if script.thinking is None else script.thinking
    if script.hidden_thinking is not None:
        thought = ""
    block = {"type": "thinking", "thinking": thought}
    return [block if script.unsigned else {**block, "signature": signature(thought, request["messages"])}]


def _text_and_calls(text: str, calls: list[Call]) -> list[Json]:
    content: list[Json] = [{"type": "text", "text": text}] if text else []
    for call in calls:
        id = call.id or f"toolu_{secrets.token_hex(12)}"
        block = {"type": "tool_use", "id": id, "name": call.name, "input": call.input}
        if call.raw is not None:
            block |= {"input": {}, "incomplete": True, "partial_json": call.raw}
        content.append(block)
    return content


def _server_call(name: str, input: Json, result: Any) -> list[Json]:
    id = _ANSWERED_AT_ONCE + secrets.token_hex(10)
    return [
        {"type": "server_tool_use", "id": id, "name": name, "input": input},
        {"type": f"{name}_tool_result", "tool_use_id": id, "content": result},
    ]


def _server_work(request: Json, script: Script) -> list[Json]:
    """What the API does by itself before the answer's text."""
    content: list[Json] = []
    if fallback := script.fallback:
        content += _text_and_calls(fallback.text, fallback.calls)
        content.append(
            {
                "type": "fallback",
                "from": {"model": request["model"]},
                "to": {"model": fallback.model},
                "trigger": {"type": "refusal", "category": None},
            }
        )
    for number in range(script.searches):
        page = {
            "type": "web_search_result",
            "url": f"https://example.com/tides/{number}",
            "title": "Tide tables",
            "encrypted_content": "simulated",
        }
        content += _server_call("web_search", {"query": "tides"}, [page])
    if script.advisor:
        content += _server_call("advisor", {}, {"type": "advisor_result", "text": "Begin with the moon."})
    return content


def compose(request: Json, script: Script, input_usage: Json) -> Json:
    messages = request["messages"]
    turn = turn_of(messages)
    calls = _calls(request, script, turn - script.pauses) if turn >= script.pauses else []
    text = _text(request, script, turn, calls)
    stop_reason = "tool_use" if calls else "pause_turn" if turn < script.pauses else "end_turn"
    if billing.tokens(len(text)) > request["max_tokens"]:
        text, calls, stop_reason = text[: billing.characters(request["max_tokens"])], [], "max_tokens"

    content = _thinking(request, script)
    if turn == 0 and messages[-1]["role"] != "assistant" and not _quoted(messages[-1]):
        summary = [{"type": "compaction", "content": "We spoke of the tides."}] if script.compaction else []
        content = summary + content + _server_work(request, script)
    last = blocks_of(messages[-1])[-1]
    if last["type"] == "server_tool_use":
        content.append({"type": "web_search_tool_result", "tool_use_id": last.get("id"), "content": []})
    content += _text_and_calls(text, calls)
    if stop_reason == "pause_turn":
        id = f"srvtoolu_{secrets.token_hex(12)}"
        content.append(
            {"type": "server_tool_use", "id": id, "name": "web_search", "input": {"query": "tides"}}
        )
    takers = [block["to"]["model"] for block in content if block["type"] == "fallback"]
    message = {
        "id": f"msg_sim{secrets.token_hex(10)}",
        "type": "message",
        "role": "assistant",
        "model": takers[-1] if takers else request["model"],
        "content": content,
        "stop_reason": script.stop_reason or stop_reason,
        "stop_sequence": None,
        "usage": billing.usage(content, script, input_usage),
    }
    if turn < len(script.containers) and script.containers[turn]:
        message["container"] = {"id": script.containers[turn], "expires_at": "2100-01-01T00:00:00Z"}
    if stop_reason == "pause_turn" and (token := resumption_token(request, content)):
        message["stop_details"] = {"type": "pause_turn", "resumption": {"type": "available", "token": token}}
    return message
