"""Translate a generation's events into the AI SDK's UI message stream. No I/O.

A turn is a step. The SDK can undo only its current step, so when a reset reaches further back, the
finished steps that are then sent again are skipped.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from tidewire.protocol.events import END_TYPES, PIECE_FIELDS
from tidewire.protocol.fold import TOOL_CALLS, Fold
from tidewire.protocol.jsonio import Json
from tidewire_api.ai_sdk.calls import ToolParts
from tidewire_core.generation.history import client_calls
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
_ENDINGS = ("message-metadata", "finish", "error", "abort")
_OUTCOMES = ("tool-approval-response", "tool-output-available", "tool-output-error", "tool-output-denied")


class UiStream:
    """The client already has `after` steps, and lacks at most the outcomes of the last one's calls."""

    def __init__(
        self,
        id: str,
        worker_tools: Collection[str],
        results: Mapping[tuple[int, str], Any],
        after: int = 0,
    ) -> None:
        self._id = id
        self._after = after
        self._fold = Fold()
        self._tools = ToolParts(worker_tools, results)
        self._steps = 0
        self._open: dict[int, str] = {}  # the kind of part that each unfinished block is
        self._sources: dict[str, int] = {}  # the step in which the client got each source

    @property
    def waiting(self) -> set[str]:
        """The calls that wait for an answer, as far as the events so far tell."""
        return self._tools.waiting

    def start(self) -> Json:
        return {"type": "start", "messageId": self._id}

    def translate(self, event: Json) -> Iterator[Json]:
        return filter(self._is_news, self._translate(event))

    def pause(self) -> Iterator[Json]:
        """End the stream at the waiting calls, as the SDK's own server does. Another brings the rest."""
        yield from filter(self._is_news, self._tools.ask())
        yield from filter(self._is_news, self._end_step())
        yield {"type": "message-metadata", "messageMetadata": {"status": "requires_action"}}
        yield {"type": "finish", "finishReason": "tool-calls"}

    def _is_news(self, chunk: Json) -> bool:
        if self._steps > self._after or chunk["type"] in _ENDINGS:
            return True
        return self._steps == self._after and chunk["type"] in _OUTCOMES

    def _translate(self, event: Json) -> Iterator[Json]:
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
        elif kind == "generation.tool":
            yield from self._tools.take_event(self._steps, event)

    def _replay(self, events: list[Json]) -> Iterator[Json]:
        for event in events:
            yield from self._translate(event)

    def _undo_step(self) -> Json:
        self._open.clear()
        self._tools.forget(self._steps)
        self._sources = {id: step for id, step in self._sources.items() if step < self._steps}
        return {"type": "reset-step"}

    def _end_step(self) -> Iterator[Json]:
        while self._open:
            index, part = self._open.popitem()
            yield {"type": f"{part}-end", "id": f"{self._steps}-{index}"}
        if self._steps:
            yield {"type": "finish-step"}

    def _finish(self, event: Json) -> Iterator[Json]:
        status = event["type"].removeprefix("generation.")
        yield from self._tools.close(self._left_to_caller() if status == "completed" else ())
        yield from self._end_step()
        reason = _FINISH_REASONS.get(str(event.get("stop_reason")), "other")
        # A stored chat keeps the metadata, so that an answer that was cut short never looks whole.
        details = {"finishReason": reason} if status == "completed" else {"error": event.get("error")}
        yield {"type": "message-metadata", "messageMetadata": {"status": status, **details}}
        if status == "failed":
            yield {"type": "error", "errorText": event["error"]["message"]}
        elif status == "cancelled":
            yield {"type": "abort"}
        else:
            yield {"type": "finish", "finishReason": reason}

    def _left_to_caller(self) -> set[str]:
        """The calls of a completed generation that go on in the caller's next request."""
        last = self._fold.drafts[-1]
        calls = client_calls(last)
        if calls or last.fields.get("stop_reason") == "pause_turn":
            calls += [block.fields for block in last.ordered() if block.fields["type"] != "tool_use"]
        return {str(call.get("id")) for call in calls}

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
            if stage == "start":
                yield from self._tools.start(self._steps, fields)
            elif piece:
                yield from self._tools.write(fields, piece)
            if not block.open:  # a gateway may send more input after the stop
                yield from self._tools.stop(block.build())
        elif stage == "start" and "tool_use_id" in fields:
            yield from self._tools.take_result(fields)
            yield from self._cite(fields.get("content"))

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
