"""Answer questions about usage from Redis and the database together, and move past days across.

Redis lets go of a day only after the database has all of it. A reader asks Redis first, and then
asks the database for everything but what Redis gave. So each row counts once, wherever it is.
"""

import operator
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from datetime import date, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

from tidewire.errors import Unavailable
from tidewire.protocol.jsonio import Json
from tidewire_core.generation.charges import NANODOLLARS, TOKEN_FIELDS
from tidewire_core.generation.options import DAY
from tidewire_core.store.metering import accounts, meter
from tidewire_core.store.metering.meter import COUNTS, USAGE_DAYS, PastDay, Question
from tidewire_core.store.store import Shard, Store

if TYPE_CHECKING:  # a deployment without a database never loads SQLAlchemy
    from tidewire_core.archive.database import Database

Sums = dict[tuple[Any, ...], Sequence[int]]  # the names that a question tells apart, and their counts

_EPOCH = date(1970, 1, 1)
_COST = COUNTS.index("nanodollars")
_QUERY_TIMEOUT_S = 20
_GRACE_S = 60  # after midnight, so that processes whose clocks differ agree that a day is past
_STEP_S = 1


def _today() -> int:
    return int(time.time() // DAY)


def days_between(since: date | None, until: date | None) -> range:
    """Those that are still kept. Redis's clock may be ahead of ours, so tomorrow can have usage too."""
    first = max(_today() - USAGE_DAYS, ((since or date.min) - _EPOCH).days)
    return range(first, min(_today() + 1, ((until or date.max) - _EPOCH).days) + 1)


def _add(sums: Sums, names: tuple[Any, ...], counts: Sequence[int]) -> None:
    before = sums.get(names)
    sums[names] = counts if before is None else list(map(operator.add, before, counts))


async def add_up(store: Store, database: "Database | None", question: Question) -> Sums:
    sums: Sums = {}
    parts = []

    async def add_shard(shard: Shard) -> None:
        async for found in meter.read(shard, question):
            parts.append((found.day, found.part))
            for row in found.rows:
                if question.group in (None, row.group):
                    names = [found.day if name == "day" else getattr(row, name) for name in question.by]
                    _add(sums, tuple(names), row.counts)

    await store.on_each(add_shard)
    if database and question.days.start < _today():
        from tidewire_core.archive import usage

        query = partial(usage.add_up, question=question, leaving_out=parts)
        for result in await database.read(query, _QUERY_TIMEOUT_S):
            _add(sums, tuple(result[: len(question.by)]), result[len(question.by) :])
    return {names: counts for names, counts in sums.items() if any(counts)}


def dearest_first(sums: Sums) -> list[tuple[Any, ...]]:
    """Rows of equal cost, such as the unpriced, go by their tokens and then by name."""

    def rank(names: tuple[Any, ...]) -> tuple[Any, ...]:
        return -sums[names][_COST], -sum(sums[names][: len(TOKEN_FIELDS)]), names

    return sorted(sums, key=rank)


def total_of(sums: Sums) -> list[int]:
    return [sum(column) for column in zip(*sums.values(), strict=True)] or [0] * len(COUNTS)


def present(counts: Sequence[int], names: Iterable[tuple[str, Any]] = ()) -> Json:
    """A row as callers see it. A part of its cost mustn't pass for the whole, so that has its own name."""
    row: Json = {
        dimension: (_EPOCH + timedelta(name)).isoformat() if dimension == "day" else name or None
        for dimension, name in names
    }
    row.update(zip(COUNTS, counts, strict=True))
    row["priced_cost_usd"] = row.pop("nanodollars") / NANODOLLARS
    row["cost_usd"] = None if row["unpriced_tokens"] else row["priced_cost_usd"]
    row["first_token_ms"] = row["first_token_ms"] // row["first_tokens"] if row["first_tokens"] else None
    return row


async def set_group_limits(
    store: Store, database: "Database | None", tenant: str, group: str, limits: accounts.GroupLimits
) -> None:
    """A limit covers what the group has already cost.

    Days that are over can't change, so they are added up here. Redis adds the rest as it sets the limit.
    """
    recent = int((time.time() - _GRACE_S / 2) // DAY)
    earlier = Question(tenant, range(recent - USAGE_DAYS, recent), ("group",), group=group)
    spent = 0 if limits.usd is None else total_of(await add_up(store, database, earlier))[_COST]
    await accounts.set_group_limits(store, tenant, group, limits, spent_before=spent, day=recent)


async def erase_customer(store: Store, database: "Database | None", tenant: str, customer: str) -> None:
    """Remove its limits, and take its name out of the usage. The tenant's and the groups' totals stay."""
    await accounts.erase_customer(store, tenant, customer)
    # Reading converts any days of format 1, whose keys hold the name too.
    await add_up(store, None, Question(tenant, days_between(None, None), ("day",), customer))
    await store.on_each(lambda shard: meter.erase_customer(shard, tenant, customer))
    if database:
        from tidewire_core.archive import usage

        while await database.write(partial(usage.erase_customer, tenant=tenant, customer=customer)):
            pass


class UsageMover:
    """Moves past days to the database. Any number may run at once, and any may die at any point."""

    def __init__(self, store: Store, database: "Database") -> None:
        self._store = store
        self._database = database
        self._converted = False
        self._round: AsyncIterator[None] | None = None

    async def step(self) -> bool:
        """Work for about a second. Returns whether more is waiting."""
        # An error ends the round, and the next step begins a new one.
        pieces, self._round = self._round or self._pieces(), None
        stop_at = time.monotonic() + _STEP_S
        async for _ in pieces:
            if time.monotonic() >= stop_at:
                self._round = pieces
                return True
        return False

    async def _pieces(self) -> AsyncIterator[None]:
        """Do all that is due, yielding after each short piece of it."""
        from tidewire_core.archive import usage

        # Format 1 knew only one Redis.
        if len(self._store.shards) == 1 and not self._converted:
            async for _ in meter.convert_format_1(self._store.shards[0]):
                yield
            self._converted = True
        for shard, day in await self._store.on_each(_oldest_past_day):
            while day:
                saved = 0
                while rows := await meter.read_page(shard, day, saved):
                    await self._database.write(partial(usage.save, day=day, rows=rows))
                    saved += len(rows)
                    yield
                if rows is not None:
                    await self._database.write(partial(usage.complete, day=day))
                    await meter.forget(shard, day)
                _, day = await _oldest_past_day(shard)
        while await self._database.write(partial(usage.expire, before_day=_today() - USAGE_DAYS)):
            yield


async def _oldest_past_day(shard: Shard) -> tuple[Shard, PastDay | None]:
    """A shard that is away has none for now, so that it doesn't hold up the others."""
    try:
        return shard, await meter.oldest_past_day(shard, _GRACE_S)
    except Unavailable:
        return shard, None
