"""Message Batches and their members. `lua/operations/batches.lua` explains how they are fenced."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tidewire_core.generation.charges import Charge
from tidewire_core.generation.plan import ApiHeaders
from tidewire_core.store import meter
from tidewire_core.store.claims import new_token
from tidewire_core.store.records import load_headers
from tidewire_core.store.store import Store, as_dict


class BatchLease(NamedTuple):
    tag: str
    owner: str
    headers: ApiHeaders
    upstream: str | None
    progress: dict[str, str]
    now_s: float  # on Redis's clock


async def take_due(
    store: Store, *, gather_s: float, most_members: int, most_bytes: int, lease_ms: int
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
    if not (taken := await store.run("take_batch", params)):
        return None
    tag, fields, now_ms = taken
    progress = {name: value.decode() for name, value in as_dict(fields).items()}
    headers, _, upstream = progress.pop("headers").partition("\n")
    return BatchLease(tag.decode(), owner, load_headers(headers), upstream or None, progress, now_ms / 1000)


async def update(
    store: Store, lease: BatchLease, progress: Mapping[str, str], *, next_ms: int, release: bool
) -> bool:
    """Store a batch's progress, and when its next step is due. Returns false if the lease is gone."""
    params = {
        "tag": lease.tag,
        "owner": lease.owner,
        "fields": progress,
        "next_ms": next_ms,
        "release": release,
        "known": progress.get("id"),
    }
    return bool(await store.run("update_batch", params, durable=bool(progress)))


async def split(store: Store, lease: BatchLease, ids: Sequence[str]) -> None:
    """Move members of an unsent batch to a new one."""
    params = {"tag": lease.tag, "owner": lease.owner, "new_tag": new_token().decode()}
    await store.run("split_batch", params, *ids)


async def members(store: Store, tag: str) -> list[str]:
    return sorted(id.decode() for id in await store.link.call("HKEYS", store.keys("members", tag=tag)))


async def drop_member(store: Store, tag: str, id: str, charges: Sequence[Charge]) -> None:
    """Meter a member that ended while its batch ran. A charge with no model is filed under the member's."""
    await store.run("drop_member", {"tag": tag, "id": id, "charges": meter.rows_of(charges)})


async def is_wanted(store: Store, tag: str) -> bool:
    """Whether any member still wants its result."""
    return bool(await store.run("batch_is_wanted", {"tag": tag}))


async def is_known(store: Store, upstream_id: str) -> bool:
    """Whether a batch of ours has this id at upstream."""
    return bool(await store.link.call("EXISTS", store.keys("known_batch", id=upstream_id)))
