"""What the client returns.

Each reply is a dict that holds the API's JSON, whose fields can also be read as typed attributes. So it goes
wherever a dict does, and a field that a newer server adds is never lost.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from tidewire.protocol.events import END_TYPES
from tidewire.protocol.fold import Fold
from tidewire.protocol.jsonio import Json

Status = Literal["queued", "in_progress", "requires_action", "completed", "failed", "cancelled"]


class Object(dict[str, Any]):
    __slots__ = ()

    if not TYPE_CHECKING:  # or a type checker would accept any misspelt attribute

        def __getattr__(self, name):
            try:
                return self[name]
            except KeyError:
                raise AttributeError(f"this {type(self).__name__} has no field {name!r}") from None

        def __setattr__(self, name, value):
            self[name] = value

    def _convert(self, name: str, kind: type["Object"]) -> None:
        value = self.get(name)
        if isinstance(value, list):
            self[name] = [kind(item) for item in value]
        elif isinstance(value, dict):
            self[name] = kind(value)


class Usage(Object):
    input_tokens: int
    output_tokens: int
    cache_creation_input_tokens: int
    cache_read_input_tokens: int
    estimated: bool
    cost_usd: float | None


class Error(Object):
    type: str
    message: str


class PendingCall(Object):
    """A tool call that waits for an approval or for its result."""

    tool_use_id: str
    name: str
    label: str
    input: Any
    needs: Literal["approval", "result"]


class Generation(Object):
    id: str
    status: Status
    created_at: str
    ended_at: str | None
    expires_at: str | None
    text: str
    message: Json | None
    stop_reason: str | None
    continued: bool
    usage: Usage
    error: Error | None
    pending_calls: list[PendingCall]
    priority: str
    conversation: str | None
    follows: str | None
    retry_of: str | None
    display: Any

    # A viewer token doesn't get these.
    customer: str | None
    group: str | None
    metadata: Any
    history: list[Json]
    attempts: list[Json]
    calls: list[Json]
    webhook: Json | None

    # Only `create` and `retry` give these.
    token: str
    ws_url: str
    events_url: str

    # Only a transcript gives this: the generation's own new messages.
    input: list[Json] | None

    def __init__(self, fields: Json) -> None:
        super().__init__(fields)
        self._convert("usage", Usage)
        self._convert("error", Error)
        self._convert("pending_calls", PendingCall)

    @property
    def ended(self) -> bool:
        return self.status in ("completed", "failed", "cancelled")


class Page(Object):
    data: list[Generation]
    has_more: bool

    def __init__(self, fields: Json) -> None:
        super().__init__(fields)
        self._convert("data", Generation)

    @property
    def live(self) -> Generation | None:
        """The first generation that hasn't ended. In a conversation, that is the turn being answered."""
        return next((generation for generation in self.data if not generation.ended), None)


class Token(Object):
    token: str
    expires_at: str
    ws_url: str


@dataclass(frozen=True)
class Update:
    """One frame of a stream. `fold` is the same object in each, and holds everything up to the latest.

    `pending_calls` is empty except in the update where the generation stops to wait for them.
    """

    events: list[Json]
    cursor: str
    fold: Fold
    pending_calls: list[PendingCall] = field(default_factory=list)

    @property
    def text(self) -> str:
        """All the text so far. After a reset it is shorter than before."""
        return self.fold.text

    @property
    def end(self) -> Json | None:
        """The end event, in the last update."""
        return self.events[-1] if self.events and self.events[-1]["type"] in END_TYPES else None
