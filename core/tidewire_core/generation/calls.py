"""A call: one use of a tool that Tidewire sees through, by running it or by waiting for an answer. No I/O."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Self

from tidewire.protocol.fold import without
from tidewire.protocol.jsonio import Json, dumps
from tidewire_core.generation.results import Content

Needs = Literal["approval", "result"]
CallState = Literal["waiting", "denied", "running", "done", "error"]

_STORED_APART = ("answer", "output")


def tool_result(tool_use_id: str, content: Content, *, is_error: bool = False) -> Json:
    result = {"type": "tool_result", "tool_use_id": tool_use_id, "content": content}
    return {**result, "is_error": True} if is_error else result


@dataclass(frozen=True, slots=True)
class Approval:
    approve: bool
    reason: str | None = None


@dataclass(frozen=True, slots=True)
class Result:
    """What a tool gave, whether it ran on a worker or on the client."""

    content: Content
    is_error: bool = False

    @property
    def size(self) -> int:
        return len(dumps(self.content))


@dataclass(slots=True, kw_only=True)
class Call:
    number: int  # its identity in the generation, since some upstreams repeat their ids
    turn: int
    position: int | None = None  # among its turn's calls; format 1 didn't store this
    tool_use_id: str
    name: str
    label: str
    needs: Needs | None = None
    alias: str | None = None  # the id that it is answered by, if an earlier call has the same id
    started: bool = True  # whether its tool may have run on a worker
    origin: str | None = None  # the generation that made it, if this one is a retry
    asked_at: float | None = None  # when it began to wait for an answer
    started_at: float | None = None
    ended_at: float | None = None
    answer: Approval | Result | None = None
    output: Result | None = None  # of its run on a worker

    @classmethod
    def load(cls, stored: Json, number: int) -> Self:
        values: Json = {"number": number, **without(stored, ("result",))}
        call = cls(**values)
        if result := stored.get("result"):  # format 1 kept it here
            call.output = Result(result["content"], result.get("is_error", False))
        return call

    def dump(self) -> Json:
        values = {name: getattr(self, name) for name in self.__slots__ if name not in _STORED_APART}
        return {name: value for name, value in values.items() if value is not None}

    @property
    def key(self) -> str:
        return str(self.number)

    @property
    def shown_id(self) -> str:
        return self.alias or self.tool_use_id

    def is_for(self, position: int, block: Json) -> bool:
        return self.tool_use_id == block["id"] and self.position in (position, None)

    @property
    def waiting(self) -> bool:
        return self.needs is not None and self.answer is None

    @property
    def denied(self) -> bool:
        return isinstance(self.answer, Approval) and not self.answer.approve

    @property
    def result(self) -> Result | None:
        """What the model is told, once the call is settled."""
        match self.answer:
            case Result():
                return self.answer
            case Approval(approve=False, reason=reason):
                why = f" Their reason: {reason}" if reason else ""
                return Result(f"The user denied this call, so the tool was not run.{why}", is_error=True)
        return self.output

    @property
    def state(self) -> CallState:
        if self.waiting:
            return "waiting"
        if self.denied:
            return "denied"
        if (result := self.result) is None:
            return "running"
        return "error" if result.is_error else "done"

    def shown(self, write_time: Callable[[float], str]) -> Json:
        """As its tenant sees it."""
        times = {name: getattr(self, name) for name in ("asked_at", "started_at", "ended_at")}
        return {
            **without(self.event(), ("type",)),
            "turn": self.turn,
            "needs": self.needs,
            **{name: time and write_time(time) for name, time in times.items()},
        }

    def event(self) -> Json:
        event = {
            "type": "generation.tool",
            "name": self.name,
            "tool_use_id": self.shown_id,
            "label": self.label,
            "state": self.state,
        }
        return event | {"block_id": self.tool_use_id} if self.alias else event
