"""What a generation has done so far: its messages, attempts and tool calls. No I/O.

Every change to the messages is emitted, which also queues the event for viewers. So what is stored and
what viewers fold can't drift apart. A tool's result can be large, so it is stored once, as a part of its
own, and not again with each change to the rest.
"""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Self

from tidewire.protocol.events import block_delta, merge, reset
from tidewire.protocol.fold import Draft, Fold, text_of
from tidewire.protocol.jsonio import Json, dumps, loads
from tidewire_core.generation import usage
from tidewire_core.generation.attempts import Attempt, Outcome, Tally, output_bytes
from tidewire_core.generation.calls import Approval, Call, Needs, Result
from tidewire_core.generation.charges import Charge, dollars, total_cost
from tidewire_core.generation.history import calls_mcp, history, with_calls
from tidewire_core.generation.unfold import unfold

ANSWER_PART = "answer:"
_RESULT_PART = "result:"

_PLAIN_FIELDS = (
    "restarts",
    "continuations",
    "crashes",
    "failures",
    "retry_until",
    "released_at",
    "set_aside",
    "inherited_turns",
    "resumption",
    "prompt_bytes",
    "thinking_from",
)


@dataclass(slots=True)
class State:
    fold: Fold = field(default_factory=Fold)
    pending: list[Json] = field(default_factory=list)  # events that have yet to be written
    attempts: list[Attempt] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    restarts: int = 0
    continuations: int = 0
    crashes: int = 0
    failures: int = 0  # in a row, with no text between them
    retry_until: float = 0  # when those failures will have used up the time for retries
    released_at: float = 0  # when it last gave up its slot, to queue again or to wait for answers
    set_aside: list[list[str]] = field(default_factory=list)  # each upstream and model that refused it
    inherited_turns: int = 0  # the turns that a retry took over from the generation before it
    resumption: bool = False  # whether its request turns on the API's `resumption`
    prompt_bytes: int = 0  # the size of its request together with the turns that it follows
    thinking_from: int = 0  # the thinking of earlier turns was signed for a prompt that has since changed
    _written_parts: set[str] = field(default_factory=set)
    _just_closed: list[Attempt] = field(default_factory=list)

    # Storing

    @classmethod
    def load(cls, stored: bytes | None, parts: Mapping[str, bytes] | None = None) -> Self:
        values, parts = loads(stored) if stored else {}, parts or {}
        state = cls(**{name: values[name] for name in _PLAIN_FIELDS if name in values})
        state.attempts = [Attempt.load(attempt) for attempt in values.get("attempts", ())]
        state.calls = [Call.load(call, number) for number, call in enumerate(values.get("calls", ()))]
        state.fold.drafts = [_load_turn(turn) for turn in values.get("turns", ())]
        state._written_parts = set(parts)
        for call in state.calls:
            if output := parts.get(_RESULT_PART + call.key):
                call.output = Result(**loads(output))
            if answer := parts.get(ANSWER_PART + call.key):
                call.answer = (Approval if call.needs == "approval" else Result)(**loads(answer))
        return state

    def dump(self, *, with_turns: bool) -> bytes:
        """While a generation runs, its log holds the messages, and they are left out here."""
        values = {name: value for name in _PLAIN_FIELDS if (value := getattr(self, name))}
        values["attempts"] = [attempt.dump() for attempt in self.attempts]
        if self.calls:
            values["calls"] = [call.dump() for call in self.calls]
        if with_turns:
            values["turns"] = [_dump_turn(draft) for draft in self.fold.drafts]
        return dumps(values)

    def take_parts(self) -> dict[str, bytes]:
        """The parts that have yet to be written."""
        parts = {}
        for call in self.calls:
            for name, value in (
                (_RESULT_PART + call.key, call.output),
                (ANSWER_PART + call.key, call.answer),
            ):
                if value and name not in self._written_parts:
                    parts[name] = dumps(asdict(value))
        self._written_parts.update(parts)
        return parts

    def take_events(self) -> list[Json]:
        events, self.pending = self.pending, []
        return events

    def merge_pending(self) -> int:
        """Join the pending deltas, to save memory. Returns how many events are left."""
        self.pending = merge(self.pending)
        return len(self.pending)

    def write_again(self, display: object) -> None:
        """Redis has lost some of what was written, so queue all of it again, behind a reset."""
        self.pending = [reset(0), *self.replay(display, started=True)]
        self._written_parts.clear()

    def for_retry(self, id: str) -> "State | None":
        """What a retry of the generation `id` starts from, so that no tool runs twice. None if none ran."""
        calls = [call for call in self.calls if call.started or call.result]
        acted = [call.turn for call in calls]
        acted += [turn for turn, draft in enumerate(self.fold.drafts) if draft.stopped and calls_mcp(draft)]
        turns = min(max(acted, default=-1) + 1, self.turns_finished)
        if not turns:
            return None
        retry = State(
            calls=[replace(call, origin=call.origin or id) for call in calls if call.turn < turns],
            inherited_turns=turns,
            resumption=self.resumption,
            prompt_bytes=self.prompt_bytes,
            thinking_from=min(self.thinking_from, turns),
        )
        retry.fold.drafts = self.fold.drafts[:turns]
        return retry

    # Messages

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

    @property
    def output_bytes(self) -> int:
        """The size of what the model and its tools have written."""
        results = (call.result for call in self.calls)
        return sum(map(output_bytes, self.fold.drafts)) + sum(result.size for result in results if result)

    def drop_unfinished(self) -> None:
        if self.unfinished:
            self.emit(reset(self.turns_finished))

    def note_prompt(self, size: int) -> None:
        """An assembled prompt changes if an earlier turn is deleted, and signatures then no longer hold."""
        if self.prompt_bytes not in (0, size):
            self.thinking_from = len(self.fold.drafts)
        self.prompt_bytes = size

    def history(self, *, completed: bool, turns: int | None = None) -> list[Json]:
        """What to append to the next request, for all of its turns or only for the first `turns`."""
        return history(
            self.fold.drafts[:turns],
            self.calls,
            completed=completed,
            resumed=self.resumption,
            resumption=self.resumption,
            thinking_from=self.thinking_from,
        )

    def replay(self, display: object, *, started: bool) -> list[Json]:
        """Everything but the end, for a viewer who starts from nothing."""
        events: list[Json] = [{"type": "generation.queued", "display": display}]
        if started:
            events.append({"type": "generation.started"})
        return events + self.turn_events() + self.waiting_events()

    def turn_events(self) -> list[Json]:
        events = []
        for turn, draft in enumerate(self.fold.drafts):
            events += unfold(draft)
            events += [call.event() for call in self.calls if call.turn == turn and not call.waiting]
        return events

    # Calls

    def last_calls(self) -> list[tuple[Json, Call | None]]:
        """The newest message's `tool_use` blocks, each with the call that has been made for it, if any."""
        drafts = self.fold.drafts
        return with_calls(drafts, len(drafts) - 1, self.calls, resumed=self.resumption) if drafts else []

    def add_call(
        self, position: int, block: Json, label: str, now: float, needs: Needs | None = None
    ) -> Call:
        call = Call(
            number=max((call.number + 1 for call in self.calls), default=0),
            turn=len(self.fold.drafts) - 1,
            position=position,
            tool_use_id=block["id"],
            name=block["name"],
            label=label,
            needs=needs,
            started=False,
            asked_at=now if needs else None,
        )
        # With a shared id, a second click on an earlier call's button would approve this one unseen.
        while needs and any(earlier.needs and earlier.shown_id == call.shown_id for earlier in self.calls):
            call.alias = f"{call.shown_id}-{call.number}"
        self.calls.append(call)
        return call

    def _waiting(self) -> list[tuple[Json, Call]]:
        if not any(call.waiting for call in self.calls):
            return []
        return [(block, call) for block, call in self.last_calls() if call and call.waiting]

    def pending_calls(self) -> list[Json]:
        return [
            {
                "tool_use_id": call.shown_id,
                "name": call.name,
                "label": call.label,
                "input": block.get("input"),
                "needs": call.needs,
            }
            for block, call in self._waiting()
        ]

    def shown_calls(self, write_time: Callable[[float], str]) -> list[Json]:
        return [call.shown(write_time) for call in self.calls]

    def waiting_events(self) -> list[Json]:
        events = [
            call.event() | {"needs": call.needs, "input": block.get("input")}
            for block, call in self._waiting()
        ]
        return [*events, {"type": "generation.requires_action"}] if events else []

    # Attempts

    @property
    def open_attempt(self) -> Attempt | None:
        return self.attempts[-1] if self.attempts and self.attempts[-1].outcome is None else None

    def begin_attempt(self, model: str, upstream: str, now: float, *, batch: bool = False) -> Attempt:
        attempt = Attempt(
            model=model, upstream=upstream, turn=self.turns_finished, batch=batch, started_at=now
        )
        if kept := self.unfinished:
            attempt.kept_chars = len(text_of([kept.build()]))
            attempt.tally = Tally(bytes_before=output_bytes(kept))
        self.attempts.append(attempt)
        return attempt

    def close_attempt(
        self,
        outcome: Outcome,
        now: float,
        error: Json | None = None,
        *,
        prompt_tokens: int = 0,
        cut_short: bool = False,
    ) -> None:
        """`prompt_tokens` is an estimate, for use if upstream reported no input."""
        if (attempt := self.open_attempt) is None:
            return
        draft = self.fold.drafts[attempt.turn] if attempt.turn < len(self.fold.drafts) else None
        attempt.error = error
        attempt.close(outcome, draft, now, prompt_tokens=prompt_tokens, cut_short=cut_short)
        self._just_closed.append(attempt)
        if outcome == "completed":
            self.failures = 0

    def take_closed(self) -> list[Attempt]:
        """The attempts that have closed since this was last asked. They have yet to be priced."""
        closed, self._just_closed = self._just_closed, []
        return closed

    def charges(self) -> list[list[Charge]]:
        """What each closed attempt is billed for."""
        return [attempt.charges for attempt in self.attempts if attempt.outcome]

    @property
    def usage(self) -> Json:
        return usage.total([charge for attempt in self.attempts for charge in attempt.charges_so_far()])

    @property
    def cost_usd(self) -> float | None:
        """The cost of its closed attempts, or None if one of them has no price."""
        return dollars(total_cost([charge for charges in self.charges() for charge in charges]))

    @property
    def continued(self) -> bool:
        """Whether any of its messages is the work of more than one attempt."""
        last_of_turn = {attempt.turn: attempt for attempt in self.attempts}
        return any(attempt.kept_chars is not None for attempt in last_of_turn.values())

    @property
    def last_status(self) -> int | None:
        return self.attempts[-1].status if self.attempts else None

    def shown_attempts(self, write_time: Callable[[float], str]) -> list[Json]:
        return [attempt.shown(write_time) for attempt in self.attempts]


def _load_turn(turn: Json) -> Draft:
    return Draft(turn["message"], turn.get("open", ()), stopped=not turn.get("unfinished"))


def _dump_turn(draft: Draft) -> Json:
    turn: Json = {"message": draft.build()}
    if still_open := [index for index, block in enumerate(draft.ordered()) if block.open]:
        turn["open"] = still_open
    if not draft.stopped:
        turn["unfinished"] = True
    return turn
