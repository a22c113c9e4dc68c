"""Turn a generation's messages into turns that the Messages API accepts back. No I/O."""

from collections.abc import Container, Sequence
from itertools import takewhile

from tidewire.protocol.fold import UNUSABLE_MARKS, Block, Draft, without
from tidewire.protocol.jsonio import Json
from tidewire_core.generation.calls import Call, tool_result

CUT_NOTE = "[This answer was interrupted before it was finished.]"
NOT_RUN = "The tool was not run: the generation ended first."
OUTCOME_UNKNOWN = "The tool was interrupted, and its outcome is unknown. It may or may not have taken effect."

THINKING = ("thinking", "redacted_thinking")
SERVER_CALLS = ("server_tool_use", "mcp_tool_use")


def is_paused(draft: Draft) -> bool:
    return draft.stopped and draft.fields.get("stop_reason") == "pause_turn"


def calls_mcp(draft: Draft) -> bool:
    return any(block.fields["type"] == "mcp_tool_use" for block in draft.blocks.values())


def client_calls(draft: Draft, earlier: Sequence[Draft] = ()) -> list[Json]:
    """The tool calls that a message stopped for, with those of the paused messages that it finishes.

    `earlier` holds the messages before it. The calls of a model that then declined don't count.
    """
    paused = list(takewhile(is_paused, reversed(earlier)))[::-1]
    _, served = _split_at_fallback([block for each in (*paused, draft) for block in each.ordered()])
    blocks = (block.build() for block in served if block.fields["type"] == "tool_use")
    return [block for block in blocks if _is_call(block, draft)]


def with_calls(
    drafts: Sequence[Draft], turn: int, calls: Sequence[Call], *, resumed: bool
) -> list[tuple[Json, Call | None]]:
    """Each of a turn's `client_calls`, with the call that has been made for it, if any.

    The API takes back a paused message's calls only if it is `resumed`, by the request's `resumption`.
    """
    made = [call for call in calls if call.turn == turn]
    return [
        (block, next((call for call in made if call.is_for(position, block)), None))
        for position, block in enumerate(client_calls(drafts[turn], drafts[:turn] if resumed else ()))
    ]


def history(
    drafts: Sequence[Draft],
    calls: Sequence[Call],
    *,
    completed: bool,
    answered: Container[str] = (),
    resumed: bool = False,
    resumption: bool = False,
    thinking_from: int = 0,
) -> list[Json]:
    """The turns to append to the next request.

    Unless the generation `completed`, nobody will answer its open calls, so they are settled here, apart
    from those that the next message has `answered`. `resumed` says that the generation's own request had
    `resumption` on. If the next one has too, the API wants back what a declining model wrote.
    Thinking is left out of the turns before `thinking_from`.
    """
    asked = [with_calls(drafts, turn, calls, resumed=resumed) for turn in range(len(drafts))]
    goes_on = completed and bool(drafts) and bool(is_paused(drafts[-1]) or asked[-1])
    contents = []
    for number, draft in enumerate(drafts):
        last = next((later for later in range(number, len(drafts)) if not is_paused(drafts[later])), None)
        if last is None:  # The turn is still paused, and goes back whole if it is to be resumed.
            kept = [block.build() for block in draft.ordered()] if goes_on and resumed else []
        else:
            kept = [block for block, _ in asked[last]]
        contents.append(_sendable(draft, kept, resumption))
    with_result = {str(block.get("tool_use_id")) for content in contents for block in content}
    turns: list[Json] = []
    for number, (draft, content) in enumerate(zip(drafts, contents, strict=True)):
        if not goes_on:
            content = [b for b in content if b["type"] not in SERVER_CALLS or str(b.get("id")) in with_result]
        if number < thinking_from:
            content = [block for block in content if block["type"] not in THINKING]
        if turns and turns[-1]["role"] == "assistant":  # A paused turn and its sequel are one turn.
            content = turns.pop()["content"] + content
        has_sequel = is_paused(draft) and (goes_on or number + 1 < len(drafts))
        while content and content[-1]["type"] in THINKING and not has_sequel:
            content.pop()
        if content and not draft.stopped:
            content.append({"type": "text", "text": CUT_NOTE})
        if content:
            turns.append({"role": "assistant", "content": content})
        results = []
        for block, call in asked[number]:
            if call and (result := call.result):
                results.append(tool_result(block["id"], result.content, is_error=result.is_error))
            elif not completed and block["id"] not in answered:
                note = OUTCOME_UNKNOWN if call and call.started else NOT_RUN
                results.append(tool_result(block["id"], note, is_error=True))
        if results:
            turns.append({"role": "user", "content": results})
    return turns


def _split_at_fallback(blocks: list[Block]) -> tuple[list[Block], list[Block]]:
    """The blocks of models that declined, and those from the last `fallback` block on."""
    at = max((number for number, block in enumerate(blocks) if block.fields["type"] == "fallback"), default=0)
    return blocks[:at], blocks[at:]


def _is_call(block: Json, draft: Draft) -> bool:
    """Some gateways end a turn of calls with `end_turn`. Any other stop has cut the call off."""
    if not (draft.stopped and isinstance(block.get("id"), str) and isinstance(block.get("name"), str)):
        return False
    stop_reason = draft.fields.get("stop_reason")
    return stop_reason == "tool_use" or (stop_reason == "end_turn" and not block.get("incomplete"))


def _sendable(draft: Draft, kept_calls: list[Json], resumption: bool) -> list[Json]:
    if draft.fields.get("stop_reason") == "refusal":
        return []
    declined, served = _split_at_fallback(draft.ordered())
    content = [block.build() for block in declined]
    if not resumption:
        content = _left_by_a_declining_model(content)
    content = [block for block in content if not block.get("incomplete")]
    for source in served:
        block = source.build()
        if block["type"] == "tool_use":
            if block in kept_calls:
                input = block.get("input")
                content.append(
                    without(block, UNUSABLE_MARKS) | {"input": input if type(input) is dict else {}}
                )
        elif block["type"] == "text" or not (source.open or block.get("incomplete")):
            content.append(block)
    return _without_blank_text(content)


def _left_by_a_declining_model(blocks: list[Json]) -> list[Json]:
    """The next model can build on its text and its finished server calls, but on nothing else."""
    with_result = {str(block["tool_use_id"]) for block in blocks if "tool_use_id" in block}
    return [
        block
        for block in blocks
        if block["type"] in ("text", "fallback", "compaction")
        or "tool_use_id" in block
        or (block["type"] in SERVER_CALLS and str(block.get("id")) in with_result)
    ]


def _without_blank_text(blocks: list[Json]) -> list[Json]:
    """The API refuses a blank text block, so its whitespace joins the text before it."""
    content: list[Json] = []
    for block in blocks:
        if block["type"] != "text" or block["text"].strip():
            content.append(block)
        elif content and content[-1]["type"] == "text":
            content[-1]["text"] += block["text"]
    return content
