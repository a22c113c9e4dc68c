"""Changing archived generations. Each function runs inside `Database.write`, and is safe to repeat.

Writers take turns, so each may read rows and then change them. Every row is added by `_add` and removed by
`_remove`, which keep the groups' counts in step.
"""

import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, RowMapping, bindparam, delete, func, insert, select, update

from tidewire_core.archive.engines import upsert
from tidewire_core.archive.packing import pack, unpack
from tidewire_core.archive.tables import DELETED, generations, group_counts, trees
from tidewire_core.store.duties.archiving import Amendment, Batch, Deleted, Ended
from tidewire_core.store.queries import Place

EXPIRED_AT_ONCE = 500
_DELETED_FOR_MS = 15 * 60_000  # the least time for which a caller can page on from a deleted generation
_LOOK_AGAIN_MS = 1000  # at a tree that would have expired, but for a member in Redis

_g = generations.c
_SUMMARY = select(
    _g.id, _g.tenant, _g.order, _g.tree, _g.follows, _g.group, _g.status, _g.revision, _g.expires_ms
)

Values = Mapping[Any, Any]


class Due(NamedTuple):
    has_results: bool  # some generation outside a tree has expired
    trees: Sequence[str]  # some that have expired, unless a member in Redis keeps them alive


def store_batch(connection: Connection, batch: Batch) -> list[str]:
    """Returns the ids that it refused because they have been deleted."""
    stored = _summaries(connection, [ended.id for ended in batch.ended])
    refused = [id for id, row in stored.items() if row["status"] == DELETED]
    stale = {id: row for id, row in stored.items() if id not in refused and row["revision"] < batch.number}
    fresh = [ended for ended in batch.ended if ended.id in stale or ended.id not in stored]
    _remove(connection, stale.values())
    _add(connection, [_row(ended, batch.number) for ended in fresh])
    _extend_trees(connection, fresh)
    _mark_deleted(connection, batch.deleted)
    for amendment in batch.amendments:
        _amend(connection, amendment, batch.amendments_revision)
    return refused


def delete_results(connection: Connection, ids: Sequence[str], in_redis: Sequence[Deleted]) -> None:
    deleted = {
        id: Deleted(id, _place(row), row["expires_ms"] or 0)
        for id, row in _summaries(connection, ids).items()
    }
    deleted |= {each.id: each for each in in_redis}
    # A mark outlasts any copy of the record. In a tree it goes with the tree, and mustn't prolong that.
    least_ms = int(time.time() * 1000) + _DELETED_FOR_MS
    marks = [
        each if each.place.tree else each._replace(expires_ms=max(each.expires_ms, least_ms))
        for each in deleted.values()
    ]
    _mark_deleted(connection, marks)


def _mark_deleted(connection: Connection, deleted: Sequence[Deleted]) -> None:
    """Leave a row with nothing but each one's place. A batch that is still on its way can't replace it."""
    stored = _summaries(connection, [each.id for each in deleted])
    unmarked = [each for each in deleted if each.id not in stored or stored[each.id]["status"] != DELETED]
    _remove(connection, [stored[each.id] for each in unmarked if each.id in stored])
    _add(connection, [_placed(each) | {"status": DELETED, "revision": 0} for each in unmarked])
    _extend_trees(connection, deleted)


def find_due(connection: Connection, now_ms: int) -> Due:
    """It only reads, so an idle archiver takes no lock."""
    soonest_ms = connection.scalar(select(func.min(_g.expires_ms)).where(_g.expires_ms.is_not(None)))
    due = select(trees.c.root).where(trees.c.due_ms <= now_ms).order_by(trees.c.due_ms)
    roots = connection.scalars(due.limit(EXPIRED_AT_ONCE)).all()
    return Due(soonest_ms is not None and soonest_ms <= now_ms, roots)


def expire(
    connection: Connection, now_ms: int, over: Collection[str], alive: Collection[str]
) -> dict[str, Place]:
    """Delete some of what has expired, and return where it stood.

    Of the trees that are due, Redis has shown some to be `over` and the others to be `alive`.
    """
    is_due = trees.c.due_ms <= now_ms
    connection.execute(
        update(trees).where(is_due, trees.c.root.in_(alive)).values(due_ms=now_ms + _LOOK_AGAIN_MS)
    )
    over = connection.scalars(select(trees.c.root).where(is_due, trees.c.root.in_(over))).all()
    results = _SUMMARY.where(_g.expires_ms <= now_ms).order_by(_g.expires_ms)
    members = _SUMMARY.where(_g.tree.in_(over))
    rows = [
        row
        for query in (results, members)
        for row in connection.execute(query.limit(EXPIRED_AT_ONCE)).mappings()
    ]
    _remove(connection, rows)
    has_members = select(_g.id).where(_g.tree == trees.c.root).exists()
    connection.execute(delete(trees).where(trees.c.root.in_(over), ~has_members))
    return {row["id"]: _place(row) for row in rows}


def _place(row: RowMapping) -> Place:
    return Place(*(row[name] for name in Place._fields))


def _summaries(connection: Connection, ids: Sequence[str]) -> dict[str, RowMapping]:
    if not ids:
        return {}
    return {row["id"]: row for row in connection.execute(_SUMMARY.where(_g.id.in_(ids))).mappings()}


def _placed(generation: Ended | Deleted) -> dict[str, Any]:
    expires_ms = None if generation.place.tree else generation.expires_ms
    return {"id": generation.id, **generation.place._asdict(), "expires_ms": expires_ms}


def _row(ended: Ended, revision: int) -> dict[str, Any]:
    return _placed(ended) | {
        "status": ended.status,
        "revision": revision,
        "conversation": ended.conversation,
        "group": ended.group,
        "customer": ended.customer,
        "key_digest": ended.key_digest,
        "body_digest": ended.body_digest,
        "plan": ended.fields["plan"],
        "record": pack(ended.fields),
        "prompt": ended.prompt,
    }


def _add(connection: Connection, rows: Sequence[Values]) -> None:
    if rows:
        connection.execute(insert(generations), rows)
        _count(connection, rows, 1)


def _remove(connection: Connection, rows: Collection[Values]) -> None:
    if rows:
        connection.execute(delete(generations).where(_g.id.in_([row["id"] for row in rows])))
        _count(connection, rows, -1)


def _count(connection: Connection, rows: Collection[Values], sign: int) -> None:
    changes = Counter((row["tenant"], row["group"], row["status"]) for row in rows if row.get("group"))
    if not changes:
        return
    keys = [{"tenant": tenant, "group": group, "status": status} for tenant, group, status in changes]
    adding = upsert(connection, group_counts)
    total = {"members": group_counts.c.members + adding.excluded.members}
    connection.execute(
        adding.on_conflict_do_update(index_elements=group_counts.primary_key, set_=total),
        [key | {"members": sign * members} for key, members in zip(keys, changes.values(), strict=True)],
    )
    if sign < 0:
        same_key = (column == bindparam(column.name) for column in group_counts.primary_key)
        connection.execute(delete(group_counts).where(group_counts.c.members == 0, *same_key), keys)


def _extend_trees(connection: Connection, members: Sequence[Ended | Deleted]) -> None:
    expiries: dict[str, int] = {}
    for member in members:
        if root := member.place.tree:
            expiries[root] = max(member.expires_ms, expiries.get(root, 0))
    if not expiries:
        return
    adding = upsert(connection, trees)
    later = adding.excluded.expires_ms
    connection.execute(
        adding.on_conflict_do_update(
            index_elements=trees.primary_key,
            set_={"expires_ms": later, "due_ms": later},
            where=later > trees.c.expires_ms,
        ),
        [{"root": root, "expires_ms": ms, "due_ms": ms} for root, ms in expiries.items()],
    )


def _amend(connection: Connection, amendment: Amendment, revision: int) -> None:
    # The revision may be equal, since two amendments of one batch can change the same row.
    current = (_g.id == amendment.id, _g.status != DELETED, _g.revision <= revision)
    if packed := connection.scalar(select(_g.record).where(*current)):
        record = pack(unpack(packed) | {amendment.field: amendment.value})
        connection.execute(update(generations).where(*current).values(record=record, revision=revision))
