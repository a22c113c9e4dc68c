"""Make stream events, and merge and page lists of them. Neither changes what the events fold to."""

import secrets
from collections.abc import Iterable, Iterator

from tidewire.protocol.jsonio import Json, dumps

END_TYPES = ("generation.completed", "generation.failed", "generation.cancelled")

# The deltas that add to a string, and the field that holds their piece of it.
PIECE_FIELDS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}

# A frame is at most 256 KiB; the rest is room for its id, conversation and cursor.
PAGE_BYTES = 256 * 1024 - 2048


def made_up_start(model: str) -> Json:
    """The `message_start` for an upstream that sends none. Its counts of 0 mean that none was reported."""
    message: Json = {
        "id": f"msg_{secrets.token_hex(12)}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": {"input_tokens": 0, "output_tokens": 0},
    }
    return {"type": "message_start", "message": message}


def block_start(index: int, block: Json) -> Json:
    return {"type": "content_block_start", "index": index, "content_block": block}


def block_delta(index: int, kind: str, piece: str) -> Json:
    return {"type": "content_block_delta", "index": index, "delta": {"type": kind, PIECE_FIELDS[kind]: piece}}


def block_stop(index: int) -> Json:
    return {"type": "content_block_stop", "index": index}


def reset(keep: int) -> Json:
    return {"type": "generation.reset", "keep": keep}


def _piece(event: Json) -> tuple[int, str, str] | None:
    """The block, kind and text of a delta that holds nothing else, and so can be joined or cut."""
    try:
        delta = event["delta"]
        kind = delta["type"]
        piece = delta[PIECE_FIELDS[kind]]
        if (
            len(event) == 3
            and len(delta) == 2
            and type(piece) is str
            and event["type"] == "content_block_delta"
        ):
            return event["index"], kind, piece
    except (KeyError, TypeError):
        pass
    return None


def merge(events: Iterable[Json]) -> list[Json]:
    """Join adjacent deltas of one block."""
    merged: list[Json] = []
    pieces: list[str] = []
    index, kind = -1, ""
    for event in events:
        found = _piece(event)
        if found and found[0] == index and found[1] == kind:
            pieces.append(found[2])
            continue
        if len(pieces) > 1:
            merged[-1] = block_delta(index, kind, "".join(pieces))
        index, kind, piece = found or (-1, "", "")
        pieces = [piece]
        merged.append(event)
    if len(pieces) > 1:
        merged[-1] = block_delta(index, kind, "".join(pieces))
    return merged


def paginate(events: list[Json], limit: int = PAGE_BYTES) -> list[bytes]:
    """Encode events as JSON arrays of at most `limit` bytes, unless one that can't be cut is larger."""
    whole = dumps(events)
    if len(whole) <= limit:
        return [whole] if events else []
    pages: list[list[bytes]] = []
    room = 0
    for event in events:
        for encoded in _cut(event, limit - 2):
            if len(encoded) >= room:
                pages.append([])
                room = limit - 1
            pages[-1].append(encoded)
            room -= len(encoded) + 1
    return [b"[%b]" % b",".join(page) for page in pages]


def _cut(event: Json, limit: int) -> Iterator[bytes]:
    encoded = dumps(event)
    found = _piece(event) if len(encoded) > limit else None
    if found is None or len(found[2]) < 2:
        yield encoded
        return
    index, kind, text = found
    step = max(1, len(text) // (len(encoded) // limit + 1))
    for start in range(0, len(text), step):
        yield from _cut(block_delta(index, kind, text[start : start + step]), limit)
