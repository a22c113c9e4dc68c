"""Revoked viewer tokens.

A revocation is a mark, which is the digest of a name, and a cutoff: the tokens that carry that mark and were
issued up to that order are ended. It is kept in the shard of each generation or conversation that it can
concern, so checking a token needs no shard but its own.
"""

import asyncio
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tidewire_core.service.tokens import LONGEST_LIFE_S, Grant, Kind, mark_of
from tidewire_core.store.store import Shard, Store

_KEEP_MS = LONGEST_LIFE_S * 1000


class Revocation(NamedTuple):
    mark: str
    cutoff: int


def shard_for(store: Store, grant: Grant) -> Shard:
    if grant.generation:
        return store.shard_of(grant.generation)
    return store.home_of(f"{grant.tenant}:{grant.conversation}")


def channel_of(shard: Shard) -> bytes:
    """Something is published on it at each revocation."""
    return shard.keys("revocations")


async def token_order(shard: Shard) -> int:
    return int(await shard.run("token_order", {}))


async def revoke(store: Store, tenant: str, kind: Kind, names: Iterable[str]) -> list[Revocation]:
    """End the tokens that have been issued so far for these names. Pass at most a few hundred at once."""
    by_shard: dict[Shard, list[str]] = {}
    for name in names:
        for shard in _shards_of(store, tenant, kind, name):
            by_shard.setdefault(shard, []).append(mark_of(tenant, kind, name))
    params = {"keep_ms": _KEEP_MS}
    cutoffs = await asyncio.gather(
        *(shard.run("revoke", params, *marks, durable=True) for shard, marks in by_shard.items())
    )
    latest: dict[str, int] = {}
    for marks, cutoff in zip(by_shard.values(), cutoffs, strict=True):
        latest |= {mark: max(int(cutoff), latest.get(mark, 0)) for mark in marks}
    return [Revocation(*pair) for pair in latest.items()]


def _shards_of(store: Store, tenant: str, kind: Kind, name: str) -> Sequence[Shard]:
    if kind == "subject":
        return store.shards
    return [store.shard_of(name) if kind == "generation" else store.home_of(f"{tenant}:{name}")]


async def restore(shard: Shard, revocations: Iterable[Revocation]) -> None:
    """Put back revocations that Redis has lost. A mark doesn't name its shard, so give each shard all."""
    await asyncio.gather(
        *(
            shard.run("revoke", {"keep_ms": _KEEP_MS, "cutoff": str(cutoff)}, mark)
            for mark, cutoff in revocations
        )
    )


async def are_restored(shard: Shard) -> bool:
    """Whether the archiver has given this shard the database's revocations."""
    return bool(await shard.link.call("HEXISTS", shard.keys("archive"), "revocations"))


async def cutoff_of(shard: Shard, marks: Sequence[str]) -> int | None:
    """The latest cutoff of any of these marks."""
    scores = await shard.link.call("ZMSCORE", shard.keys("revoked"), *marks)
    return max((int(float(score)) for score in scores if score is not None), default=None)


async def made_after(shard: Shard, cutoff: int) -> list[Revocation]:
    """Oldest first."""
    flat = await shard.link.call("ZRANGEBYSCORE", shard.keys("revoked"), f"({cutoff}", "+inf", "WITHSCORES")
    return [
        Revocation(mark.decode(), int(float(score)))
        for mark, score in zip(flat[::2], flat[1::2], strict=True)
    ]
