"""Idempotency keys, where a create can't check one by itself: in the database, or in another shard."""

import asyncio
import hashlib
from typing import NamedTuple

from tidewire.errors import Unavailable
from tidewire_core.store import records
from tidewire_core.store.store import Shard, Store

_DIGESTS = 2**32  # a key's home goes by the first 8 hex digits of its digest
_PIN_TRIES, _PIN_PAUSE_S = 40, 0.05


class KeyUse(NamedTuple):
    """The generation that a key stands for."""

    id: str
    digest: str  # of the request that came with the key
    status: str


class Lookup(NamedTuple):
    """What there is for a key outside the shard of a create, as of an order."""

    as_of: int
    found: KeyUse | None = None


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def home_of(store: Store, digest: str) -> Shard:
    """Each shard is home to an equal range of the digests. Lua's `home_of_key` agrees."""
    return store.shards[int(digest[:8], 16) * len(store.shards) // _DIGESTS]


def range_of(store: Store, shard: Shard) -> tuple[str, str]:
    """The digests whose home is this shard sort between these two strings."""
    first, end = (-(-number * _DIGESTS // len(store.shards)) for number in (shard.number, shard.number + 1))
    return f"{first:08x}", f"{end:08x}" if end < _DIGESTS else "g"


async def pin(store: Store, tenant: str, digest: str, target: Shard, owner: str) -> Lookup | None:
    """Before a create in a cluster; `lua/operations/life/pins.lua` says why. None means ask the database."""
    home, stale = home_of(store, digest), None
    for _ in range(_PIN_TRIES):
        params = {"tenant": tenant, "digest": digest, "shard": target.number, "owner": owner, "stale": stale}
        match await home.run("pin_key", params, durable=True):
            case [b"new", as_of]:
                return Lookup(int(as_of))
            case [b"elsewhere", as_of, holder, held]:
                if use := await _use_in(store, store.shards[holder], tenant, digest):
                    return Lookup(int(as_of), use)
                if b":" in held:  # another create is on its way there
                    await asyncio.sleep(_PIN_PAUSE_S)
                else:
                    stale = held.decode()
            case _:
                return None
    raise Unavailable("Idempotency-Key: another request with it is still being stored; try again shortly.")


async def unpin(store: Store, tenant: str, digest: str, target: Shard, owner: str) -> None:
    await home_of(store, digest).run(
        "unpin_key", {"tenant": tenant, "digest": digest, "shard": target.number, "owner": owner}
    )


async def _use_in(store: Store, shard: Shard, tenant: str, digest: str) -> KeyUse | None:
    if (
        stored := await shard.link.call("GET", shard.keys("idempotency", tenant=tenant, digest=digest))
    ) is None:
        return None
    id, body_digest = stored.decode().split()
    record = (await records.fetch_many(store, [id])).get(id)
    return KeyUse(id, body_digest, "cancelled" if record.cancelling else record.status) if record else None
