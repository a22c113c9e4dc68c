"""Turn a message back into events, so that a stored result can stand in for its log."""

from tidewire.protocol.events import PIECE_FIELDS, block_delta, block_start, block_stop
from tidewire.protocol.fold import UNUSABLE_MARKS, Block, Draft, without
from tidewire.protocol.jsonio import Json, dumps

_KNOWN_AT_THE_END = ("stop_reason", "stop_sequence", "stop_details", "incomplete_content")


def unfold(draft: Draft) -> list[Json]:
    """Events that fold to `draft`. Whatever it has left open stays open, so its stream can go on."""
    ending = {name: draft.fields[name] for name in _KNOWN_AT_THE_END if draft.fields.get(name) is not None}
    start = {**draft.fields, **dict.fromkeys(ending), "content": []}
    events: list[Json] = [{"type": "message_start", "message": start}]
    for index in sorted(draft.blocks):
        events += _unfold_block(index, draft.blocks[index])
    if ending or draft.stopped:
        events.append({"type": "message_delta", "delta": ending, "usage": draft.fields.get("usage") or {}})
    if draft.stopped:
        events.append({"type": "message_stop"})
    return events


def _unfold_block(index: int, block: Block) -> list[Json]:
    start, piece, is_open = block.build(), "", block.open
    if block.takes == "input_json_delta":
        if block.joined():
            start, piece = dict(block.fields), block.joined()
        elif start.get("incomplete") and "partial_json" in start:
            # With no stop, the raw text is never parsed, and the call stays unusable.
            start, piece, is_open = without(start, UNUSABLE_MARKS), start["partial_json"], True
        elif start.get("input"):
            start, piece = {**start, "input": {}}, dumps(start["input"]).decode()
    elif block.takes:
        name = PIECE_FIELDS[block.takes]
        start, piece = {**start, name: ""}, start[name]
    events = [block_start(index, start)]
    if piece and block.takes:
        events.append(block_delta(index, block.takes, piece))
    return events if is_open else [*events, block_stop(index)]
