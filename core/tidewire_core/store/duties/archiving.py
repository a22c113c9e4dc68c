"""Redis's side of the move to the database. `lua/operations/duties/archiving.lua` explains the steps."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tidewire.protocol.jsonio import Json, dumps, loads
from tidewire_core.service.settings import MIB
from tidewire_core.store.library import KEEP_ENDED_S
from tidewire_core.store.queries import Place
from tidewire_core.store.store import Shard, Store, as_dict


class Lease(NamedTuple):
    found_old_results: bool
    now_ms: int  # on Redis's clock, by which results expire
    revocations_copied: int | None  # up to this cutoff; None until the database's have been put in Redis


class Ended(NamedTuple):
    """An ended generation: its whole hash, and what it is looked up by."""

    id: str
    place: Place
    status: str
    conversation: str | None
    group: str | None
    customer: str | None
    key_digest: str | None
    body_digest: str | None
    expires_ms: int  # in a tree, that of the whole tree
    fields: Mapping[str, bytes]
    prompt: bytes | None


class Deleted(NamedTuple):
    """What is kept of a deleted generation, so that it can't come back and its tree still holds together."""

    id: str
    place: Place
    expires_ms: int


class Amendment(NamedTuple):
    """A field that was set after its record had left Redis."""

    id: str
    field: str
    value: bytes


class Batch(NamedTuple):
    number: int  # it only grows, so it is also the revision of these records
    ended: list[Ended]
    deleted: list[Deleted]
    amendments: list[Amendment]
    amendments_revision: int
    is_empty: bool
    more_waiting: bool


class Stretch(NamedTuple):
    """The part of the filter of keys that is to be rebuilt next."""

    after: str
    keys_added: int
    filter_is_ready: bool


async def bound_database(shard: Shard) -> str | None:
    """The identity of the database that this shard is paired with."""
    identity = await shard.link.call("HGET", shard.keys("archive"), "database")
    return identity.decode() if identity else None


async def bind_database(shard: Shard, identity: str, filter_bytes: int) -> bool:
    """Pair this shard with a database. Returns False if it already has another."""
    params = {"database": identity, "filter_bytes": filter_bytes}
    return bool(await shard.run("bind_database", params) == identity.encode())


async def key_filter_bytes(store: Store, shard: Shard) -> int:
    """A new filter of keys takes 1/128 of maxmemory, within bounds. Each byte serves about one key."""
    info = await shard.link.call("INFO", "memory")
    most = int(dict(line.partition(b":")[::2] for line in info.splitlines()).get(b"maxmemory", 0))
    in_all = min(most // 128, 32 * MIB) if most else 2 * MIB
    return max(in_all // len(store.shards), MIB // 16)


def pairing_key(shard: Shard) -> str:
    """The key that an operator deletes to give a database up."""
    return shard.keys("archive").decode()


async def lease(shard: Shard, holder: str, seconds: float) -> Lease | None:
    """Take or renew the right to archive, or with 0 seconds give it up."""
    params = {"holder": holder, "lease_ms": int(seconds * 1000)}
    reply = await shard.run("lease_archiving", params, link=shard.bulk_link)
    if not reply:
        return None
    found, now_ms, copied = reply
    return Lease(bool(found), now_ms, None if copied is None else int(copied))


async def note_revocations_copied(shard: Shard, holder: str, cutoff: int) -> None:
    await shard.run(
        "note_revocations_copied", {"holder": holder, "cutoff": str(cutoff)}, link=shard.bulk_link
    )


async def take_batch(shard: Shard, identity: str) -> Batch | None:
    """It gives the same batch until that is confirmed, and None unless Redis is paired with this database."""
    reply = await shard.run("take_batch_to_archive", {"database": identity}, link=shard.bulk_link)
    if not reply:
        return None
    number, taken, links, amended, revision, more, entries = reply
    with_prompts = [id for id, _, prompt_bytes, _, _ in taken if prompt_bytes]
    reads = (shard.bulk_link.call("GET", shard.keys("prompt", id=id.decode())) for id in with_prompts)
    prompts = dict(zip(with_prompts, await asyncio.gather(*reads), strict=True))
    ended = [
        _ended(id.decode(), as_dict(fields), prompts.get(id), digest.decode(), tree_expires_ms)
        for id, fields, _, digest, tree_expires_ms in taken
    ]
    # A link doesn't name its tenant, so nobody can page on from one that was deleted before the move.
    deleted = [
        Deleted(id.decode(), Place("", int(order), root.decode(), follows.decode() or None), expires_ms)
        for id, order, root, follows, expires_ms in links
    ]
    amendments = []
    for name, value in as_dict(amended).items():
        id, _, field = name.partition(" ")
        amendments.append(Amendment(id, field, value))
    is_empty = not entries and not amendments
    return Batch(int(number), ended, deleted, amendments, int(revision), is_empty, bool(more))


def _place(plan: Json, fields: Mapping[str, bytes]) -> Place:
    tree, follows = (fields[name].decode() if name in fields else None for name in ("tree", "follows"))
    return Place(plan["tenant"], int(fields["order"]), tree, follows)


def _ended(
    id: str, fields: dict[str, bytes], prompt: bytes | None, body_digest: str, tree_expires_ms: int
) -> Ended:
    """It reads the hash without building a `Record`, so that a newer format is moved whole too."""
    plan = loads(fields["plan"])
    return Ended(
        id=id,
        place=_place(plan, fields),
        status=fields["status"].decode(),
        conversation=plan.get("conversation"),
        group=plan.get("group"),
        customer=plan.get("customer"),
        key_digest=plan["idempotency"] if body_digest else None,
        body_digest=body_digest or None,
        expires_ms=max(int(fields["ended"]) + plan["retention_ms"], tree_expires_ms),
        fields=fields,
        prompt=prompt,
    )


async def confirm(shard: Shard, batch: Batch, deleted: Sequence[str] = ()) -> None:
    """The database has committed the batch, but for `deleted`, which it knows to have been deleted."""
    amendments = [part for id, field, value in batch.amendments for part in (f"{id} {field}", value)]
    params = {"batch": str(batch.number), "deleted": deleted, "keep_ended_ms": KEEP_ENDED_S * 1000}
    await shard.run("confirm_archived", params, *amendments, link=shard.bulk_link)


async def release(shard: Shard, *, hurry_share: float) -> bool:
    """Remove some archived records: any, past that share of maxmemory. Returns whether more may be ready."""
    params = {
        "hurry_share": hurry_share,
        "memory_share": shard.memory_share,
        "keep_ended_ms": KEEP_ENDED_S * 1000,
    }
    return bool(await shard.run("release_archived", params, link=shard.bulk_link))


async def note_expired(store: Store, places: Mapping[str, Place]) -> None:
    """Remember for a while where these stood, as for those that expire in Redis."""
    marks: dict[Shard, list[bytes]] = {}
    for id, place in places.items():
        known = {name: value for name, value in place._asdict().items() if value is not None}
        marks.setdefault(store.shard_of(id), []).append(dumps(known | {"id": id, "order": str(place.order)}))
    await asyncio.gather(
        *(shard.run("note_expired", {}, *its, link=shard.bulk_link) for shard, its in marks.items())
    )


async def as_deleted(store: Store, id: str) -> Deleted | None:
    """What to keep of an ended generation that Redis holds. It doesn't read the result."""
    shard, names = store.shard_of(id), ("plan", "order", "ended", "tree", "follows")
    values = await shard.link.call("HMGET", shard.keys("record", id=id), *names)
    fields = {name: value for name, value in zip(names, values, strict=True) if value is not None}
    if "ended" not in fields:
        return None
    plan = loads(fields["plan"])
    return Deleted(id, _place(plan, fields), int(fields["ended"]) + plan["retention_ms"])


async def key_filter_due(shard: Shard) -> Stretch | None:
    reply = await shard.run("key_filter_due", {}, link=shard.bulk_link)
    return Stretch(reply[0].decode(), int(reply[1]), bool(reply[2])) if reply else None


async def rebuild_key_filter(shard: Shard, stretch: Stretch, digests: Iterable[str], *, last: bool) -> None:
    params = {"after": stretch.after, "added": str(stretch.keys_added), "last": last}
    await shard.run("rebuild_key_filter", params, *digests, link=shard.bulk_link)
