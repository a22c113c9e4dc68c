"""Message Batches and their members. `lua/operations/duties/batches.lua` explains how they are fenced."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tidewire.protocol.jsonio import loads
from tidewire_core.generation.charges import Charge
from tidewire_core.generation.plan import ApiHeaders
from tidewire_core.store.life.claims import new_token
from tidewire_core.store.metering import meter
from tidewire_core.store.records import load_headers
from tidewire_core.store.store import Shard, Store, as_dict


class BatchLease(NamedTuple):
    shard: Shard  # a batch is in the same shard as all of its members
    tag: str
    owner: str
    headers: ApiHeaders
    upstream: str | None  # format 1 names none
    progress: dict[str, str]
    now_s: float  # on Redis's clock
    paused: bool  # the queue is paused, so nothing may be submitted


async def take_due(
    shard: Shard, *, gather_s: float, most_members: int, most_bytes: int, lease_ms: int
) -> BatchLease | None:
    """Form a batch if enough has waited, and lease the batch whose next step is due."""
    owner = new_token().decode()
    params = {
        "tag": new_token().decode(),
        "owner": owner,
        "gather_ms": gather_s * 1000,
        "count": most_members,
        "bytes": most_bytes,
        "lease_ms": lease_ms,
    }
    if not (taken := await shard.run("take_batch", params)):
        return None
    tag, fields, now_ms, paused = taken
    progress = {name: value.decode() for name, value in as_dict(fields).items() if name != "owner"}
    headers, _, upstream = progress.pop("headers").partition("\n")
    return BatchLease(
        shard,
        tag.decode(),
        owner,
        load_headers(headers),
        upstream or None,
        progress,
        now_ms / 1000,
        bool(paused),
    )


async def update(lease: BatchLease, progress: Mapping[str, str], *, next_ms: int, release: bool) -> bool:
    """Store a batch's progress, and when its next step is due. Returns false if the lease is gone."""
    params = {
        "tag": lease.tag,
        "owner": lease.owner,
        "fields": progress,
        "next_ms": next_ms,
        "release": release,
        "known": progress.get("id"),
    }
    return bool(await lease.shard.run("update_batch", params, durable=bool(progress)))


async def close(lease: BatchLease) -> None:
    """Forget a batch whose members are all settled."""
    await lease.shard.run("close_batch", {"tag": lease.tag, "owner": lease.owner})


async def split(lease: BatchLease, ids: Sequence[str]) -> None:
    """Move members of an unsent batch to a new one."""
    params = {"tag": lease.tag, "owner": lease.owner, "new_tag": new_token().decode()}
    await lease.shard.run("split_batch", params, *ids)


async def members(lease: BatchLease) -> list[str]:
    ids = await lease.shard.link.call("HKEYS", lease.shard.keys("members", tag=lease.tag))
    return sorted(id.decode() for id in ids)


async def model_of(lease: BatchLease, id: str) -> str | None:
    """The model that a member asked for, even if its record is gone. None once it has been settled."""
    stored = await lease.shard.link.call("HGET", lease.shard.keys("members", tag=lease.tag), id)
    return loads(stored)["model"] if stored else None


async def drop_member(lease: BatchLease, id: str, charges: Sequence[Charge]) -> None:
    """Meter a member that ended while its batch ran, and release what it had reserved."""
    await lease.shard.run("drop_member", {"tag": lease.tag, "id": id, "charges": meter.rows_of(charges)})


async def is_wanted(lease: BatchLease) -> bool:
    """Whether any member still wants its result."""
    return bool(await lease.shard.run("batch_is_wanted", {"tag": lease.tag}))


async def is_known(store: Store, upstream_id: str) -> bool:
    """Whether a batch of ours has this id at upstream."""
    return any(
        await store.on_each(
            lambda shard: shard.link.call("EXISTS", shard.keys("known_batch", id=upstream_id))
        )
    )
