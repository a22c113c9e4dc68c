"""What a generation has done so far: its messages, attempts and tool calls. No I/O.

Every change to the messages is emitted, which also queues the event for viewers. So what is
stored and what viewers fold can't drift apart.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from tidewire.protocol.events import block_delta, reset
from tidewire.protocol.fold import Draft, Fold, text_of
from tidewire.protocol.jsonio import Json, dumps, loads
from tidewire_core.generation import usage
from tidewire_core.generation.charges import Charge
from tidewire_core.generation.unfold import unfold

_STORED = ("attempts", "calls", "restarts", "continuations", "crashes", "failures", "retry_until")


def output_bytes(draft: Draft | None) -> int:
    """The size of what the model wrote in a message, to estimate tokens from."""
    size = 0
    for block in draft.blocks.values() if draft else ():
        if block.takes:
            size += len("".join(block.pieces).encode(errors="replace"))
            size += len(dumps(block.fields["input"])) if block.fields.get("input") else 0
    return size


@dataclass(slots=True)
class State:
    fold: Fold = field(default_factory=Fold)
    pending: list[Json] = field(default_factory=list)
    attempts: list[Json] = field(default_factory=list)
    calls: list[Json] = field(default_factory=list)
    restarts: int = 0
    continuations: int = 0
    crashes: int = 0
    failures: int = 0
    retry_until: float = 0

    @classmethod
    def load(cls, stored: bytes | None, parts: Mapping[str, bytes] | None = None) -> Self:
        values = loads(stored) if stored else {}
        turns = values.pop("turns", [])
        state = cls(**values)
        state.fold.drafts = [
            Draft(turn["message"], turn.get("open", ()), stopped=not turn.get("unfinished")) for turn in turns
        ]
        return state

    def dump(self, *, with_turns: bool) -> bytes:
        """While a generation runs, its log holds the messages, and they are left out here."""
        values = {name: value for name in _STORED if (value := getattr(self, name))}
        if with_turns:
            values["turns"] = [_stored_turn(draft) for draft in self.fold.drafts]
        return dumps(values)

    def emit(self, event: Json) -> None:
        self.fold.apply(event)
        self.pending.append(event)

    def emit_piece(self, index: int, kind: str, piece: str) -> None:
        """A delta that its block is known to take, so that the fold's checks can be skipped."""
        self.fold.drafts[-1].blocks[index].pieces.append(piece)
        self.pending.append(block_delta(index, kind, piece))

    @property
    def unfinished(self) -> Draft | None:
        drafts = self.fold.drafts
        return drafts[-1] if drafts and not drafts[-1].stopped else None

    @property
    def turns_finished(self) -> int:
        return len(self.fold.drafts) - (self.unfinished is not None)

    def drop_unfinished(self) -> None:
        if self.unfinished:
            self.emit(reset(self.turns_finished))

    def replay(self, display: object, *, started: bool) -> list[Json]:
        """Everything but the end, for a viewer who starts from nothing."""
        events: list[Json] = [{"type": "generation.queued", "display": display}]
        if started:
            events.append({"type": "generation.started"})
        for turn, draft in enumerate(self.fold.drafts):
            events += unfold(draft)
            events += [tool_event(call) for call in self.calls if call["turn"] == turn]
        return events

    @property
    def open_attempt(self) -> Json | None:
        return self.attempts[-1] if self.attempts and self.attempts[-1]["outcome"] is None else None

    def begin_attempt(self, model: str, upstream: str) -> Json:
        attempt = {
            "model": model,
            "upstream": upstream,
            "turn": self.turns_finished,
            "request_id": None,
            "status": None,
            "outcome": None,
            "usage": usage.no_usage(),
            # The output that earlier attempts wrote, until upstream reports this one's own count.
            "uncounted_from": output_bytes(self.unfinished),
        }
        if self.unfinished:
            attempt["kept_chars"] = len(text_of([self.unfinished.build()]))
        self.attempts.append(attempt)
        return attempt

    def close_attempt(self, outcome: str, error: Json | None = None, *, prompt_bytes: int = 0) -> None:
        """Settle the open attempt, estimating the tokens that upstream didn't get to report."""
        if (attempt := self.open_attempt) is None:
            return
        attempt["outcome"] = outcome
        if error:
            attempt["error"] = error
        counts, uncounted_from = attempt["usage"], attempt.pop("uncounted_from", None)
        if outcome == "completed" or uncounted_from is None:
            return
        guesses = {"output_tokens": usage.estimate(output_bytes(self.unfinished) - uncounted_from)}
        if attempt["status"] == 200 and not any(counts[name] for name in usage.TOKEN_FIELDS):
            guesses["input_tokens"] = usage.estimate(prompt_bytes)
        if guesses := {name: guess for name, guess in guesses.items() if guess and guess >= counts[name]}:
            counts.update(guesses, estimated=True, estimated_tokens=sum(guesses.values()))

    @property
    def usage(self) -> Json:
        return usage.total(attempt["usage"] for attempt in self.attempts)

    def charges(self) -> list[list[Charge]]:
        """What each closed attempt is billed for."""
        return [[usage.charge(each["model"], each["usage"])] for each in self.attempts if each["outcome"]]


def tool_event(call: Json) -> Json:
    result = call.get("result")
    state = "running" if result is None else "error" if result.get("is_error") else "done"
    return {
        "type": "generation.tool",
        **{n: call[n] for n in ("name", "tool_use_id", "label")},
        "state": state,
    }


def _stored_turn(draft: Draft) -> Json:
    turn: Json = {"message": draft.build()}
    if still_open := [index for index, block in enumerate(draft.ordered()) if block.open]:
        turn["open"] = still_open
    if not draft.stopped:
        turn["unfinished"] = True
    return turn
