"""Turn whatever a tool gave into content that the Messages API accepts in a `tool_result`. No I/O.

The API refuses a whole request for one bad block, and a result is sent again with every later turn. So a
block that it would refuse becomes a note to the model, and data that only resembles blocks stays JSON.
"""

import re
from typing import Any

from tidewire.errors import InvalidRequest
from tidewire.protocol.jsonio import Json, dumps
from tidewire_core.generation.attachments import Unusable, check_source

Content = str | list[Json]

MAX_RESULT_BYTES = 1024 * 1024
NO_OUTPUT = "The tool gave no output."
NO_REASON = "The tool failed, and gave no reason."

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")

# The fields that each kind of block may have. An object with any other field is the tool's own data.
_FIELDS = {
    "text": {"type", "cache_control", "citations", "text"},
    "image": {"type", "cache_control", "source", "transformations"},
    "document": {"type", "cache_control", "citations", "source", "title", "context"},
    "search_result": {"type", "cache_control", "citations", "source", "title", "content"},
}


class ResultTooLarge(InvalidRequest):
    def __init__(self) -> None:
        super().__init__(f"result: must be at most {MAX_RESULT_BYTES} bytes")


def as_content(value: Any, *, is_error: bool = False) -> Content:
    """`value` is any JSON value. The API takes only text in an error."""
    items = value if isinstance(value, list) else [value]
    content: Content
    if _are_blocks(items):
        content = _blocks(items)
        if is_error:
            content = "\n".join(block["text"] for block in content if block["type"] == "text")
    else:
        content = _text(value)
    if len(content.encode() if isinstance(content, str) else dumps(content)) > MAX_RESULT_BYTES:
        raise ResultTooLarge
    if not (content.strip() if isinstance(content, str) else content):
        return NO_REASON if is_error else NO_OUTPUT
    return content


def is_blocks(value: Any) -> bool:
    """Whether a JSON value would go to the model as blocks, and not as text."""
    return _are_blocks(value if isinstance(value, list) else [value])


def _are_blocks(items: list[Any]) -> bool:
    kinds = {_kind(item) for item in items}
    return bool(kinds) and (None not in kinds or "image" in kinds or "document" in kinds)


def _kind(item: Any) -> str | None:
    """The kind of block that an item is, or None if it is data."""
    kind = item.get("type") if isinstance(item, dict) else None
    if not isinstance(kind, str) or kind not in _FIELDS or not item.keys() <= _FIELDS[kind]:
        return None
    if kind == "text":
        is_block = isinstance(item.get("text"), str)
    elif kind == "search_result":
        is_block = isinstance(item.get("content"), list)
    else:
        is_block = isinstance(item.get("source"), dict) and "type" in item["source"]
    return kind if is_block else None


def _text(value: Any) -> str:
    if value is None:
        return ""
    return _LONE_SURROGATE.sub("\ufffd", value) if isinstance(value, str) else dumps(value).decode()


def _blocks(items: list[Any], kinds: tuple[str, ...] = ("image", "document", "search_result")) -> list[Json]:
    """An item that is neither text nor of one of these kinds becomes its JSON text.

    No block keeps its `cache_control`: a request may hold only four, and results add up turn by turn.
    """
    blocks = []
    for item in items:
        kind = _kind(item)
        try:
            if kind in kinds:
                blocks.append(_search_result(item) if kind == "search_result" else _attachment(item))
            elif (text := _text(item["text"] if kind == "text" else item)).strip():
                blocks.append({"type": "text", "text": text})
        except Unusable as cause:
            blocks.append({"type": "text", "text": f"[The tool's {kind} was left out: {cause}.]"})
    return blocks


def _attachment(item: Json) -> Json:
    kind, source = item["type"], item["source"]
    if kind == "document" and source["type"] == "text":
        if not (text := _text(source.get("data"))).strip():
            raise Unusable("it is empty")
        source = {"type": "text", "media_type": "text/plain", "data": text}
    elif kind == "document" and source["type"] == "content":
        inner = source.get("content")
        if not (content := _blocks(inner if isinstance(inner, list) else [inner], ("image",))):
            raise Unusable("it is empty")
        source = {"type": "content", "content": content}
    else:
        source = check_source(kind, source)
    labels = {name: text for name in ("title", "context") if (text := _text(item.get(name))).strip()}
    return {"type": kind, "source": source, **labels, **_citations(item)}


def _search_result(item: Json) -> Json:
    source, title, content = _text(item.get("source")), _text(item.get("title")), _blocks(item["content"], ())
    if not (source.strip() and title.strip() and content):
        raise Unusable("it needs a source, a title and some text")
    return {"type": "search_result", "source": source, "title": title, "content": content, **_citations(item)}


def _citations(item: Json) -> Json:
    return {"citations": {"enabled": True}} if item.get("citations") == {"enabled": True} else {}
