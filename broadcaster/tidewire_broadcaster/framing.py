"""WebSocket messages as bytes. A server's are unmasked, so one encoding serves every socket."""

import struct
from functools import cache

from tidewire_core.generation.views import Sight
from tidewire_core.hub.viewer import Style

_WHOLE_TEXT = 0x81  # the FIN bit, and the opcode for text
# A length under 126 is one byte. 126 says that it follows in two bytes, and 127 in eight (RFC 6455, 5.2).
_SHORT_HEADER = struct.Struct("!BB")
_MEDIUM_HEADER = struct.Struct("!BBH")
_LONG_HEADER = struct.Struct("!BBQ")


def as_message(_cursor: bytes, data: bytes) -> bytes:
    size = len(data)
    if size < 126:
        return _SHORT_HEADER.pack(_WHOLE_TEXT, size) + data
    if size < 65536:
        return _MEDIUM_HEADER.pack(_WHOLE_TEXT, 126, size) + data
    return _LONG_HEADER.pack(_WHOLE_TEXT, 127, size) + data


@cache
def style_of(sight: Sight) -> Style:
    """The viewers of single generations share these few."""
    return Style(as_message, sight)
