"""What a request may ask of the simulator, in a top-level `simulate` field."""

from typing import Any, Literal

from pydantic import Field

from tidewire_core.generation.options import Strict


class Fault(Strict):
    """What goes wrong with one request.

    status        refuse it with this HTTP status
    error         send an `error` event
    eof           end the body cleanly
    cut           drop the connection
    stall         go silent for `seconds`, then carry on
    garbage       send data that isn't JSON
    second_start  send `message_start` again
    """

    kind: Literal["status", "error", "eof", "cut", "stall", "garbage", "second_start"] = "status"
    status: int = Field(default=529, ge=400, le=599)
    headers: dict[str, str] = Field(default={})
    body: str | None = None
    error: dict[str, Any] | None = None
    # Where it strikes: after this many events, or else after this many text deltas.
    after_events: int | None = Field(default=None, ge=0)
    after_deltas: int = Field(default=0, ge=0)
    seconds: float = Field(default=3600, ge=0)


class Call(Strict):
    name: str
    input: Any = Field(default={})
    raw: str | None = None  # sent in place of the input's JSON
    id: str | None = None  # some gateways give each turn's calls the same ids


class Fallback(Strict):
    """The model that was asked writes `text` and makes `calls`, then declines, and `model` answers."""

    model: str
    text: str = ""
    calls: list[Call] = Field(default=[])


class Script(Strict):
    key: str | None = None  # names the requests that share `faults`; by default, those with equal scripts
    text: str | None = None
    words: int | None = Field(default=None, ge=0, le=10_000_000)
    thinking: str | None = None
    hidden_thinking: float | None = Field(default=None, ge=0)  # seconds of thinking that sends no deltas
    unsigned: bool = False  # thinking has no signature, as behind some gateways
    searches: int = Field(default=0, ge=0, le=1000)  # web searches before the first turn's text
    advisor: str | None = None  # the model that the first turn consults
    fallback: Fallback | None = None
    compaction: bool = False  # the first turn opens with a summary of the conversation
    containers: list[str | None] = Field(default=[])  # the container that each turn names, if any
    continuation: Literal["obey", "restart", "preamble", "echo", "no_repeat"] = "obey"
    tools: list[list[Call]] | None = None  # the calls of each turn
    pauses: int = Field(default=0, ge=0)  # turns that end in pause_turn
    stop_reason: str | None = None
    rate: float | None = Field(default=None, ge=0)  # deltas a second; 0 is as fast as possible
    delta_chars: int | None = Field(default=None, ge=1)
    stamp: bool = False  # each text delta is the time when it was written
    delay: float = Field(default=0, ge=0)  # seconds before the response's headers
    faults: list[Fault | None] = Field(default=[])  # one for each request, in order
    turn_faults: list[list[Fault | None]] = Field(default=[])  # the same, for each turn of a tool loop
    # The answer waits for a release after each of these counts of text deltas. -1 is during hidden thinking.
    holds: list[int] = Field(default=[])
    overloaded_models: list[str] = Field(default=[])
    replay: str | None = None  # a file in the replay folder, for the first request
    sse: str | list[str | None] | None = None  # or the body itself, or one for each request in order
    chunk_bytes: int | None = Field(default=None, ge=1)
    gzip: bool = False
    whole: bool = False  # a request for a stream gets one JSON Message
    headers: dict[str, str] = Field(default={})  # added to a successful response
    survives_cancel: bool = False  # in a batch, it is answered and billed before any cancel arrives
    log_body: bool = False  # the log keeps the request's body, however large

    @property
    def is_gateway(self) -> bool:
        """Whether it may answer with ids or thinking that the API itself would refuse to take back."""
        names_calls = any(call.id for calls in self.tools or () for call in calls)
        return names_calls or self.unsigned or self.sse is not None
