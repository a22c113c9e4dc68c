"""The usage meter in Redis. `lua/usage.lua` describes its rows."""

import re
from collections.abc import AsyncIterator, Sequence
from dataclasses import asdict, dataclass
from typing import Literal, NamedTuple

import orjson

from tidewire.protocol.jsonio import Json
from tidewire_core.generation.charges import TOKEN_FIELDS, Charge
from tidewire_core.store.store import Shard

USAGE_DAYS = 400
COUNTS = (
    *TOKEN_FIELDS,
    "cache_creation_1h_input_tokens",
    "web_search_requests",
    "web_fetch_requests",
    "estimated_tokens",
    "batch_tokens",
    "unpriced_tokens",
    "attempts",
    "failures",
    "first_tokens",
    "first_token_ms",
    "nanodollars",
)

Dimension = Literal["customer", "group", "model", "day"]

_ROWS_A_CALL = 2000
_KEYS_A_SCAN = 5000
_HASHES_A_CALL = 200
_ERASED_A_CALL = 500


class Row(NamedTuple):
    """A name is empty where there is none, and where the scope doesn't tell them apart."""

    scope: str
    customer: str
    group: str
    model: str
    counts: list[int]  # in the order of COUNTS


@dataclass(frozen=True)
class Question:
    """Which rows to add up, and what to tell apart."""

    tenant: str
    days: range  # since the epoch, in UTC
    by: tuple[Dimension, ...]
    customer: str | None = None
    group: str | None = None

    @property
    def scope(self) -> str:
        """The smallest scope whose rows can answer it."""
        if self.customer:
            return f"customer:{self.customer}"
        if self.group:
            return f"group:{self.group}"
        return "customers" if "customer" in self.by else "groups" if "group" in self.by else "models"


@dataclass(frozen=True)
class DayRead:
    day: int
    part: int
    rows: list[Row]


@dataclass(frozen=True)
class PastDay:
    """One tenant's rows for one day, as they are at one revision."""

    tenant: str
    day: int
    part: int
    revision: int


def rows_of(charges: Sequence[Charge]) -> list[Json]:
    """One attempt as Lua meters it: a model and its counts for each charge."""
    return [
        {"model": charge.model, "counts": _counts_of(charge, ends_attempt=number == len(charges))}
        for number, charge in enumerate(charges, 1)
    ]


def _counts_of(charge: Charge, *, ends_attempt: bool) -> list[int]:
    derived = {
        "batch_tokens": charge.tokens if charge.batch else 0,
        "unpriced_tokens": charge.tokens if charge.cost is None else 0,
        "attempts": int(ends_attempt),
        "failures": 0,
        "first_tokens": int(charge.first_token_ms is not None),
        "first_token_ms": charge.first_token_ms or 0,
        "nanodollars": charge.cost or 0,
    }
    return [derived[name] if name in derived else getattr(charge, name) for name in COUNTS]


def _parse(rows: list[bytes]) -> list[Row]:
    split = (row.decode().split("\n") for row in rows)
    return [Row(scope, customer, group, model, orjson.loads(n)) for scope, customer, group, model, n in split]


async def read(shard: Shard, question: Question) -> AsyncIterator[DayRead]:
    """The rows of the question's scope, for each of its days that the shard has."""
    day = question.days.start
    while day in question.days:
        params = {"tenant": question.tenant, "scope": question.scope, "most": _ROWS_A_CALL}
        params |= {"first": day, "last": question.days[-1]}
        match await shard.run("read_usage", params, link=shard.bulk_link):
            case [b"read", day, found]:
                for number, part, rows in found:
                    yield DayRead(number, int(part), _parse(rows))
            case _:
                async for _ in convert_format_1(shard, question):
                    pass


async def oldest_past_day(shard: Shard, grace_s: float) -> PastDay | None:
    if not (found := await shard.run("oldest_usage", {"grace_ms": grace_s * 1000})):
        return None
    tenant, day, part, revision = found
    return PastDay(tenant.decode(), int(day), int(part), int(revision))


async def read_page(shard: Shard, day: PastDay, first: int) -> list[Row] | None:
    """The rows from this position on, or None if the day has changed."""
    params = asdict(day) | {"first": first, "most": _ROWS_A_CALL}
    rows = await shard.run("page_usage", params, link=shard.bulk_link)
    return None if rows == 0 else _parse(rows)


async def forget(shard: Shard, day: PastDay) -> None:
    """Let go of a day that the database has, unless it has changed."""
    await shard.run("forget_usage", asdict(day))


async def erase_customer(shard: Shard, tenant: str, customer: str) -> None:
    """File its rows under no customer."""
    params = {"tenant": tenant, "customer": customer, "most": _ERASED_A_CALL}
    while await shard.run("erase_usage", params, link=shard.bulk_link, durable=True):
        pass


async def convert_format_1(shard: Shard, only: Question | None = None) -> AsyncIterator[None]:
    """Turn format 1's hashes into rows, yielding after each short step.

    A tenant's own hash tells a reader that its day isn't converted, so those go after the customers'.
    The last pass is for customers that an older worker has metered in the meantime.
    """
    for of_customers in (True, False, True):
        async for hashes in _scan_format_1(shard):
            wanted = [
                hash
                for hash in hashes
                if ("customer" in hash) == of_customers
                and (only is None or (hash["tenant"] == only.tenant and hash["day"] in only.days))
            ]
            for start in range(0, len(wanted), _HASHES_A_CALL):
                await shard.run("convert_usage", {"hashes": wanted[start : start + _HASHES_A_CALL]})
            yield


async def _scan_format_1(shard: Shard) -> AsyncIterator[list[Json]]:
    stem = shard.keys("usage", day="", account="").removesuffix(b":")
    pattern, position = re.sub(rb"([*?\[\\])", rb"\\\1", stem) + b"[0-9]*:*", b"0"
    while True:
        position, keys = await shard.bulk_link.call("SCAN", position, "MATCH", pattern, "COUNT", _KEYS_A_SCAN)
        named = (key.removeprefix(stem).decode().split(":", 2) for key in keys)
        yield [
            {"day": int(day), **dict(zip(("tenant", "customer"), owner, strict=False))}
            for day, *owner in named
        ]
        if position == b"0":
            return
