"""Turn a generation's messages into turns that the Messages API accepts back."""

from tidewire.protocol.fold import UNUSABLE_MARKS, Draft, without
from tidewire.protocol.jsonio import Json

CUT_NOTE = "[This answer was interrupted before it was finished.]"
NOT_RUN = "The tool was not run: the generation ended first."
OUTCOME_UNKNOWN = "The tool was interrupted, and its outcome is unknown. It may or may not have taken effect."

THINKING = ("thinking", "redacted_thinking")
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")


def tool_result(tool_use_id: str, content: object, *, is_error: bool = False) -> Json:
    result = {"type": "tool_result", "tool_use_id": tool_use_id, "content": content}
    return {**result, "is_error": True} if is_error else result


def client_calls(draft: Draft) -> list[Json]:
    """The tool calls that a message stopped for. One cut off by any other stop is no call."""
    if not draft.stopped or draft.fields.get("stop_reason") != "tool_use":
        return []
    return [block.build() for block in draft.ordered() if block.fields["type"] == "tool_use"]


def history(drafts: list[Draft], calls: list[Json], *, completed: bool) -> list[Json]:
    """The turns to append to the next request.

    Unless the generation `completed`, nobody will answer its open calls, so they are settled here.
    """
    goes_on = (
        completed and bool(drafts) and drafts[-1].fields.get("stop_reason") in ("tool_use", "pause_turn")
    )
    answered = {str(block.fields.get("tool_use_id")) for draft in drafts for block in draft.blocks.values()}
    turns: list[Json] = []
    for number, draft in enumerate(drafts):
        content = [
            block
            for block in _sendable(draft)
            if goes_on or block["type"] not in _SERVER_CALLS or block.get("id") in answered
        ]
        if turns and turns[-1]["role"] == "assistant":  # a paused turn and its sequel are one turn
            content = turns.pop()["content"] + content
        while content and content[-1]["type"] in THINKING and not (goes_on and draft.stopped):
            content.pop()
        if content and not draft.stopped:
            content.append({"type": "text", "text": CUT_NOTE})
        if content:
            turns.append({"role": "assistant", "content": content})
        if results := _results([call for call in calls if call["turn"] == number], draft, completed):
            turns.append({"role": "user", "content": results})
    return turns


def _sendable(draft: Draft) -> list[Json]:
    keeps_calls = bool(client_calls(draft))
    content: list[Json] = []
    for source in draft.ordered():
        block = source.build()
        kind = block["type"]
        if kind == "text":
            if block["text"].strip():
                content.append(block)
            elif content and content[-1]["type"] == "text":  # the API refuses a blank block
                content[-1]["text"] += block["text"]
        elif kind == "tool_use":
            if keeps_calls:
                content.append(without(block, UNUSABLE_MARKS))
        elif not (
            source.open or block.get("incomplete") or (kind == "thinking" and not block.get("signature"))
        ):
            content.append(block)
    return content


def _results(calls: list[Json], draft: Draft, completed: bool) -> list[Json]:
    started = {call["tool_use_id"]: call for call in calls}
    results = []
    for block in client_calls(draft):
        call = started.get(block.get("id"))
        if call and "result" in call:
            results.append(call["result"])
        elif not completed:
            results.append(
                tool_result(block.get("id", ""), OUTCOME_UNKNOWN if call else NOT_RUN, is_error=True)
            )
    return results
