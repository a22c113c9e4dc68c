"""The limits of customers and groups, which `lua/accounts.lua` enforces."""

from typing import Annotated, Any

from pydantic import Field

from tidewire.errors import InvalidRequest, TidewireError
from tidewire_core.generation.charges import NANODOLLARS, nanodollars
from tidewire_core.generation.options import Strict
from tidewire_core.generation.plan import Plan
from tidewire_core.store.store import Store, as_dict

EVERY_CUSTOMER = "*"
_RESERVED_RETRY_S = 2
_UNPARKED_AT_ONCE = 100

Dollars = Annotated[float, Field(ge=0, le=10**9)]


class Limits(Strict):
    """Null falls back on the tenant's default, and then on no limit."""

    max_concurrent: int | None = Field(default=None, ge=0, le=10**9)
    max_queued: int | None = Field(default=None, ge=0, le=10**9)
    tokens_per_day: int | None = Field(default=None, ge=0, le=10**13)
    usd_per_day: Dollars | None = None


class GroupLimits(Strict):
    """The most that the whole group may cost. Null is no limit."""

    usd: Dollars | None = None


async def get_limits(store: Store, tenant: str, customer: str) -> Limits:
    stored = await store.link.call("HGETALL", store.keys("limits", account=f"{tenant}:{customer}"))
    limits: dict[str, Any] = {name: int(value) for name, value in as_dict(stored).items()}
    if "usd_per_day" in limits:
        limits["usd_per_day"] /= NANODOLLARS
    return Limits(**limits)


async def set_limits(store: Store, tenant: str, customer: str, limits: Limits) -> None:
    values = limits.model_dump(exclude_none=True)
    if limits.usd_per_day is not None:
        values["usd_per_day"] = _exact(limits.usd_per_day)
    await store.run("set_limits", {"account": f"{tenant}:{customer}", "limits": values}, durable=True)

    affected = [customer]
    if customer == EVERY_CUSTOMER:
        parked = await store.bulk_link.call("SMEMBERS", store.keys("parked_customers", tenant=tenant))
        affected = [name.decode() for name in parked]
    for start in range(0, len(affected), _UNPARKED_AT_ONCE):
        await store.run(
            "unpark", {"tenant": tenant, "customers": affected[start : start + _UNPARKED_AT_ONCE]}
        )


async def get_group_limits(store: Store, tenant: str, group: str) -> GroupLimits:
    usd = await store.link.call("HGET", store.keys("group_limit", tenant=tenant, name=group), "usd")
    return GroupLimits(usd=None if usd is None else int(usd) / NANODOLLARS)


async def set_group_limits(
    store: Store, tenant: str, group: str, limits: GroupLimits, *, spent_before: int, day: int
) -> None:
    """`spent_before` is the nanodollars that the group cost on the days before `day`."""
    usd = None if limits.usd is None else _exact(limits.usd)
    params = {"tenant": tenant, "group": group, "usd": usd, "spent_before": spent_before, "day": day}
    await store.run("set_group_limit", params, durable=True)


def _exact(usd: float) -> str:
    """Nanodollars as text, which Lua stores without rounding."""
    return str(nanodollars(usd))


def budget_error(plan: Plan, details: list[Any]) -> TidewireError:
    """Explain what Lua's `budget_refusal` gave."""
    cause, name, limit, spent, to_midnight_ms = details
    name = name.decode()
    daily = name != "usd"
    owner = "customer" if daily else "group"
    if cause == b"unpriced":
        return InvalidRequest(
            f"model: {plan.unpriced} has no price, so the {owner}'s limit {name} can't count it. "
            "Give it one under [prices] in the TIDEWIRE_UPSTREAMS file, or use another model."
        )
    if name == "tokens_per_day":
        needed, limit, spent = f"{plan.reserve} tokens", str(limit), str(spent)
    else:
        needed, limit, spent = map(_in_dollars, (plan.reserve_usd, limit, spent))
    problem = f"{owner}: this request may use {needed}, and {spent} of its {name} limit of {limit} is spent."
    if cause == b"reserved":
        advice, retry_after = "Unfinished work has reserved the rest; try again shortly.", _RESERVED_RETRY_S
    elif daily:
        advice, retry_after = "The budget resets at 00:00 UTC; or lower max_tokens.", to_midnight_ms / 1000
    else:
        advice, retry_after = "Raise the limit, or lower max_tokens.", None
    return TidewireError("budget_limit_error", f"{problem} {advice}", retry_after=retry_after)


def _in_dollars(amount: int) -> str:
    return "$" + f"{amount / NANODOLLARS:.9f}".rstrip("0").rstrip(".")
