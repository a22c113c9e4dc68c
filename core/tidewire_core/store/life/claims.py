"""Claims: the right to write one generation. `lua/operations/life/claim.lua` says when each kind is granted.

Repeating a call with the same token is safe, and is the way to learn the outcome when a reply was lost.
"""

import secrets
from dataclasses import dataclass
from typing import Literal

from tidewire.protocol.jsonio import Json
from tidewire_core.generation import cursors
from tidewire_core.generation.plan import Route
from tidewire_core.store.fleet.workers import Load
from tidewire_core.store.metering import accounts
from tidewire_core.store.records import Record
from tidewire_core.store.store import Store, as_dict


def new_token() -> bytes:
    return secrets.token_hex(5).encode()


@dataclass(slots=True)
class Claim:
    """`seq` and `cursor` are those of the log's last frame, and `revision` counts the commits under it."""

    record: Record
    token: bytes
    seq: int | None = None  # None for a batch member, whose one write goes wherever the log ends
    cursor: bytes = cursors.START
    prompt: bytes | None = None  # only a small one comes with the claim
    route: Route | None = None  # the one that admission has paced it for
    alone: bool = False  # the worker that it was taken from held nothing else
    over_budget: bool = False
    revision: int = 0


async def claim_offered(
    store: Store, id: str, token: bytes, *, worker: str, stopping: bool, running: Load
) -> Claim | None:
    """For a worker that has had its Celery message. One that is `stopping` only hands the offer back."""
    return await _claim(
        store,
        id,
        token,
        {"mode": "offered", "worker": worker, "stopping": stopping, "running": running._asdict()},
    )


async def claim_again(store: Store, old: Claim, token: bytes, *, worker: str) -> Claim | None:
    """For the worker that was running it when Redis lost writes."""
    before = {"old_token": old.token.decode(), "claims": int(old.record.fields["claims"])}
    return await _claim(store, old.record.id, token, {"mode": "resume", "worker": worker, **before})


async def seize(store: Store, id: str, token: bytes, reason: Literal["lapsed", "cancel"]) -> Claim | None:
    """Take it from a worker whose lease has lapsed, or that hasn't answered a cancel."""
    return await _claim(store, id, token, {"mode": reason})


async def _claim(store: Store, id: str, token: bytes, params: Json) -> Claim | None:
    shard = store.shard_of(id)
    if not (reply := await shard.run("claim", {"id": id, "token": token.decode(), **params})):
        return None
    fields, prompt, seq, cursor, route, alone, verdict = reply
    record = Record(id, as_dict(fields))
    return Claim(
        record=record,
        token=token,
        seq=seq,
        cursor=cursor,
        prompt=prompt,
        route=Route(route[0].decode(), route[1].decode()) if route else None,
        alone=bool(alone),
        over_budget="state" in record.fields and await accounts.is_over_budget(store, shard, verdict),
    )
