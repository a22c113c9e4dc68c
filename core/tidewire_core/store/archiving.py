"""Redis's side of the move to the database. `lua/operations/archiving.lua` explains the steps."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tidewire.protocol.jsonio import dumps, loads
from tidewire_core.store.library import KEEP_ENDED_S
from tidewire_core.store.queries import Place
from tidewire_core.store.store import Store, as_dict


class Lease(NamedTuple):
    found_old_results: bool
    now_ms: int  # on Redis's clock, by which results expire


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
    batch: int
    filter_is_ready: bool


async def bound_database(store: Store) -> str | None:
    """The identity of the database that this Redis is paired with."""
    identity = await store.link.call("HGET", store.keys("archive"), "database")
    return identity.decode() if identity else None


async def bind_database(store: Store, identity: str) -> bool:
    """Pair this Redis with a database. Returns False if it already has another."""
    return bool(await store.run("bind_database", {"database": identity}) == identity.encode())


def pairing_key(store: Store) -> str:
    """The key that an operator deletes to give a database up."""
    return store.keys("archive").decode()


async def lease(store: Store, holder: str, seconds: float) -> Lease | None:
    """Take or renew the right to archive, or with 0 seconds give it up."""
    params = {"holder": holder, "lease_ms": int(seconds * 1000)}
    reply = await store.run("lease_archiving", params, link=store.bulk_link)
    return Lease(bool(reply[0]), reply[1]) if reply else None


async def take_batch(store: Store, identity: str) -> Batch | None:
    """It gives the same batch until that is confirmed, and None unless Redis is paired with this database."""
    reply = await store.run("take_batch_to_archive", {"database": identity}, link=store.bulk_link)
    if not reply:
        return None
    number, taken, links, amended, revision, more, entries = reply
    with_prompts = [id for id, _, prompt_bytes, _, _ in taken if prompt_bytes]
    reads = (store.bulk_link.call("GET", store.keys("prompt", id=id.decode())) for id in with_prompts)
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


def _ended(
    id: str, fields: dict[str, bytes], prompt: bytes | None, body_digest: str, tree_expires_ms: int
) -> Ended:
    """It reads the hash without building a `Record`, so that a newer format is moved whole too."""
    plan = loads(fields["plan"])
    tree, follows = (fields[name].decode() if name in fields else None for name in ("tree", "follows"))
    return Ended(
        id=id,
        place=Place(plan["tenant"], int(fields["order"]), tree, follows),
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


async def confirm(store: Store, batch: Batch, deleted: Sequence[str] = ()) -> None:
    """The database has committed the batch, but for `deleted`, which it knows to have been deleted."""
    amendments = [part for id, field, value in batch.amendments for part in (f"{id} {field}", value)]
    params = {"batch": str(batch.number), "deleted": deleted, "keep_ended_ms": KEEP_ENDED_S * 1000}
    await store.run("confirm_archived", params, *amendments, link=store.bulk_link)


async def release(store: Store, *, hurry: bool) -> bool:
    """Remove some archived records from Redis. Returns whether more may be ready to go."""
    params = {"hurry": hurry, "keep_ended_ms": KEEP_ENDED_S * 1000}
    return bool(await store.run("release_archived", params, link=store.bulk_link))


async def note_expired(store: Store, places: Mapping[str, Place]) -> None:
    """Remember for a while where these stood, as for those that expire in Redis."""
    marks = []
    for id, place in places.items():
        known = {name: value for name, value in place._asdict().items() if value is not None}
        marks.append(dumps(known | {"id": id, "order": str(place.order)}))
    await store.run("note_expired", {}, *marks, link=store.bulk_link)


async def key_filter_due(store: Store) -> Stretch | None:
    reply = await store.run("key_filter_due", {}, link=store.bulk_link)
    return Stretch(reply[0].decode(), int(reply[1]), bool(reply[2])) if reply else None


async def rebuild_key_filter(store: Store, stretch: Stretch, digests: Iterable[str], *, last: bool) -> None:
    params = {"after": stretch.after, "batch": str(stretch.batch), "last": last}
    await store.run("rebuild_key_filter", params, *digests, link=store.bulk_link)
