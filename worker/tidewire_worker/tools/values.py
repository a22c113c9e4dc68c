"""Turn what a Python tool returns into a JSON value.

Reading a generator or a lazy query runs the tool's own code, so this is done where the tool ran.
"""

import json
from collections.abc import AsyncIterable, Iterable, Iterator, Mapping
from typing import Any

import pydantic_core

from tidewire.protocol.jsonio import dumps
from tidewire_core.generation.attachments import block_of_file
from tidewire_core.generation.results import MAX_RESULT_BYTES, ResultTooLarge
from tidewire_worker.tools.base import ToolFailed


def to_value(result: object) -> Any:
    if not isinstance(result, Iterator | list):
        return _jsonable(result)
    read = _Items()
    for item in result:
        read.add(item)
    return read.items


async def read_async(result: AsyncIterable[object]) -> Any:
    read = _Items()
    async for item in result:
        read.add(item)
    return read.items


def from_bytes(data: bytes, encoding: str = "utf-8") -> Any:
    return block_of_file(data) or data.decode(encoding, errors="replace").removeprefix("\ufeff")


class _Items:
    """The items read so far. The limit on a result also stops a generator that never ends."""

    def __init__(self) -> None:
        self.items: list[Any] = []
        self._size = 0

    def add(self, item: object) -> None:
        self.items.append(value := _jsonable(item))
        self._size += max(1, len(value if isinstance(value, str) else dumps(value)))
        if self._size > MAX_RESULT_BYTES:
            raise ResultTooLarge


def _jsonable(result: object) -> Any:
    if isinstance(result, bytes | bytearray):
        return from_bytes(bytes(result))
    try:
        value = pydantic_core.to_jsonable_python(result, fallback=_simpler)
        return json.loads(json.dumps(value), parse_constant=str)  # JSON has no NaN or Infinity
    except ValueError as error:
        raise ToolFailed("The tool ran, but its result can't be written as JSON.") from error


def _simpler(unknown: object) -> object:
    if isinstance(unknown, Mapping):
        return dict(unknown)
    return list(unknown) if isinstance(unknown, Iterable) else str(unknown)
