"""Past days' usage in SQL: the same rows that Redis had.

A row's key holds the part of its day that it came from. So writing it again replaces it, and a reader
can leave out the parts that it has already read from Redis.
"""

import hashlib
from collections.abc import Sequence
from typing import Any

from sqlalchemy import BigInteger, Connection, cast, delete, func, select, tuple_

from tidewire_core.archive import engines
from tidewire_core.archive.tables import usage
from tidewire_core.store.meter import COUNTS, PastDay, Question, Row

_DIMENSIONS = {
    "customer": usage.c.customer,
    "group": usage.c.group_name,
    "model": usage.c.model,
    "day": usage.c.day,
}
_EXPIRED_AT_ONCE = 2000


def save(sql: Connection, day: PastDay, rows: list[Row]) -> None:
    """A row is never replaced by one from an earlier revision, which a slow mover may still bring."""
    insert = engines.upsert(sql, usage)
    statement = insert.on_conflict_do_update(
        index_elements=list(usage.primary_key),
        set_={name: insert.excluded[name] for name in ("revision", *COUNTS)},
        where=insert.excluded.revision > usage.c.revision,
    )
    shared = {"tenant": day.tenant, "day": day.day, "part": day.part, "revision": day.revision}
    sql.execute(statement, [shared | _columns_of(row) for row in rows])


def _columns_of(row: Row) -> dict[str, Any]:
    names = {"customer": row.customer, "group_name": row.group, "model": row.model}
    digest = hashlib.sha256("\n".join(names.values()).encode()).hexdigest()[:32]
    return {"scope": row.scope, "digest": digest, **names, **dict(zip(COUNTS, row.counts, strict=True))}


def add_up(
    sql: Connection, question: Question, leaving_out: list[tuple[int, int]]
) -> Sequence[Sequence[Any]]:
    """Each result holds the names that the question tells apart, then the counts.

    `leaving_out` holds pairs of a day and a part.
    """
    by = [_DIMENSIONS[name] for name in question.by]
    # PostgreSQL sums into decimals, which are slow to read.
    sums = (cast(func.sum(usage.c[name]), BigInteger) for name in COUNTS)
    query = select(*by, *sums).group_by(*by)
    query = query.where(
        usage.c.tenant == question.tenant,
        usage.c.scope == question.scope,
        usage.c.day >= question.days.start,
        usage.c.day < question.days.stop,
    )
    if question.group:
        query = query.where(usage.c.group_name == question.group)
    if leaving_out:
        query = query.where(tuple_(usage.c.day, usage.c.part).not_in(leaving_out))
    return sql.execute(query).all()


def expire(sql: Connection, before_day: int) -> int:
    """Delete some of the rows that no question can reach any more. Returns how many."""
    expired = select(*usage.primary_key).where(usage.c.day < before_day).limit(_EXPIRED_AT_ONCE)
    return sql.execute(delete(usage).where(tuple_(*usage.primary_key).in_(expired))).rowcount
