"""JSON that survives the round trip: huge integers and lone surrogates stay what they were."""

from __future__ import annotations

import json
import re
from typing import Any, NoReturn

import orjson

Json = dict[str, Any]

MAX_DEPTH = 200

_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
_PUNCTUATION = re.compile(r"[ \t\r\n]*([{}:,]?)[ \t\r\n]*")


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


_decoder = json.JSONDecoder(parse_constant=_refuse_constant)


def dumps(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except TypeError:  # orjson has no form for an integer past 64 bits or a lone surrogate
        text = json.dumps(value, separators=(",", ":"), allow_nan=False, ensure_ascii=False)
        return text.encode(errors="backslashreplace")


def loads(data: bytes) -> Any:
    """Read JSON that Tidewire wrote."""
    return _decoder.decode(data.decode())


def parse(data: bytes) -> Any:
    """Read JSON from outside. Whatever is wrong with it is a ValueError."""
    try:
        value = _decoder.decode(data.decode("utf-8-sig"))
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    if len(data) > MAX_DEPTH * 2:
        _check_depth(value)
    return value


def _check_depth(value: Any) -> None:
    """Refuse what is nested too deeply to be written again."""
    level = [value] if type(value) in (dict, list) else []
    for _ in range(MAX_DEPTH):
        members = (node.values() if type(node) is dict else node for node in level)
        if not (level := [item for items in members for item in items if type(item) in (dict, list)]):
            return
    raise ValueError(_TOO_DEEP)


def _expect(text: str, at: int, marks: str) -> tuple[str, int]:
    """Step over one of these marks, and the whitespace around it."""
    found = _PUNCTUATION.match(text, at)
    if not found or not found[1] or found[1] not in marks:
        raise json.JSONDecodeError("Expecting " + " or ".join(map(repr, marks)), text, at)
    return found[1], found.end()


class RawObject:
    """A JSON object whose members keep their source text, so that editing one leaves the rest exact.

    If the member named `inner` is an object, it is read the same way in the same pass, as `.inner`.
    """

    def __init__(self, text: str, inner: str | None = None, *, _start: int | None = None) -> None:
        self.values: Json = {}
        self.inner: RawObject | None = None
        self._text = text
        self._sources: dict[str, slice | str] = {}
        mark, at = _expect(text, _start or 0, "{")
        end = at
        if text.startswith("}", at):
            mark, at = _expect(text, at, "}")
        while mark != "}":
            if not text.startswith('"', at):
                raise json.JSONDecodeError("Expecting a field name in double quotes", text, at)
            name, at = _decoder.raw_decode(text, at)
            _, start = _expect(text, at, ":")
            if name == inner and text.startswith("{", start):
                self.inner = RawObject(text, _start=start)
                self.values[name], end = self.inner.values, self.inner.span.stop
            else:
                self.values[name], end = _decoder.raw_decode(text, start)
            self._sources[name] = slice(start, end)
            mark, at = _expect(text, end, ",}")
        if _start is None and at != len(text):
            raise json.JSONDecodeError("Extra data", text, at)
        self.span: slice = slice(text.index("{", _start or 0), text.index("}", end) + 1)
        self._edited = False

    @classmethod
    def parse(cls, data: bytes, inner: str | None = None) -> RawObject:
        """Read an object from outside, as `parse` does."""
        try:
            found = cls(data.decode("utf-8-sig"), inner)
        except RecursionError:
            raise ValueError(_TOO_DEEP) from None
        _check_depth(found.values)
        return found

    def source(self, name: str) -> str:
        """A member's value, as the JSON text that it came in."""
        source = self._sources[name]
        return source if isinstance(source, str) else self._text[source]

    def set(self, name: str, value: Any, source: str | None = None) -> None:
        self.values[name], self._sources[name], self._edited = value, source or dumps(value).decode(), True

    def discard(self, name: str) -> None:
        if name in self.values:
            del self.values[name], self._sources[name]
            self._edited = True

    def extend(self, name: str, items: list[Any]) -> None:
        """Append to the array `name`, creating it if need be."""
        present = self.values.get(name)
        if not isinstance(present, list) or not present:
            self.set(name, items)
        elif items:
            self.set(name, present + items, f"{self.source(name)[:-1]},{dumps(items).decode()[1:]}")

    def encode(self) -> bytes:
        if not self._edited:
            return self._text[self.span].encode()
        parts = [part for name in self._sources for part in (",", json.dumps(name), ":", self.source(name))]
        return "".join(["{", *parts[1:], "}"]).encode()
