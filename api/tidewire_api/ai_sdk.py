"""Translate a generation's events into the AI SDK's UI message stream. No I/O.

A turn is a step. The SDK can undo only its current step, so when a reset reaches further back, the
finished steps that are then sent again are skipped.
"""

from collections.abc import Collection, Iterator

from tidewire.protocol.events import END_TYPES, PIECE_FIELDS
from tidewire.protocol.fold import TOOL_CALLS, Fold
from tidewire.protocol.jsonio import Json
from tidewire_core.generation.unfold import unfold

_PARTS = {"text": "text", "thinking": "reasoning"}
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool-calls",
    "refusal": "content-filter",
}


class UiStream:
    def __init__(self, id: str, worker_tools: Collection[str]) -> None:
        self._id = id
        self._worker_tools = worker_tools
        self._fold = Fold()
        self._steps = 0
        self._open: dict[int, str] = {}
        self._calls: dict[str, int] = {}  # the step of each call that the client has
        self._sources: dict[str, int] = {}

    def start(self) -> Json:
        return {"type": "start", "messageId": self._id}

    def translate(self, event: Json) -> Iterator[Json]:
        kind = event["type"]
        if kind == "message_start" and event["message"].get("content"):
            yield from self._replay(unfold(Fold([event]).drafts[0]))
            return
        self._fold.apply(event)
        turn = len(self._fold.drafts)
        if kind == "generation.reset":
            if event["keep"] < self._steps:
                yield self._undo_step()
        elif kind in END_TYPES:
            yield from self._finish(event)
        elif turn < self._steps:
            return
        elif kind == "message_start" and turn > self._steps:
            yield from self._end_step()
            self._steps = turn
            yield {"type": "start-step"}
        elif kind == "content_block_stop" and event.get("incomplete"):
            yield self._undo_step()
            yield from self._replay(unfold(self._fold.drafts.pop()))
        elif kind in ("content_block_start", "content_block_delta", "content_block_stop"):
            yield from self._block(kind.removeprefix("content_block_"), event)
        elif (
            kind == "generation.tool" and event["state"] != "running" and event["tool_use_id"] in self._calls
        ):
            call = {"toolCallId": event["tool_use_id"], "providerExecuted": True}
            if event["state"] == "error":
                yield {"type": "tool-output-error", **call, "errorText": "The tool failed."}
            else:
                yield {"type": "tool-output-available", **call, "output": {"label": event["label"]}}

    def _replay(self, events: list[Json]) -> Iterator[Json]:
        for event in events:
            yield from self.translate(event)

    def _undo_step(self) -> Json:
        self._open.clear()
        self._calls = {id: step for id, step in self._calls.items() if step < self._steps}
        self._sources = {id: step for id, step in self._sources.items() if step < self._steps}
        return {"type": "reset-step"}

    def _end_step(self) -> Iterator[Json]:
        while self._open:
            index, part = self._open.popitem()
            yield {"type": f"{part}-end", "id": f"{self._steps}-{index}"}
        if self._steps:
            yield {"type": "finish-step"}

    def _finish(self, event: Json) -> Iterator[Json]:
        yield from self._end_step()
        if event["type"] == "generation.failed":
            yield {"type": "error", "errorText": event["error"]["message"]}
        elif event["type"] == "generation.cancelled":
            yield {"type": "abort"}
        else:
            reason = _FINISH_REASONS.get(str(event["stop_reason"]), "other")
            yield {"type": "finish", "finishReason": reason}

    def _block(self, stage: str, event: Json) -> Iterator[Json]:
        index = event["index"]
        block = self._fold.drafts[-1].blocks[index]
        fields, delta = block.fields, event.get("delta", {})
        piece = (
            delta.get(PIECE_FIELDS[block.takes]) if block.takes and delta.get("type") == block.takes else None
        )
        if part := _PARTS.get(fields["type"]):
            id = f"{self._steps}-{index}"
            piece = fields.get(fields["type"]) if stage == "start" else piece
            if index not in self._open and (stage == "start" or piece):
                self._open[index] = part
                yield {"type": f"{part}-start", "id": id}
            if piece:
                yield {"type": f"{part}-delta", "id": id, "delta": piece}
            if stage == "stop" and self._open.pop(index, ""):
                yield {"type": f"{part}-end", "id": id}
                yield from self._cite(fields.get("citations"))
        elif fields["type"] in TOOL_CALLS:
            yield from self._call(stage, fields, piece)
        elif stage == "start" and "tool_use_id" in fields and str(fields["tool_use_id"]) in self._calls:
            result = {
                "toolCallId": fields["tool_use_id"],
                "output": fields.get("content"),
                "providerExecuted": True,
            }
            yield {"type": "tool-output-available", **result}
            yield from self._cite(fields.get("content"))

    def _call(self, stage: str, fields: Json, piece: str | None) -> Iterator[Json]:
        id, name = str(fields.get("id")), str(fields.get("name"))
        call: Json = {"toolCallId": id, "toolName": name}
        if fields["type"] != "tool_use" or name in self._worker_tools:
            call["providerExecuted"] = True  # so that useChat doesn't run it too
        if stage == "start":
            self._calls[id] = self._steps
            yield {"type": "tool-input-start", **call}
        elif piece:
            yield {"type": "tool-input-delta", "toolCallId": id, "inputTextDelta": piece}
        elif stage == "stop" and fields.get("incomplete"):
            problem = {"input": fields.get("partial_json"), "errorText": "The input isn't valid JSON."}
            yield {"type": "tool-input-error", **call, **problem}
        elif stage == "stop":
            yield {"type": "tool-input-available", **call, "input": fields.get("input")}

    def _cite(self, sources: object) -> Iterator[Json]:
        for source in sources if isinstance(sources, list) else ():
            if not isinstance(source, dict):
                continue
            if isinstance(url := source.get("url"), str):
                chunk = {
                    "type": "source-url",
                    "sourceId": url,
                    "url": url,
                    "title": source.get("title") or url,
                }
            elif "document_index" in source:
                media = "application/pdf" if source.get("type") == "page_location" else "text/plain"
                id, title = f"document-{source['document_index']}", source.get("document_title") or "Document"
                chunk = {"type": "source-document", "sourceId": id, "mediaType": media, "title": title}
            else:
                continue
            if chunk["sourceId"] not in self._sources:
                self._sources[chunk["sourceId"]] = self._steps
                yield chunk
