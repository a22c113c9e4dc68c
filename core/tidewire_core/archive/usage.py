"""Past days' usage in SQL: the same rows that Redis had.

A row's key holds the part of its day that it came from. So writing it again replaces it, and a reader
can leave out the parts that it has already read from Redis.
"""

import hashlib
import secrets
from collections.abc import Sequence
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Connection, cast, delete, func, select, tuple_, update

from tidewire_core.archive import engines
from tidewire_core.archive.tables import usage
from tidewire_core.store.metering.meter import COUNTS, PastDay, Question, Row

_DIMENSIONS = {
    "customer": usage.c.customer,
    "group": usage.c.group_name,
    "model": usage.c.model,
    "day": usage.c.day,
}
_COMPLETE = "complete"  # the scope of a row that only marks a part as whole
_EXPIRED_AT_ONCE = 2000
_ERASED_AT_ONCE = 100


def save(sql: Connection, day: PastDay, rows: list[Row]) -> None:
    """A slow mover may still bring rows that are out of date, or that hold a name which has been erased."""
    if _is_complete(sql, day):
        return
    insert = engines.upsert(sql, usage)
    statement = insert.on_conflict_do_update(
        index_elements=list(usage.primary_key),
        set_={name: insert.excluded[name] for name in ("revision", *COUNTS)},
        where=insert.excluded.revision > usage.c.revision,
    )
    shared = {"tenant": day.tenant, "day": day.day, "part": day.part, "revision": day.revision}
    sql.execute(statement, [shared | _columns_of(row) for row in rows])


def complete(sql: Connection, day: PastDay) -> None:
    """Note that all of this revision's rows are saved, and delete those that only earlier ones had."""
    save(sql, day, [Row(_COMPLETE, "", "", "", [0] * len(COUNTS))])
    sql.execute(delete(usage).where(*_in_part(day), usage.c.revision < day.revision))


def _is_complete(sql: Connection, day: PastDay) -> bool:
    mark = select(usage.c.revision).where(*_in_part(day), usage.c.scope == _COMPLETE)
    return (sql.scalar(mark) or 0) >= day.revision


def _in_part(day: PastDay) -> list[ColumnElement[bool]]:
    return [usage.c.tenant == day.tenant, usage.c.day == day.day, usage.c.part == day.part]


def _columns_of(row: Row) -> dict[str, Any]:
    names = {"scope": row.scope, "customer": row.customer, "group_name": row.group, "model": row.model}
    digest = _digest(row.customer, row.group, row.model)
    return {"digest": digest, **names, **dict(zip(COUNTS, row.counts, strict=True))}


def _digest(customer: str, group: str, model: str) -> str:
    return hashlib.sha256(f"{customer}\n{group}\n{model}".encode()).hexdigest()[:32]


def erase_customer(sql: Connection, tenant: str, customer: str) -> int:
    """File some of its rows under no customer. Returns how many, so 0 when none is left."""
    own = (usage.c.tenant == tenant, usage.c.scope == f"customer:{customer}")
    found = select(usage.c.day, usage.c.part, usage.c.digest, usage.c.group_name).where(*own)
    rows = sql.execute(found.limit(_ERASED_AT_ONCE)).all()
    for day, part, digest, group in rows:
        in_part = (usage.c.tenant == tenant, usage.c.day == day, usage.c.part == part)
        for scope, named in (("customers", _digest(customer, "", "")), (f"group:{group}", digest)):
            # A digest would confirm a guess at the name, so a random one takes its place.
            unnamed = update(usage).values(customer="", digest=secrets.token_hex(16))
            sql.execute(unnamed.where(*in_part, usage.c.scope == scope, usage.c.digest == named))
        sql.execute(delete(usage).where(*own, *in_part, usage.c.digest == digest))
    return len(rows)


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
