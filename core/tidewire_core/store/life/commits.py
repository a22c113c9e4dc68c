"""Commits: one write of a claimed generation's state and frames, and of what becomes of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import chain
from typing import NamedTuple

from tidewire.protocol.jsonio import Json, dumps
from tidewire_core.generation.charges import Charge, dollars, total_cost
from tidewire_core.generation.plan import Route
from tidewire_core.store.metering import accounts, meter
from tidewire_core.store.store import Store


class Overload(NamedTuple):
    """A 429 or a 529, for the fleet's cool-down."""

    route: Route
    rate_limited: bool  # it was a 429
    wait_ms: int  # upstream's retry-after


class Allowance(NamedTuple):
    """What upstream's `anthropic-ratelimit-requests-*` headers said, for the fleet's pace."""

    route: Route
    per_minute: int
    remaining: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Release:
    """Give up the slot, and queue again after `delay_ms`. If it hasn't started by `wait_ms`, it fails."""

    usage: Json
    delay_ms: int
    wait_ms: int
    crashes: int
    error: Json | None = None  # what it would fail with; by default, a missed deadline


@dataclass(frozen=True, slots=True, kw_only=True)
class Pause:
    """Give up the slot until each of `keys` has an answer. After `wait_ms`, it fails with `error`."""

    usage: Json
    keys: Sequence[str]
    wait_ms: int
    error: Json
    pending_calls: Sequence[Json]  # for the webhook


@dataclass(frozen=True, slots=True, kw_only=True)
class Finish:
    """End it. The store builds the end event from these, and adds it to the log."""

    usage: Json
    status: str
    stop_reason: object = None
    error: Json | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Commit:
    """It is fixed when it is made, so that it can be sent again."""

    id: str
    token: bytes
    revision: int
    seq: int | None  # the log's length before `pages`, or None to write wherever it ends
    state: bytes
    pages: Sequence[bytes] = ()
    parts: Mapping[str, bytes] = field(default_factory=dict)  # new ones only; each name holds a colon
    charges: Sequence[Sequence[Charge]] = ()  # of every closed attempt; the store meters each once
    overloads: Sequence[Overload] = ()
    allowances: Sequence[Allowance] = ()
    then: Release | Pause | Finish | None = None


class Committed(Enum):
    REFUSED = auto()  # the claim is gone, or the log has lost frames
    STORED = auto()
    OVER_BUDGET = auto()  # stored, but a budget has no room for another request


async def send(store: Store, commit: Commit, *, durable: bool = False) -> Committed:
    params: Json = {
        "id": commit.id,
        "token": commit.token.decode(),
        "revision": commit.revision,
        "seq": commit.seq,
        "charges": [meter.rows_of(charges) for charges in commit.charges],
        "overloads": [
            {"route": list(route), "rate_limited": rate_limited, "wait_ms": wait_ms}
            for route, rate_limited, wait_ms in commit.overloads
        ],
        "allowances": [
            {"route": list(route), "per_minute": per_minute, "remaining": remaining}
            for route, per_minute, remaining in commit.allowances
        ],
        "cost_usd": dumps(dollars(total_cost(chain.from_iterable(commit.charges)))).decode(),
        "parts": list(commit.parts),
    }
    detail = pending_calls = b""
    match then := commit.then:
        case Release():
            params["release"] = {"delay_ms": then.delay_ms, "wait_ms": then.wait_ms, "crashes": then.crashes}
            detail = dumps(then.error) if then.error else b""
        case Pause():
            params["pause"] = {"keys": list(then.keys), "wait_ms": then.wait_ms}
            detail, pending_calls = dumps(then.error), dumps(list(then.pending_calls))
        case Finish():
            params["finish"] = then.status
            detail = dumps(then.stop_reason if then.status == "completed" else then.error)
    usage = dumps(then.usage) if then else b""
    blobs = (commit.state, usage, detail, pending_calls, *commit.parts.values(), *commit.pages)
    shard = store.shard_of(commit.id)
    match await shard.run("commit", params, *blobs, link=shard.frame_link, durable=durable):
        # A first request was given its room at its create, so it never waits for another shard's verdict.
        case [b"stored", verdict] if commit.charges and await accounts.is_over_budget(store, shard, verdict):
            return Committed.OVER_BUDGET
        case [b"stored", _]:
            return Committed.STORED
        case _:
            return Committed.REFUSED
