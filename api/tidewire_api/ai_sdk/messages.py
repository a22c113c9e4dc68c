"""A stored turn as the UI messages that `useChat` starts from. No I/O.

The answer is built from the chunks that its stream would send, so a reload shows what the stream did.
"""

import base64
from collections.abc import Iterable, Iterator

from tidewire.protocol.fold import without
from tidewire.protocol.jsonio import Json
from tidewire_api.ai_sdk.results import client_results
from tidewire_api.ai_sdk.stream import UiStream
from tidewire_core.store.records import Record

_TOOL_STATES = {
    "tool-input-start": "input-streaming",
    "tool-input-available": "input-available",
    "tool-input-error": "output-error",
    "tool-approval-request": "approval-requested",
    "tool-approval-response": "approval-responded",
    "tool-output-available": "output-available",
    "tool-output-error": "output-error",
    "tool-output-denied": "output-denied",
}


def ui_messages(record: Record, input: list[Json] | None, events: list[Json]) -> list[Json]:
    """The generation's own new messages, and then its answer, which has the generation's id."""
    asked = [
        {"id": f"{record.id}-input-{number}", "role": message["role"], "parts": parts}
        for number, message in enumerate(input or [])
        if (parts := list(_input_parts(message)))
    ]
    ui = UiStream(record.id, record.options.get("run_tools", ()), client_results(record.state()))
    chunks = [chunk for event in events for chunk in ui.translate(event)]
    if record.status == "requires_action":
        chunks += ui.pause()
    metadata = next(
        (c["messageMetadata"] for c in chunks if "messageMetadata" in c), {"status": record.status}
    )
    return [
        *asked,
        {"id": record.id, "role": "assistant", "metadata": metadata, "parts": _answer_parts(chunks)},
    ]


def _input_parts(message: object) -> Iterator[Json]:
    """A request is stored before upstream has judged it, so any part of it may be malformed."""
    match message:
        case {"role": str(), "content": str(text)}:
            yield {"type": "text", "text": text}
        case {"role": str(), "content": list(blocks)}:
            yield from filter(None, map(_input_part, blocks))


def _input_part(block: object) -> Json | None:
    match block:
        case {"type": "text", "text": str(text)}:
            return {"type": "text", "text": text}
        case {"type": "image" | "document" as kind, "source": source, **rest} if file := _file(kind, source):
            return {"type": "file", **file, **({"filename": rest["title"]} if rest.get("title") else {})}
    return None


def _file(kind: object, source: object) -> Json | None:
    match source:
        case {"type": "base64", "media_type": str(media), "data": str(data)}:
            return {"mediaType": media, "url": f"data:{media};base64,{data}"}
        case {"type": "text", "data": str(text)}:
            data = base64.b64encode(text.encode(errors="replace")).decode()
            return {"mediaType": "text/plain", "url": f"data:text/plain;base64,{data}"}
        case {"type": "url", "url": str(url)}:
            return {"mediaType": "image/*" if kind == "image" else "application/pdf", "url": url}
    return None


def _answer_parts(chunks: Iterable[Json]) -> list[Json]:
    """A stored generation is replayed without resets, so no step is ever undone."""
    parts: list[Json] = []
    by_id: dict[str, Json] = {}
    for chunk in chunks:
        match kind := chunk["type"]:
            case "start-step":
                parts.append({"type": "step-start"})
            case "text-start" | "reasoning-start":
                by_id[chunk["id"]] = {"type": kind.removesuffix("-start"), "text": "", "state": "streaming"}
                parts.append(by_id[chunk["id"]])
            case "text-delta" | "reasoning-delta":
                by_id[chunk["id"]]["text"] += chunk["delta"]
            case "text-end" | "reasoning-end":
                by_id[chunk["id"]]["state"] = "done"
            case "source-url" | "source-document":
                parts.append(chunk)
            case "tool-approval-request":
                by_id[chunk["approvalId"]] = part = by_id[chunk["toolCallId"]]
                part.update(state=_TOOL_STATES[kind], approval={"id": chunk["approvalId"]})
            case "tool-approval-response":
                part = by_id[chunk["approvalId"]]
                part.update(
                    state=_TOOL_STATES[kind], approval=part["approval"] | {"approved": chunk["approved"]}
                )
            case _ if kind in _TOOL_STATES:
                if kind == "tool-input-start":
                    by_id[chunk["toolCallId"]] = {"type": f"tool-{chunk['toolName']}"}
                    parts.append(by_id[chunk["toolCallId"]])
                by_id[chunk["toolCallId"]].update(
                    without(chunk, ("type", "toolName")), state=_TOOL_STATES[kind]
                )
    return parts
