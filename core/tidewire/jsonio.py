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
        return json.dumps(value, separators=(",", ":"), allow_nan=False).encode()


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


class RawObject:
    """A JSON object whose members keep their source text, so that editing one leaves the rest exact."""

    def __init__(self, text: str) -> None:
        self.values: Json = {}
        self.sources: dict[str, str] = {}
        mark, at = self._expect(text, 0, "{")
        if text.startswith("}", at):
            mark, at = self._expect(text, at, "}")
        while mark != "}":
            if not text.startswith('"', at):
                raise json.JSONDecodeError("Expecting a field name in double quotes", text, at)
            name, at = _decoder.raw_decode(text, at)
            _, start = self._expect(text, at, ":")
            self.values[name], at = _decoder.raw_decode(text, start)
            self.sources[name] = text[start:at]
            mark, at = self._expect(text, at, ",}")
        if at != len(text):
            raise json.JSONDecodeError("Extra data", text, at)

    @staticmethod
    def _expect(text: str, at: int, marks: str) -> tuple[str, int]:
        found = _PUNCTUATION.match(text, at)
        if not found or not found[1] or found[1] not in marks:
            raise json.JSONDecodeError("Expecting " + " or ".join(map(repr, marks)), text, at)
        return found[1], found.end()

    def set(self, name: str, value: Any) -> None:
        self.values[name] = value
        self.sources[name] = dumps(value).decode()

    def discard(self, name: str) -> None:
        self.values.pop(name, None)
        self.sources.pop(name, None)

    def extend(self, name: str, items: list[Any]) -> None:
        """Append to the array `name`, creating it if need be."""
        present = self.values.get(name)
        if not isinstance(present, list) or not present:
            self.set(name, items)
        elif items:
            self.values[name] = present + items
            self.sources[name] = f"{self.sources[name][:-1]},{dumps(items).decode()[1:]}"

    def encode(self) -> bytes:
        members = (f"{json.dumps(name)}:{source}" for name, source in self.sources.items())
        return f"{{{','.join(members)}}}".encode()
