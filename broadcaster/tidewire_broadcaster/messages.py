"""Read a client's messages. No I/O."""

from typing import Any, Literal, NamedTuple

from tidewire.errors import InvalidRequest
from tidewire.protocol.jsonio import Json
from tidewire_core.generation import cursors

_LONGEST_FIELD = 8192


class Target(NamedTuple):
    """What a message is about: a generation's `id`, or a `conversation`."""

    kind: Literal["id", "conversation"]
    name: str


class Subscribe(NamedTuple):
    token: str
    cursor: bytes
    unfinished: str | None
    announce: bool


def type_of(message: Any) -> str:
    kind = message.get("type") if isinstance(message, dict) else None
    if kind not in ("subscribe", "unsubscribe", "cancel", "ping"):
        raise InvalidRequest("type: must be subscribe, unsubscribe, cancel or ping")
    return str(kind)


def target_of(message: Json) -> Target:
    """A cancel that names both stops only the generation."""
    if "conversation" in message and not (message["type"] == "cancel" and "id" in message):
        return Target("conversation", _text(message, "conversation"))
    return Target("id", _text(message, "id"))


def subscribe_of(message: Json) -> Subscribe:
    token, after = _text(message, "token"), message.get("after")
    if not isinstance(after, str | None):
        raise InvalidRequest("after: must be a cursor, as a string")
    unfinished = None if message.get("unfinished") is None else _text(message, "unfinished")
    announce = message.get("announce") in (True, "true")  # a socket's address can subscribe too
    return Subscribe(token, cursors.from_client(after), unfinished, announce)


def _text(message: Json, name: str) -> str:
    value = message.get(name)
    if not isinstance(value, str) or not 0 < len(value := value.strip()) <= _LONGEST_FIELD:
        raise InvalidRequest(f"{name}: required, as a string")
    return value
