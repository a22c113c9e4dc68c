"""Turn a generation's state into a commit."""

import time

from tidewire.protocol.events import merge, paginate
from tidewire_core.control.reports import report_attempt
from tidewire_core.generation import cursors
from tidewire_core.generation.estimates import tokens_of_bytes
from tidewire_core.generation.recovery import End, Policy, Retry, Sequel, Wait
from tidewire_core.generation.state import State
from tidewire_core.service.prices import prices_of
from tidewire_core.service.settings import Settings
from tidewire_core.store.life.claims import Claim
from tidewire_core.store.life.commits import Commit, Finish, Pause, Release
from tidewire_core.store.life.creating import Seed
from tidewire_core.store.records import Record

# Past its backoff, a retry may wait this long for a slot even when its budget has run out.
_RETRY_SLACK_S = 10


def policy_of(record: Record, settings: Settings) -> Policy:
    plan = record.plan
    interactive = plan.priority == "interactive"
    # Media costs far fewer tokens than its bytes suggest, and the reservation, if any, allows for that.
    prompt_tokens = tokens_of_bytes(plan.bytes + plan.history_bytes)
    return Policy(
        on_interrupt=record.options["on_interrupt"],
        budget_s=settings.retry_budget_s if interactive else settings.background_retry_budget_s,
        prompt_tokens=min(prompt_tokens, plan.reserve or prompt_tokens),
        uses_mcp=plan.mcp,
        never_reset=plan.passthrough,
    )


def seed_for_retry(record: Record) -> Seed | None:
    """What a retry of this generation starts with. None if no tool ran, so that it can start afresh."""
    if (state := record.state().for_retry(record.id)) is None:
        return None
    return Seed(state.dump(with_turns=True), state.take_parts(), paginate(state.turn_events()))


def prepare_commit(
    claim: Claim,
    state: State,
    then: Sequel | None,
    *,
    settings: Settings,
) -> Commit:
    """Take all that the state has yet to write. With no `then`, the claim is kept afterwards."""
    for attempt in state.take_closed():
        attempt.charges = [prices_of(settings).priced(charge, attempt.upstream) for charge in attempt.charges]
        report_attempt(claim.record, state, attempt, settings)
    if isinstance(then, Retry | Wait):
        state.released_at = time.time()
    events = state.take_events()
    if isinstance(then, Wait):  # Only now, so that no viewer is asked before an answer can be taken.
        events += state.waiting_events()
    pages, seq = paginate(merge(events)), claim.seq
    claim.revision += 1
    if claim.seq is not None and pages:
        claim.seq += len(pages)
        claim.cursor = cursors.of_frame(claim.record.order, claim.seq, claim.token)
    return Commit(
        id=claim.record.id,
        token=claim.token,
        revision=claim.revision,
        seq=seq,
        state=state.dump(with_turns=then is not None),
        pages=pages,
        parts=state.take_parts(),
        charges=state.charges(),
        then=_sequel(claim, state, then) if then else None,
    )


def _sequel(claim: Claim, state: State, then: Sequel) -> Release | Pause | Finish:
    if isinstance(then, End):
        stop_reason = state.fold.drafts[-1].fields.get("stop_reason") if then.status == "completed" else None
        return Finish(usage=state.usage, status=then.status, stop_reason=stop_reason, error=then.error)
    if isinstance(then, Wait):
        return _pause(state, claim.record.options["action_timeout"])
    wait_s, error = claim.record.plan.deadline_ms / 1000, None
    if state.failures:
        wait_s = max(state.retry_until - time.time(), then.delay_s + _RETRY_SLACK_S)
        error = state.attempts[-1].error
    return Release(
        usage=state.usage,
        delay_ms=int(then.delay_s * 1000),
        wait_ms=int(wait_s * 1000),
        crashes=state.crashes,
        error=error,
    )


def _pause(state: State, timeout_s: float) -> Pause:
    message = f"Nobody answered its waiting tool calls within {timeout_s:g} seconds (action_timeout)."
    return Pause(
        usage=state.usage,
        keys=[call.key for call in state.calls if call.waiting],
        wait_ms=int(timeout_s * 1000),
        error={"type": "timeout_error", "message": message},
        pending_calls=state.pending_calls(),
    )
