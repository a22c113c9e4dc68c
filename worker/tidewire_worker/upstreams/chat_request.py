"""Translate a Messages request into one for Chat Completions. No I/O.

Whatever has no faithful translation is refused by name, and that includes any field that is new to us. Only
two things are left out: hints that can't change an answer, and the parts of Claude's earlier answers that
only Claude can read, such as thinking and citations.
"""

from collections.abc import Collection
from typing import Any

from tidewire.protocol.jsonio import Json, dumps
from tidewire_core.generation.recovery import Failure
from tidewire_worker.upstreams.failures import unfit

_HINTS = ("cache_control", "service_tier", "eager_input_streaming")
_SAME_FIELDS = ("temperature", "top_p", "simulate")  # `simulate` is the simulator's script
_TRANSLATED_FIELDS = (
    *_SAME_FIELDS,
    *("model", "max_tokens", "stream", "system", "messages", "stop_sequences", "metadata"),
    *("tools", "tool_choice", "output_config", "output_format", "thinking"),
)
_TEXT_FIELDS = ("type", "text", "citations", "parsed_output")  # the SDK adds the last to its own copy
_ONLY_FOR_CLAUDE = ("thinking", "redacted_thinking")
_TOOL_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


def chat_request(request: Json, model: str, max_tokens_field: str) -> Json:
    """Raises an `unfit` Failure that names what can't be translated."""
    try:
        _allow_only(request, _TRANSLATED_FIELDS, "")
        chat = {
            "model": model,
            "messages": _messages(request),
            max_tokens_field: request["max_tokens"],
            "stream": True,
            "stream_options": {"include_usage": True},
            **{name: request.get(name) for name in _SAME_FIELDS},
            "stop": request.get("stop_sequences") or None,
            "user": (request.get("metadata") or {}).get("user_id"),
            **_tool_fields(request),
            **_output_fields(request),
        }
    except (KeyError, IndexError, TypeError, AttributeError):
        raise unfit("The request isn't a valid Messages request, so it can't be translated.") from None
    return {name: value for name, value in chat.items() if value is not None}


def _lacks(what: str) -> Failure:
    return unfit(f"Chat Completions has no equivalent of {what[:200]}.")


def _allow_only(value: Json, names: Collection[str], within: str) -> None:
    for name, item in value.items():
        if name not in names and name not in _HINTS and item not in (None, [], {}):
            raise _lacks(f"`{within}{name}`")


def _blocks(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def _texts(blocks: list[Json], place: str) -> list[str]:
    for block in blocks:
        if block["type"] != "text":
            raise _lacks(f"a `{block['type']}` block in {place}")
        _allow_only(block, _TEXT_FIELDS, "text.")
    return [block["text"] for block in blocks]


def _messages(request: Json) -> list[Json]:
    if request["messages"][-1]["role"] == "assistant":
        raise _lacks("a request that ends in an assistant turn")
    system = [{"role": "system", "content": request["system"]}] if request.get("system") else []
    messages: list[Json] = []
    for message in system + request["messages"]:
        _allow_only(message, ("role", "content"), "messages.")
        translate = {"system": _system, "user": _user, "assistant": _assistant}[message["role"]]
        messages += translate(_blocks(message["content"]))
    return messages


def _system(blocks: list[Json]) -> list[Json]:
    return [{"role": "system", "content": "\n\n".join(_texts(blocks, "a system prompt"))}]


def _user(blocks: list[Json]) -> list[Json]:
    """Each tool result is a message of its own, and they come before whatever else the user says."""
    messages = [_tool_result(block) for block in blocks if block["type"] == "tool_result"]
    if parts := [_user_part(block) for block in blocks if block["type"] != "tool_result"]:
        is_one_text = len(parts) == 1 and parts[0]["type"] == "text"
        messages.append({"role": "user", "content": parts[0]["text"] if is_one_text else parts})
    return messages


def _user_part(block: Json) -> Json:
    if block["type"] != "image":
        return {"type": "text", "text": _texts([block], "a user turn")[0]}
    _allow_only(block, ("type", "source"), "image.")
    source = block["source"]
    if source["type"] == "base64":
        url = f"data:{source['media_type']};base64,{source['data']}"
    elif source["type"] == "url":
        url = source["url"]
    else:
        raise _lacks(f"an image whose source is `{source['type']}`")
    return {"type": "image_url", "image_url": {"url": url}}


def _tool_result(block: Json) -> Json:
    _allow_only(block, ("type", "tool_use_id", "content", "is_error"), "tool_result.")
    text = "\n".join(_texts(_blocks(block.get("content") or ""), "a tool result"))
    # There is no flag for a failed call, so the model is told in words.
    content = f"Error: {text}" if block.get("is_error") else text
    return {"role": "tool", "tool_call_id": block["tool_use_id"], "content": content}


def _assistant(blocks: list[Json]) -> list[Json]:
    said = [block for block in blocks if block["type"] not in (*_ONLY_FOR_CLAUDE, "tool_use")]
    text = "".join(_texts(said, "an assistant turn"))
    calls = [
        {
            "id": block["id"],
            "type": "function",
            "function": {"name": block["name"], "arguments": dumps(block["input"]).decode()},
        }
        for block in blocks
        if block["type"] == "tool_use"
    ]
    if calls:
        return [{"role": "assistant", "content": text or None, "tool_calls": calls}]
    return [{"role": "assistant", "content": text}]


def _tool_fields(request: Json) -> Json:
    choice = request.get("tool_choice")
    if not request.get("tools"):
        if choice and choice["type"] not in ("auto", "none"):
            raise _lacks("a `tool_choice` that demands a call when there are no tools")
        return {}
    fields: Json = {"tools": [_tool(tool) for tool in request["tools"]]}
    if choice:
        _allow_only(choice, ("type", "name", "disable_parallel_tool_use"), "tool_choice.")
        if choice["type"] == "tool":
            fields["tool_choice"] = {"type": "function", "function": {"name": choice["name"]}}
        else:
            fields["tool_choice"] = _TOOL_CHOICES[choice["type"]]
        if choice.get("disable_parallel_tool_use"):
            fields["parallel_tool_calls"] = False
    return fields


def _tool(tool: Json) -> Json:
    if tool.get("type") not in (None, "custom"):
        raise _lacks(f"the tool `{tool['type']}`")
    _allow_only(tool, ("type", "name", "description", "input_schema", "strict"), "tools.")
    function = {name: tool[name] for name in ("name", "description", "strict") if name in tool}
    return {"type": "function", "function": {**function, "parameters": tool["input_schema"]}}


def _output_fields(request: Json) -> Json:
    if (request.get("thinking") or {"type": "disabled"})["type"] != "disabled":
        raise _lacks("`thinking`")
    config = request.get("output_config") or {}
    _allow_only(config, ("format", "effort"), "output_config.")
    fields = {"reasoning_effort": config.get("effort")}
    if format := config.get("format") or request.get("output_format"):
        if format["type"] != "json_schema":
            raise _lacks(f"the output format `{format['type']}`")
        _allow_only(format, ("type", "schema"), "format.")
        schema = {"name": "output", "schema": format["schema"], "strict": True}
        fields["response_format"] = {"type": "json_schema", "json_schema": schema}
    return fields
