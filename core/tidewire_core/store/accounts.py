"""Customers' limits, and the usage meter that `lua/accounts.lua` writes."""

import asyncio
import re
import time
from collections import Counter, defaultdict
from datetime import date, timedelta

from pydantic import Field

from tidewire.errors import TidewireError
from tidewire.protocol.jsonio import Json
from tidewire_core.generation.options import DAY, Strict
from tidewire_core.generation.plan import Plan
from tidewire_core.generation.usage import TOKEN_FIELDS
from tidewire_core.store.store import Store, as_dict

USAGE_DAYS = 400
_METERED = (*TOKEN_FIELDS, "estimated_tokens", "batch_tokens", "attempts")
_EPOCH = date(1970, 1, 1)


class Limits(Strict):
    """Null falls back on the tenant's default, and then on no limit."""

    max_concurrent: int | None = Field(default=None, ge=0, le=10**9)
    max_queued: int | None = Field(default=None, ge=0, le=10**9)
    tokens_per_day: int | None = Field(default=None, ge=0, le=10**13)


def budget_error(plan: Plan, details: list[int]) -> TidewireError:
    """Explain what Lua's `budget_refusal` gave."""
    limit, resets_ms = details
    message = (
        f"customer: this request may use {plan.reserve} tokens, more than is left of its "
        f"tokens_per_day of {limit}. The budget resets at 00:00 UTC; or lower max_tokens."
    )
    return TidewireError("budget_limit_error", message, retry_after=resets_ms / 1000)


async def get_limits(store: Store, tenant: str, customer: str) -> Limits:
    stored = await store.link.call("HGETALL", store.keys("limits", account=f"{tenant}:{customer}"))
    return Limits(**{name: int(value) for name, value in as_dict(stored).items()})


async def set_limits(store: Store, tenant: str, customer: str, limits: Limits) -> None:
    account = f"{tenant}:{customer}"
    await store.run(
        "set_limits", {"account": account, "limits": limits.model_dump(exclude_none=True)}, durable=True
    )
    if customer != "*":
        await store.run("unpark", {"account": account})
        return
    stem = store.keys("parked", account=f"{tenant}:")
    pattern, position = re.sub(rb"([*?\[\\])", rb"\\\1", stem) + b"*", b""
    while position != b"0":
        position, keys = await store.link.call("SCAN", position or 0, "MATCH", pattern, "COUNT", 2000)
        for key in keys:
            await store.run("unpark", {"account": f"{tenant}:{key.removeprefix(stem).decode()}"})


async def usage(
    store: Store, tenant: str, customer: str | None, since: date | None, until: date | None
) -> Json:
    account = f"{tenant}:{customer}" if customer else tenant
    tomorrow = int(time.time() // DAY) + 1  # Redis's clock may be ahead of ours
    first = max(tomorrow - USAGE_DAYS - 1, ((since or date.min) - _EPOCH).days)
    days = range(first, min(tomorrow, ((until or date.max) - _EPOCH).days) + 1)
    stored = await asyncio.gather(
        *(store.link.call("HGETALL", store.keys("usage", day=d, account=account)) for d in days)
    )
    rows: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for day, flat in zip(days, stored, strict=True):
        for field, count in as_dict(flat).items():
            model, name = field.split("\n")
            rows[(_EPOCH + timedelta(day)).isoformat(), model][name] = int(count)
    data = [{"day": day, "model": model, **_all_of(counts)} for (day, model), counts in sorted(rows.items())]
    return {"customer": customer, **_all_of(sum(rows.values(), Counter())), "data": data}


def _all_of(counts: Counter[str]) -> Json:
    return {name: counts[name] for name in _METERED}
