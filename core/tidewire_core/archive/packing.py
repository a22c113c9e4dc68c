"""A Redis hash as one value: a line of JSON with each field's length, then the fields' bytes, untouched."""

from collections.abc import Mapping

from tidewire.protocol.jsonio import dumps, loads


def pack(fields: Mapping[str, bytes]) -> bytes:
    lengths = {name: len(value) for name, value in fields.items()}
    return b"".join([dumps(lengths), b"\n", *fields.values()])


def unpack(packed: bytes) -> dict[str, bytes]:
    start = packed.index(b"\n") + 1
    fields = {}
    for name, length in loads(packed[:start]).items():
        fields[name] = packed[start : start + length]
        start += length
    return fields
