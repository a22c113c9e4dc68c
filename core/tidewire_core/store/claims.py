"""Claims, and the writes that they fence."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tidewire.protocol.events import merge, paginate
from tidewire.protocol.jsonio import Json, dumps
from tidewire_core.generation import cursors, usage
from tidewire_core.generation.recovery import SUSPECT_AFTER_CRASHES, End, Policy, Retry
from tidewire_core.generation.state import State
from tidewire_core.store.records import Record
from tidewire_core.store.redis.link import Arg, Link
from tidewire_core.store.store import Store, as_dict

LEASE_S = 7  # as LEASE_MS in lua/base.lua

# Past its backoff, a retry may wait this long for a slot even when its budget has run out.
_RETRY_SLACK_S = 10


Refusal = tuple[str, bool, int]  # for the cool-down: the route, whether it was a 429, and retry-after in ms


def new_token() -> bytes:
    return secrets.token_hex(5).encode()


@dataclass(slots=True)
class Claim:
    """The right to write one generation. `seq` and `cursor` are those of the log's last frame."""

    record: Record
    token: bytes
    seq: int | None = None  # None for a batch member, whose one write goes wherever the log ends
    cursor: bytes = cursors.START
    prompt: bytes | None = None  # only a small one comes with the claim
    route: int = 0
    alone: bool = False
    over_budget: bool = False
    revision: int = 0

    def policy(self, store: Store) -> Policy:
        plan, settings = self.record.plan, store.settings
        interactive = plan["priority"] == "interactive"
        return Policy(
            on_interrupt=self.record.options["on_interrupt"],
            budget_s=settings.retry_budget_s if interactive else settings.background_retry_budget_s,
            prompt_bytes=plan["bytes"],
            uses_mcp=plan.get("mcp", False),
            never_reset=plan.get("passthrough", False),
        )


async def claim(
    store: Store,
    id: str,
    mode: Literal["offered", "resume", "lapsed", "cancel"],
    token: bytes,
    **params: Any,
) -> Claim | None:
    """`lua/operations/claim.lua` says what each mode takes. Repeating a call with its token is safe."""
    params |= {"id": id, "mode": mode, "token": token.decode(), "suspect_after": SUSPECT_AFTER_CRASHES}
    if not (reply := await store.run("claim", params)):
        return None
    fields, prompt, seq, cursor, route, alone, over_budget = reply
    return Claim(
        Record(id, as_dict(fields)), token, seq, cursor, prompt, route, bool(alone), bool(over_budget)
    )


@dataclass(slots=True)
class Commit:
    """One write of state and frames, fixed when it is made so that it can be sent again."""

    params: Json
    blobs: list[Arg]

    async def send(self, store: Store, link: Link | None = None, *, durable: bool = False) -> int:
        """0 if refused, 2 if stored and the customer's budget is used up, else 1."""
        return int(await store.run("commit", self.params, *self.blobs, link=link, durable=durable))


def prepare_commit(
    claim: Claim, state: State, then: Retry | End | None, refusals: Sequence[Refusal] = ()
) -> Commit:
    """Take the state's pending events. Afterwards the claim is kept, or released for a retry, or ended."""
    claim.revision += 1
    events, state.pending = state.pending, []
    closed = (attempt for attempt in state.attempts if attempt["outcome"])
    params: Json = {
        "id": claim.record.id,
        "token": claim.token.decode(),
        "revision": claim.revision,
        "seq": claim.seq,
        "meter": [usage.meter_row(attempt["model"], attempt["usage"]) for attempt in closed],
        "refusals": list(refusals),
    }
    totals = last_word = b""
    if isinstance(then, End):
        events.append(state.end_event(then.status, then.error))
        params["status"], last_word = then.status, dumps(events[-1])
    elif isinstance(then, Retry):
        wait_s, totals = claim.record.plan["deadline_ms"] / 1000, dumps(state.usage)
        if state.failures:
            wait_s = max(state.retry_until - time.time(), then.delay_s + _RETRY_SLACK_S)
            last_word = dumps(state.attempts[-1]["error"]) if "error" in state.attempts[-1] else b""
        params |= {
            "delay_ms": int(then.delay_s * 1000),
            "wait_ms": int(wait_s * 1000),
            "crashes": state.crashes,
        }
    pages = paginate(merge(events))
    if claim.seq is not None and pages:
        claim.seq += len(pages)
        claim.cursor = cursors.of_frame(claim.record.order, claim.seq, claim.token)
    return Commit(params, [state.dump(with_turns=then is not None), totals, last_word, *pages])
