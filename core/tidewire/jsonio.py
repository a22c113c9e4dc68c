"""JSON that survives the round trip: huge integers and lone surrogates stay what they were."""

import json
import re
from itertools import accumulate
from typing import Any, NoReturn

import orjson

Json = dict[str, Any]

MAX_DEPTH = 200

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STEP = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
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
    return _decoder.decode(checked_text(data))


def checked_text(data: bytes) -> str:
    """Decode a JSON document, refusing one that is nested too deeply to parse and write again."""
    if data.count(b"[") + data.count(b"{") > MAX_DEPTH:
        skeleton = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
        brackets = b"".join(skeleton.split(b'"')[::2])
        if max(accumulate(map(_STEP.__getitem__, brackets)), default=0) > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
    return data.decode("utf-8-sig")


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
                self.values[name], end = self.inner.values, self.inner._span.stop
            else:
                self.values[name], end = _decoder.raw_decode(text, start)
            self._sources[name] = slice(start, end)
            mark, at = _expect(text, end, ",}")
        if _start is None and at != len(text):
            raise json.JSONDecodeError("Extra data", text, at)
        self._span: slice = slice(text.index("{", _start or 0), text.index("}", end) + 1)
        self._edited = False

    def _source(self, name: str) -> str:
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
            self.set(name, present + items, f"{self._source(name)[:-1]},{dumps(items).decode()[1:]}")

    def encode(self) -> bytes:
        if not self._edited:
            return self._text[self._span].encode()
        parts = [part for name in self._sources for part in (",", json.dumps(name), ":", self._source(name))]
        return "".join(["{", *parts[1:], "}"]).encode()
