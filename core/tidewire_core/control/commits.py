"""Turn a generation's state into a commit."""

import time
from collections.abc import Sequence

from tidewire.protocol.events import merge, paginate
from tidewire_core.generation import cursors
from tidewire_core.generation.recovery import End, Policy, Retry
from tidewire_core.generation.state import State
from tidewire_core.service.settings import Settings
from tidewire_core.store.claims import Claim
from tidewire_core.store.commits import Commit, Finish, Overload, Release
from tidewire_core.store.records import Record

# Past its backoff, a retry may wait this long for a slot even when its budget has run out.
_RETRY_SLACK_S = 10


def policy_of(record: Record, settings: Settings) -> Policy:
    plan = record.plan
    interactive = plan.priority == "interactive"
    return Policy(
        on_interrupt=record.options["on_interrupt"],
        budget_s=settings.retry_budget_s if interactive else settings.background_retry_budget_s,
        prompt_bytes=plan.bytes,
        uses_mcp=plan.mcp,
        never_reset=plan.passthrough,
    )


def prepare_commit(
    claim: Claim, state: State, then: Retry | End | None, overloads: Sequence[Overload] = ()
) -> Commit:
    """Take the state's pending events. Afterwards the claim is kept, or released for a retry, or ended."""
    events, state.pending = state.pending, []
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
        charges=state.charges(),
        overloads=overloads,
        then=_sequel(claim, state, then) if then else None,
    )


def _sequel(claim: Claim, state: State, then: Retry | End) -> Release | Finish:
    if isinstance(then, End):
        stop_reason = state.fold.drafts[-1].fields.get("stop_reason") if then.status == "completed" else None
        return Finish(usage=state.usage, status=then.status, stop_reason=stop_reason, error=then.error)
    wait_s, error = claim.record.plan.deadline_ms / 1000, None
    if state.failures:
        wait_s = max(state.retry_until - time.time(), then.delay_s + _RETRY_SLACK_S)
        error = state.attempts[-1].get("error")
    return Release(
        usage=state.usage,
        delay_ms=int(then.delay_s * 1000),
        wait_ms=int(wait_s * 1000),
        crashes=state.crashes,
        error=error,
    )
