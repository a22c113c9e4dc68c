"""Act for a worker that can't: fold the log, then end the generation or queue it again."""

import asyncio
import time
from typing import Literal

import structlog

from tidewire_core.control.commits import policy_of, prepare_commit
from tidewire_core.control.reports import whose
from tidewire_core.generation.recovery import End, Failure, Retry, cancelled, failed, recover
from tidewire_core.store.library import LEASE_S
from tidewire_core.store.life import claims, commits, ending, logs
from tidewire_core.store.store import Store

log = structlog.get_logger()

# How long a worker has to answer a cancel before it is done for it.
CANCEL_PATIENCE_S = 2

_WORKER_LOST = Failure("crash", "worker_lost_error", "The worker running this generation stopped responding.")
_LOG_LOST = failed("api_error", "Redis lost this generation's output. Turn off eviction.")


async def take_over(store: Store, id: str, reason: Literal["lapsed", "cancel"]) -> None:
    """If this process fails halfway, its own lease lapses and another takes over in turn."""
    claim = await claims.seize(store, id, claims.new_token(), reason)
    if claim is None:
        return
    record, now = claim.record, time.time()
    state, fold = record.state(), await logs.fold_log(store, id)
    policy = policy_of(record, store.settings)
    if attempt := state.open_attempt:  # The stream stopped with its worker, about a lease's length ago.
        attempt.tally.stop_thinking(now - LEASE_S if reason == "lapsed" else now)
    then: Retry | End
    if fold is None:
        state.close_attempt("interrupted", now, prompt_tokens=policy.prompt_tokens, cut_short=True)
        state.pending, then = state.replay(record.options.get("display"), started=True), _LOG_LOST
    elif record.cancelling:
        state.fold = fold
        then = cancelled(state, policy, now)
    else:
        state.fold = fold
        then = recover(state, _WORKER_LOST, policy, now, alone=claim.alone)
    await commits.send(store, prepare_commit(claim, state, then, settings=store.settings))
    log.warning("generation taken over", **whose(record), reason=reason, requeued=isinstance(then, Retry))


async def cancel(store: Store, id: str) -> None:
    """Cancel a generation, and return once it has ended."""
    if await ending.cancel(store, id):
        await see_cancelled(store, id)


async def see_cancelled(store: Store, id: str) -> None:
    waited, pause = 0.0, 0.005
    while await ending.is_cancelling(store, id):
        if waited >= CANCEL_PATIENCE_S:
            await take_over(store, id, "cancel")
            waited = 0
        await asyncio.sleep(pause)
        waited, pause = waited + pause, min(pause * 2, 0.25)
