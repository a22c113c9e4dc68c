"""The archived generations. Each statement reads a bounded number of rows."""

import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from sqlalchemy import Executable, Row, bindparam, case, func, literal, or_, select, union_all

from tidewire_core.archive import revocations, writing
from tidewire_core.archive.database import Database
from tidewire_core.archive.packing import unpack
from tidewire_core.archive.tables import DELETED, generations, group_counts, trees
from tidewire_core.store.duties.archiving import Batch, Deleted
from tidewire_core.store.life.idempotency import KeyUse
from tidewire_core.store.queries import Listed, Place, TreeLink
from tidewire_core.store.revocations import Revocation

_SMALL_BYTES = 256 * 1024
_NO_LATER = 2**62  # than any order
_UPKEEP_TIMEOUT_S = 60  # no caller waits for the archiver

_g = generations.c


class Life(NamedTuple):
    """How long the database expects a generation to last. Redis may know that its tree lasts longer."""

    tree: str | None
    expires_ms: int


class Stored(NamedTuple):
    life: Life
    value: bytes


class Archive:
    """Rows that have expired are returned until the archiver has deleted them, with their `Life`."""

    def __init__(self, database: Database) -> None:
        self.database = database

    async def records(self, ids: Sequence[str]) -> dict[str, tuple[Life, dict[str, bytes]]]:
        found = await self._column("record", ids)
        return {id: (life, unpack(packed)) for id, (life, packed) in found.items()}

    async def plan(self, id: str) -> Stored | None:
        return (await self._column("plan", [id])).get(id)

    async def prompts(self, ids: Sequence[str]) -> dict[str, bytes]:
        return {id: prompt for id, (_, prompt) in (await self._column("prompt", ids)).items()}

    async def _column(self, name: str, ids: Sequence[str]) -> dict[str, Stored]:
        """Large values are read one by one, so that many of them can't make a single read time out."""
        found = {}
        for id, tree, expires_ms, value in await self._rows(_values_query(name), ids=ids):
            if value is None:
                large = await self._rows(select(_g[name]).where(_g.id == id))
                value = large[0][0] if large else None
            if value is not None:
                found[id] = Stored(Life(tree, expires_ms), value)
        return found

    async def place(self, id: str) -> Place | None:
        """That of a deleted generation too."""
        rows = await self._rows(select(_g.tenant, _g.order, _g.tree, _g.follows).where(_g.id == id))
        return Place(*rows[0]) if rows else None

    async def listed(
        self,
        tenant: str,
        statuses: Sequence[str],
        filters: Mapping[str, str],
        *,
        most: int,
        before: int | None = None,
        since: int | None = None,
    ) -> list[Listed]:
        """Newest first; or with `since`, oldest first from that order on."""
        newest_first = since is None
        query = _list_query(tuple(statuses), tuple(filters), newest_first)
        bounds = {"since": since or 0, "before": _NO_LATER if before is None else min(before, _NO_LATER)}
        now_ms = int(time.time() * 1000)
        rows = await self._rows(query, tenant=tenant, now_ms=now_ms, most=most, **bounds, **filters)
        found = sorted((Listed(*row) for row in rows), key=lambda listed: listed.order, reverse=newest_first)
        return found[:most]

    async def count_group(self, tenant: str, group: str, *, without: Sequence[str]) -> Counter[str]:
        """It is one statement, so the counts and the rows to leave out are of the same instant."""
        totals = select(group_counts.c.status, group_counts.c.members).filter_by(tenant=tenant, group=group)
        left_out = select(_g.status, literal(-1)).where(_g.id.in_(without), _g.status != DELETED)
        counts: Counter[str] = Counter()
        for status, members in await self._rows(union_all(totals, left_out)):
            counts[status] += members
        return counts

    async def chain(self, id: str, most: int) -> list[TreeLink]:
        """The link of a generation, then of the one that it follows, and so on. Deleted ones have one too."""
        first = select(_g.id, _g.order, _g.follows, literal(1).label("step")).where(_g.id == id)
        chain = first.cte("chain", recursive=True)
        further = select(_g.id, _g.order, _g.follows, chain.c.step + 1)
        chain = chain.union_all(further.where(_g.id == chain.c.follows, chain.c.step < most))
        query = select(chain.c.id, chain.c.order, chain.c.follows).order_by(chain.c.step)
        return [TreeLink(*row) for row in await self._rows(query)]

    async def conversations_of(self, ids: Sequence[str]) -> set[str]:
        return {name for (name,) in await self._rows(select(_g.conversation).where(_g.id.in_(ids))) if name}

    async def key_use(self, tenant: str, digest: str) -> KeyUse | None:
        """The latest generation that was created with an idempotency key."""
        query = select(_g.order, _g.id, _g.body_digest, _g.status).filter_by(key_digest=digest, tenant=tenant)
        rows = await self._rows(query)
        return KeyUse(*max(rows)[1:]) if rows else None

    async def key_digests(self, after: str, before: str, most: int) -> list[str]:
        between = select(_g.key_digest).where(_g.key_digest > after, _g.key_digest < before)
        query = between.order_by(_g.key_digest).limit(most)
        return [digest for (digest,) in await self._rows(query)]

    async def mark_deleted(self, ids: Sequence[str], in_redis: Sequence[Deleted]) -> None:
        """`in_redis` describes those of them that the database may not have yet."""
        await self.database.write(partial(writing.delete_results, ids=ids, in_redis=in_redis))

    async def store(self, batch: Batch) -> list[str]:
        """Returns the ids that it refused because they have been deleted."""
        return await self.database.write(partial(writing.store_batch, batch=batch), _UPKEEP_TIMEOUT_S)

    async def find_due(self, now_ms: int) -> writing.Due:
        return await self.database.read(partial(writing.find_due, now_ms=now_ms))

    async def expire(self, now_ms: int, *, over: Collection[str], alive: Collection[str]) -> dict[str, Place]:
        work = partial(writing.expire, now_ms=now_ms, over=over, alive=alive)
        return await self.database.write(work, _UPKEEP_TIMEOUT_S)

    async def save_revocations(self, made: Sequence[Revocation]) -> None:
        await self.database.write(partial(revocations.save, made=made), _UPKEEP_TIMEOUT_S)

    async def saved_revocations(self, after_mark: str, most: int) -> list[Revocation]:
        return await self.database.read(partial(revocations.page, after_mark=after_mark, most=most))

    async def _rows(self, query: Executable, **values: object) -> Sequence[Row[*tuple[Any, ...]]]:
        return await self.database.read(lambda connection: connection.execute(query, values).all())


# Building one of these two statements takes longer than running it, so each form is built once.


@cache
def _values_query(name: str) -> Executable:
    """A column of some rows, with null in place of a large value."""
    if_small = case((func.length(_g[name]) <= _SMALL_BYTES, _g[name]))
    return (
        select(_g.id, _g.tree, func.coalesce(_g.expires_ms, trees.c.expires_ms), if_small)
        .outerjoin(trees, _g.tree == trees.c.root)
        .where(_g.id.in_(bindparam("ids", expanding=True)), _g[name].is_not(None))
    )


@cache
def _list_query(statuses: tuple[str, ...], scopes: tuple[str, ...], newest_first: bool) -> Executable:
    """One page for each status, since only then can an index give the rows in order."""
    page = (
        select(_g.id, _g.order)
        .where(*(_g[name] == bindparam(name) for name in ("tenant", *scopes)))
        .where(_g.order >= bindparam("since"), _g.order < bindparam("before"))
        .where(or_(_g.expires_ms.is_(None), _g.expires_ms > bindparam("now_ms")))
        .order_by(_g.order.desc() if newest_first else _g.order)
        .limit(bindparam("most"))
    )
    return union_all(*(page.where(_g.status == status).subquery().select() for status in statuses))
