"""An attempt: one upstream request, how it ended, and what it is billed for. No I/O."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from tidewire.protocol.fold import Draft, without
from tidewire.protocol.jsonio import Json, dumps
from tidewire_core.generation import usage
from tidewire_core.generation.charges import TOKEN_FIELDS, Charge, charges_of, dollars, total_cost
from tidewire_core.generation.estimates import thinking_tokens, tokens_of_bytes

Outcome = Literal["completed", "failed", "cancelled", "interrupted", "handed_over"]

_SHOWN = ("model", "upstream", "turn", "request_id", "status", "outcome", "error", "dropped")


def output_bytes(draft: Draft | None, *, only: str | None = None) -> int:
    """The size of what the model wrote in a message, or in its blocks of one type."""
    size = 0
    for block in draft.blocks.values() if draft else ():
        if block.takes and only in (None, block.fields["type"]):
            size += len(block.joined().encode(errors="replace"))
            size += len(dumps(block.fields["input"])) if block.fields.get("input") else 0
    return size


@dataclass(slots=True, kw_only=True)
class Tally:
    """What is known of an open attempt's tokens. It is stored, so that it outlives a worker."""

    reported: Json = field(default_factory=dict)  # upstream's `usage`
    output_counted: bool = False  # whether `reported` has the final count of the output
    bytes_before: int = 0  # the part of the message that earlier attempts wrote
    thinking_s: float = 0  # the time that finished thinking blocks took
    thinking_since: float | None = None  # when the open thinking block began

    def report(self, reported: object, *, final: bool) -> None:
        """Take in upstream's running totals, which overwrite and never add."""
        if isinstance(reported, dict):
            self.reported.update((name, value) for name, value in reported.items() if value is not None)
            self.output_counted |= final and bool(reported.get("output_tokens"))

    def start_thinking(self, now: float) -> None:
        self.thinking_since = self.thinking_since or now

    def stop_thinking(self, now: float) -> None:
        if self.thinking_since is not None:
            self.thinking_s += max(now - self.thinking_since, 0)
            self.thinking_since = None

    def estimate_output(self, draft: Draft | None) -> int:
        """Thinking may be hidden or summarised, so it counts as at least what its time allows."""
        shown = 0 if self.bytes_before else tokens_of_bytes(output_bytes(draft, only="thinking"))
        unseen = max(thinking_tokens(self.thinking_s) - shown, 0)
        return tokens_of_bytes(output_bytes(draft) - self.bytes_before) + unseen


@dataclass(slots=True, kw_only=True)
class Attempt:
    """Times are in seconds since the epoch. Format 1 stored none."""

    model: str
    upstream: str
    turn: int
    batch: bool = False
    continuable: bool = True  # whether its request could be sent again to continue a broken answer
    kept_chars: int | None = None  # the length of the text that it continues
    request_id: str | None = None
    status: int | None = None
    started_at: float | None = None
    first_token_at: float | None = None
    ended_at: float | None = None
    outcome: Outcome | None = None
    error: Json | None = None
    dropped: list[Json] | None = None  # the content that was taken back after it
    tally: Tally = field(default_factory=Tally)  # while it is open
    charges: list[Charge] = field(default_factory=list)  # once it is closed

    @classmethod
    def load(cls, stored: Json) -> Self:
        if "usage" in stored:
            return cls._load_format_1(stored)
        charges = [Charge.load(charge) for charge in stored.get("charges", ())]
        tally = Tally(**stored.get("tally", {}))
        return cls(**without(stored, ("tally", "charges")), tally=tally, charges=charges)

    @classmethod
    def _load_format_1(cls, stored: Json) -> Self:
        attempt, counts = cls(**without(stored, ("usage", "uncounted_from"))), stored["usage"]
        tokens = {name: counts[name] for name in TOKEN_FIELDS}
        attempt.batch = counts.get("batch", False)
        if attempt.outcome:
            estimated = counts.get("estimated_tokens", 0)
            attempt.charges = [
                Charge(model=attempt.model, batch=attempt.batch, estimated_tokens=estimated, **tokens)
            ]
        else:
            before = stored.get("uncounted_from")
            attempt.tally = Tally(reported=tokens, output_counted=before is None, bytes_before=before or 0)
        return attempt

    def dump(self) -> Json:
        stored = {name: value for name in self.__slots__ if (value := getattr(self, name)) is not None}
        if self.outcome:
            return without(stored, ("tally",)) | {"charges": [charge.dump() for charge in self.charges]}
        return stored | {"tally": {name: getattr(self.tally, name) for name in Tally.__slots__}}

    def shown(self, write_time: Callable[[float], str]) -> Json:
        """As its tenant sees it."""
        times = {name: getattr(self, name) for name in ("started_at", "first_token_at", "ended_at")}
        cost_usd = dollars(total_cost(self.charges)) if self.outcome else None
        counts = usage.total(self.charges_so_far())
        if estimated := sum(charge.estimated_tokens for charge in self.charges):
            counts["estimated_tokens"] = estimated
        return {
            **{name: getattr(self, name) for name in _SHOWN},
            **{name: None if time is None else write_time(time) for name, time in times.items()},
            "usage": counts | {"cost_usd": cost_usd},
        }

    def charges_so_far(self) -> list[Charge]:
        return self.charges or charges_of(self.model, self.tally.reported, batch=self.batch)

    @property
    def lacks_input(self) -> bool:
        """Whether upstream accepted the request, but hasn't said how many tokens it read."""
        count = self.tally.reported.get("input_tokens")
        if self.status != 200 or (type(count) is int and count > 0):  # This usual case needs no charges.
            return False
        return not any(charge.prompt_tokens for charge in self.charges_so_far())

    def close(
        self, outcome: Outcome, draft: Draft | None, now: float, *, prompt_tokens: int, cut_short: bool
    ) -> None:
        """Settle its charges, estimating the tokens that upstream didn't get to report.

        `draft` is its message. If it was `cut_short`, upstream may have done more than was seen.
        """
        tally = self.tally
        tally.stop_thinking(now)
        message = draft.build() if draft else None
        *earlier, last = charges_of(self.model, tally.reported, batch=self.batch, message=message)
        if prompt_tokens and self.lacks_input:
            last = replace(last, input_tokens=prompt_tokens, estimated_tokens=prompt_tokens)
        if not tally.output_counted and ((written := tally.estimate_output(draft)) or cut_short):
            output = max(written, last.output_tokens)
            last = replace(last, output_tokens=output, estimated_tokens=last.estimated_tokens + output)
        if self.first_token_at and self.started_at:
            last = replace(last, first_token_ms=round(max(self.first_token_at - self.started_at, 0) * 1000))
        self.outcome, self.ended_at, self.charges = outcome, now, [*earlier, last]
