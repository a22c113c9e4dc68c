"""The tool parts of one UI message. No I/O.

`useChat` acts on some chunks at once: it runs a browser's tool as soon as its input is available, and shows
an approval card as soon as one is requested. A stream may be a replay of calls that were settled long ago, so
those two chunks are held back until the stream stops, and are sent only for the calls that are still open.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tidewire.protocol.jsonio import Json

_CUT_SHORT = "The call was cut short, or its input isn't valid JSON."
_NOT_RUN = "The tool was not run."
_UNKNOWN = "The tool was interrupted. It may or may not have taken effect."


@dataclass
class _Call:
    id: str
    name: str
    step: int
    runner: Literal["upstream", "worker", "browser"]
    state: Literal["writing", "written", "needs_approval", "needs_result", "running", "settled"] = "writing"
    input: Any = None
    answer_id: str = ""  # the id that it is answered by, which differs only if upstream repeats its ids

    def chunk(self, kind: str, **fields: Any) -> Json:
        """With `providerExecuted`, useChat neither runs the tool nor sends its result back."""
        return {"type": kind, "toolCallId": self.id, "providerExecuted": True, **fields}

    def input_chunk(self, *, to_run: bool = False) -> Json:
        return self.chunk(
            "tool-input-available", toolName=self.name, input=self.input, providerExecuted=not to_run
        )

    def approval_request(self) -> Json:
        return {"type": "tool-approval-request", "approvalId": self.answer_id, "toolCallId": self.id}


class ToolParts:
    """`results` has the outputs that may be shown, by step and call. Any other output is the label."""

    def __init__(self, worker_tools: Collection[str], results: Mapping[tuple[int, str], Any]) -> None:
        self._worker_tools = worker_tools
        self._results = results
        self._calls: dict[str, _Call] = {}

    @property
    def waiting(self) -> set[str]:
        return {
            call.answer_id
            for call in self._calls.values()
            if call.state in ("needs_approval", "needs_result")
        }

    def forget(self, step: int) -> None:
        self._calls = {id: call for id, call in self._calls.items() if call.step < step}

    def start(self, step: int, block: Json) -> Iterator[Json]:
        id, name = str(block.get("id")), str(block.get("name"))
        call = self._calls[id] = _Call(id, name, step, "upstream")
        if block["type"] == "tool_use":
            call.runner = "worker" if name in self._worker_tools else "browser"
        yield call.chunk("tool-input-start", toolName=name, providerExecuted=call.runner != "browser")

    def write(self, block: Json, piece: str) -> Iterator[Json]:
        yield {"type": "tool-input-delta", "toolCallId": str(block.get("id")), "inputTextDelta": piece}

    def stop(self, block: Json) -> Iterator[Json]:
        call = self._calls[str(block.get("id"))]
        if block.get("incomplete"):
            call.state = "writing"
            return
        call.state, call.input = "written", block.get("input")
        if call.runner != "browser":
            yield call.input_chunk()

    def take_result(self, block: Json) -> Iterator[Json]:
        """A block that holds the result of a tool that upstream ran."""
        if call := self._calls.get(str(block["tool_use_id"])):
            call.state = "settled"
            if failure := _failure(block):
                yield call.chunk("tool-output-error", errorText=failure)
            else:
                yield call.chunk("tool-output-available", output=block.get("content"))

    def take_event(self, step: int, event: Json) -> Iterator[Json]:
        """A `generation.tool` event."""
        answer_id, state = event["tool_use_id"], event["state"]
        id = str(event.get("block_id", answer_id))
        if id not in self._calls or self._calls[id].step != step:
            if "input" not in event:  # a text view hides every call but those that it must judge
                return
            block = {"type": "tool_use", "id": id, "name": event["name"], "input": event["input"]}
            yield from self.start(step, block)
            yield from self.stop(block)
        call = self._calls[id]
        call.answer_id = answer_id
        if state == "waiting":
            call.state = "needs_approval" if event["needs"] == "approval" else "needs_result"
            return
        if call.state == "needs_approval" or state == "denied":
            yield call.approval_request()
            yield {"type": "tool-approval-response", "approvalId": answer_id, "approved": state != "denied"}
        elif call.runner == "browser":
            yield call.input_chunk()
        call.state = "running" if state == "running" else "settled"
        if state == "denied":
            yield {"type": "tool-output-denied", "toolCallId": id}
        elif state == "error":
            yield call.chunk(
                "tool-output-error", errorText=str(self._results.get((step, answer_id), "The tool failed."))
            )
        elif state == "done":
            yield call.chunk(
                "tool-output-available",
                output=self._results.get((step, answer_id), {"label": event["label"]}),
            )

    def ask(self) -> Iterator[Json]:
        """Hand the waiting calls to the browser."""
        for call in self._calls.values():
            if call.state == "needs_approval":
                yield call.approval_request()
            elif call.state == "needs_result":
                yield call.input_chunk(to_run=True) | {"toolMetadata": {"answerId": call.answer_id}}

    def close(self, left_to_caller: Collection[str]) -> Iterator[Json]:
        """At the generation's end, fail each open call that the caller's next request won't settle."""
        for call in self._calls.values():
            if call.state == "settled":
                continue
            if call.state == "writing":
                yield call.chunk("tool-input-error", toolName=call.name, input=None, errorText=_CUT_SHORT)
            elif call.id not in left_to_caller:
                was_begun = call.state == "running" or call.runner == "upstream"
                yield call.chunk("tool-output-error", errorText=_UNKNOWN if was_begun else _NOT_RUN)
            elif call.runner == "browser":
                yield call.input_chunk(to_run=True)


def _failure(result: Json) -> str | None:
    """Why a tool that upstream ran has failed, or None if it hasn't."""
    content = result.get("content")
    if isinstance(content, dict) and str(content.get("type")).endswith("_error"):
        return str(content.get("error_code") or content["type"])
    if not result.get("is_error"):
        return None
    if isinstance(content, list):
        content = "\n".join(str(item.get("text", "")) for item in content if isinstance(item, dict))
    return str(content or "The tool failed.")
