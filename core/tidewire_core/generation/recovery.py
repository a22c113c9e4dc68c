"""The retry policy: what follows a failed attempt, a dead worker or a handover. No I/O.

The line that matters is the first text of a turn. Before it nobody has read anything, so the attempt is
repeated within a time budget. After it, the generation's `on_interrupt` decides.
"""

import random
from dataclasses import dataclass
from typing import Literal

from tidewire.protocol.events import block_stop
from tidewire.protocol.fold import Draft, text_of
from tidewire.protocol.jsonio import Json
from tidewire_core.generation.attempts import Attempt, Outcome
from tidewire_core.generation.history import THINKING, calls_mcp
from tidewire_core.generation.state import State
from tidewire_core.generation.unfold import unfold

MAX_RESTARTS = 2
MAX_CONTINUATIONS = 5
MAX_MALFORMED_RETRIES = 2

# A generation that has been on this many dying workers runs apart from other such suspects, so that
# the next death shows which of them is to blame.
SUSPECT_AFTER_CRASHES = 3

_OUTCOMES: dict[str, Outcome] = {"crash": "interrupted", "handover": "handed_over"}


@dataclass(slots=True)
class Failure(Exception):
    """Why an attempt stopped short.

    refused    upstream said so, by status or `error` event: everything that it did was seen
    broken     the connection failed or timed out
    malformed  the stream made no sense
    too_long   the output passed its limit
    unjoined   the model was asked to continue an answer, and wrote something else
    unfit      the route can't carry the request, so it was never sent
    crash      the worker died or froze
    handover   the worker is shutting down
    """

    kind: Literal["refused", "broken", "malformed", "too_long", "unjoined", "unfit", "crash", "handover"]
    type: str
    message: str
    retryable: bool = True
    overload: bool = False
    retry_after: float | None = None
    details: Json | None = None

    @property
    def detail(self) -> Json:
        """The error as it is stored."""
        extras = {"details": self.details, "retry_after": self.retry_after}
        return {"type": self.type, "message": self.message} | {n: v for n, v in extras.items() if v}


@dataclass(slots=True, frozen=True)
class Policy:
    on_interrupt: str
    budget_s: float
    prompt_tokens: int  # an estimate, for an attempt whose input upstream didn't report
    uses_mcp: bool
    # Set where a reset can't be expressed, as on /v1/messages: any output at all is past the line.
    never_reset: bool


@dataclass(slots=True, frozen=True)
class Retry:
    delay_s: float


@dataclass(slots=True, frozen=True)
class Wait:
    """Some calls of the last turn need a person's answer."""


@dataclass(slots=True, frozen=True)
class End:
    status: str
    error: Json | None = None


Sequel = Retry | Wait | End


def failed(type: str, message: str) -> End:
    return End("failed", {"type": type, "message": message})


def cancelled(state: State, policy: Policy, now: float) -> End:
    state.close_attempt("cancelled", now, prompt_tokens=policy.prompt_tokens, cut_short=True)
    return End("cancelled")


def recover(
    state: State,
    failure: Failure,
    policy: Policy,
    now: float,
    *,
    next_route: bool = False,
    alone: bool = False,
) -> Retry | End:
    """Close the open attempt, decide what follows, and emit what viewers must be told.

    `next_route` says that another model or upstream is ready to try; `alone`, that a dead worker held
    nothing else.
    """
    attempt, draft = state.open_attempt, state.unfinished
    cut_short = failure.kind != "refused"
    read_the_prompt = cut_short or bool(attempt and attempt.first_token_at)
    state.close_attempt(
        _OUTCOMES.get(failure.kind, "failed"),
        now,
        failure.detail,
        prompt_tokens=policy.prompt_tokens if read_the_prompt else 0,
        cut_short=cut_short,
    )
    given_up = End("failed", failure.detail)

    if failure.kind == "crash":
        state.crashes += 1
        if state.crashes > SUSPECT_AFTER_CRASHES or (alone and state.crashes > MAX_RESTARTS):
            message = f"{state.crashes} workers died while running this generation, so it won't be run again."
            return failed("worker_lost_error", message)
    if attempt is None:
        return Retry(0)
    spoke = _spoke(attempt, draft, policy)
    if not failure.retryable or (spoke and (policy.on_interrupt == "fail" or policy.never_reset)):
        return given_up
    if _may_have_acted(attempt, draft, failure, policy):
        note = " An MCP tool may have been called, so the request was not repeated."
        return End("failed", failure.detail | {"message": failure.message + note})

    continues = policy.on_interrupt == "continue" and attempt.continuable and failure.kind != "unjoined"
    keep = _keepable(draft) if continues else 0
    delay = 0.0
    if failure.kind not in ("crash", "handover"):
        if (spoke or failure.kind == "unjoined") and not _spend_a_recovery(state, continuing=keep > 0):
            return given_up
        if (wait := _backoff(state, failure, policy, now, next_route)) is None:
            return given_up
        delay = wait

    state.emit(
        {
            "type": "generation.retrying",
            "attempt": len(state.attempts) + 1,
            "delay_ms": round(delay * 1000),
            "error": failure.detail,
        }
    )
    if draft:
        attempt.dropped = draft.build()["content"][keep:] or None
        _trim(state, draft, keep)
    return Retry(delay)


def _spoke(attempt: Attempt, draft: Draft | None, policy: Policy) -> bool:
    if draft is None:
        return False
    return policy.never_reset or len(text_of([draft.build()])) > (attempt.kept_chars or 0)


def _may_have_acted(attempt: Attempt, draft: Draft | None, failure: Failure, policy: Policy) -> bool:
    if draft and calls_mcp(draft):
        return True
    # Without upstream's own word on how far it got, a call may have been made and never seen.
    accepted = attempt.status == 200 or failure.kind in ("crash", "handover")
    return policy.uses_mcp and accepted and failure.kind != "refused"


def _spend_a_recovery(state: State, *, continuing: bool) -> bool:
    state.failures = 0
    if continuing:
        state.continuations += 1
        return state.continuations <= MAX_CONTINUATIONS
    state.restarts += 1
    return state.restarts <= MAX_RESTARTS


def _backoff(state: State, failure: Failure, policy: Policy, now: float, next_route: bool) -> float | None:
    """Seconds until the next attempt, or None when the budget is spent."""
    if not state.failures:
        state.retry_until = now + policy.budget_s
    if next_route or failure.kind == "unjoined":
        return 0
    state.failures += 1
    left = state.retry_until - now
    if left <= 0 or (failure.kind == "malformed" and state.failures > MAX_MALFORMED_RETRIES):
        return None
    if failure.retry_after is not None:
        return failure.retry_after * random.uniform(1, 1.2) if failure.retry_after <= left else None
    ceiling = min(0.25 * 2.0 ** min(state.failures, 10), max(policy.budget_s / 60, 8))
    return min(ceiling * random.uniform(0.5, 1), left)


def _keepable(draft: Draft | None) -> int:
    """How many leading blocks a continuation can build on: up to the last text before anything half done.

    A continuation is shown only the text. If that rests on another block, such as a search's results,
    the model couldn't go on from it, and so nothing is kept.
    """
    keep, only_text = 0, True
    for number, block in enumerate(draft.ordered() if draft else (), 1):
        kind = block.fields["type"]
        if kind == "text":
            if not only_text:
                return 0
            keep = number if keep or block.joined().strip() else 0
        elif block.open or kind == "tool_use":
            break
        elif kind not in THINKING:
            only_text = False
    return keep


def _trim(state: State, draft: Draft, keep: int) -> None:
    """Cut the unfinished message down to `keep` blocks, with no reset where viewers can do without one."""
    blocks = draft.ordered()
    extra = blocks[keep:]
    in_order = sorted(draft.blocks) == list(range(len(blocks))) and not draft.fields.get("stop_reason")
    if keep and in_order and not extra:
        return
    if keep and in_order and len(extra) == 1 and extra[0].open:
        state.emit({**block_stop(keep), "incomplete": True})
        return
    state.drop_unfinished()
    if keep:
        content = [block.build() for block in blocks[:keep]]
        for event in unfold(Draft({**draft.fields, "content": content, "stop_reason": None})):
            state.emit(event)
