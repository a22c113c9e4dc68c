"""The limits of customers and groups, which `lua/accounts.lua` enforces."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any

from pydantic import Field

from tidewire.errors import InvalidRequest, TidewireError
from tidewire_core.generation.charges import NANODOLLARS, nanodollars
from tidewire_core.generation.options import Strict
from tidewire_core.generation.plan import Plan
from tidewire_core.store import mail
from tidewire_core.store.store import Shard, Store, as_dict

EVERY_CUSTOMER = "*"
_SHORT_RETRY_S = 2
_MAIL_S = 0.1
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
    home = store.home_of(account := f"{tenant}:{customer}")
    stored = await home.link.call("HGETALL", home.keys("limits", account=account))
    limits: dict[str, Any] = {name: int(value) for name, value in as_dict(stored).items()}
    if "usd_per_day" in limits:
        limits["usd_per_day"] /= NANODOLLARS
    return Limits(**limits)


async def set_limits(store: Store, tenant: str, customer: str, limits: Limits) -> None:
    values = limits.model_dump(exclude_none=True)
    if limits.usd_per_day is not None:
        values["usd_per_day"] = _exact(limits.usd_per_day)
    params = {"account": f"{tenant}:{customer}", "limits": values}
    await store.on_each(lambda shard: shard.run("set_limits", params, durable=True))

    affected = await _parked_customers(store, tenant) if customer == EVERY_CUSTOMER else [customer]
    for start in range(0, len(affected), _UNPARKED_AT_ONCE):
        some = {"tenant": tenant, "customers": affected[start : start + _UNPARKED_AT_ONCE]}
        await store.on_each(partial(Shard.run, operation="unpark", params=some))


async def _parked_customers(store: Store, tenant: str) -> list[str]:
    found = await store.on_each(
        lambda shard: shard.bulk_link.call("SMEMBERS", shard.keys("parked_customers", tenant=tenant))
    )
    return [name.decode() for name in set().union(*found)]


async def erase_customer(store: Store, tenant: str, customer: str) -> None:
    """Remove its limits and what is counted against them."""
    account = f"{tenant}:{customer}"

    async def leave_batches(shard: Shard) -> None:
        for tag in await shard.bulk_link.call("ZRANGE", shard.keys("batches"), 0, -1):
            await shard.run("erase_from_batch", {"tag": tag.decode(), "account": account}, durable=True)

    await store.on_each(leave_batches)
    await _catch_up(store, store.home_of(account))
    await store.on_each(lambda shard: shard.run("erase_account", {"account": account}, durable=True))


def _home_of_group(store: Store, tenant: str, group: str) -> Shard:
    return store.home_of(f"{tenant}\n{group}")


async def get_group_limits(store: Store, tenant: str, group: str) -> GroupLimits:
    home = _home_of_group(store, tenant, group)
    usd = await home.link.call("HGET", home.keys("group_limit", tenant=tenant, name=group), "usd")
    return GroupLimits(usd=None if usd is None else int(usd) / NANODOLLARS)


async def set_group_limits(
    store: Store, tenant: str, group: str, limits: GroupLimits, *, spent_before: int, day: int
) -> None:
    """`spent_before` is the nanodollars that the group cost on the days before `day`."""
    usd = None if limits.usd is None else _exact(limits.usd)
    params = {"tenant": tenant, "group": group, "usd": usd, "spent_before": spent_before, "day": day}
    # The home goes first, so that it is counting by the time the others tell it what they have spent.
    home = _home_of_group(store, tenant, group)
    await home.run("set_group_limit", params, durable=True)
    await store.on_each(lambda shard: shard.run("set_group_limit", params, durable=True))
    await _catch_up(store, home)


async def _catch_up(store: Store, home: Shard) -> None:
    await asyncio.gather(*(mail.carry(shard, home) for shard in store.shards if shard is not home))


async def within_limits(store: Store, plan: Plan, create: Callable[[bool], Awaitable[Any]]) -> Any:
    """Make a create, with tickets if it asks for them. Returns its reply, or raises a limit's refusal.

    `create` is told whether it has tickets. If it raises, it may still have happened, so they stay
    until they lapse.
    """
    reply = await create(False)
    if reply[0] == b"ask":
        homes, question = [store.shards[number] for number in reply[1]], reply[2]
        reply = await _take_tickets(homes, question) or await create(True)
        if reply[0] != b"created":
            await asyncio.gather(*(home.run("drop_tickets", {}, question) for home in homes))
    match reply:
        case [b"queue", limit]:
            message = f"customer: its max_queued of {limit} is reached. Try again when some have started."
            raise TidewireError("queue_limit_error", message, retry_after=_SHORT_RETRY_S)
        case [b"budget", details]:
            raise budget_error(plan, details)
    return reply


async def _take_tickets(homes: list[Shard], question: bytes) -> Any:
    """Returns a refusal, if there is one."""
    for home in homes:
        if await home.run("take_tickets", {}, question, durable=True):
            # A caller who has just seen a generation end expects its room, but that news may be on its way.
            await asyncio.sleep(_MAIL_S)
            if refusal := await home.run("take_tickets", {}, question, durable=True):
                return refusal
    return None


async def is_over_budget(store: Store, shard: Shard, verdict: Any) -> bool:
    """Settle what Lua's `budget_verdict` gave on this shard."""
    if isinstance(verdict, int):
        return bool(verdict)
    _, homes, question = verdict
    for home in (store.shards[number] for number in homes):
        await mail.carry(shard, home)  # so that it knows what the last turn cost
        if await home.run("is_over_budget", {}, question):
            return True
    return False


def _exact(usd: float) -> str:
    """Nanodollars as text, which Lua stores without rounding."""
    return str(nanodollars(usd))


def budget_error(plan: Plan, details: list[Any]) -> TidewireError:
    """Explain what a budget's refusal says."""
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
        advice, retry_after = "Unfinished work has reserved the rest; try again shortly.", _SHORT_RETRY_S
    elif daily:
        advice, retry_after = "The budget resets at 00:00 UTC; or lower max_tokens.", to_midnight_ms / 1000
    else:
        advice, retry_after = "Raise the limit, or lower max_tokens.", None
    return TidewireError("budget_limit_error", f"{problem} {advice}", retry_after=retry_after)


def _in_dollars(amount: int) -> str:
    return "$" + f"{amount / NANODOLLARS:.9f}".rstrip("0").rstrip(".")
