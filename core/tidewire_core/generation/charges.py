"""What upstream bills for an attempt, read from its `usage`. No I/O.

Money is counted in whole nanodollars, so that sums are exact.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from decimal import Decimal
from typing import Any, Self

from tidewire.protocol.jsonio import Json

TOKEN_FIELDS = ("input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
NANODOLLARS = 10**9  # in a dollar

# Anthropic bills a refusal that comes before any output only if it is in one of these categories.
_BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")
# The iterations in which a model works on the answer. Compaction and advice are billed beside them.
_ANSWERING = ("message", "fallback_message")


@dataclass(frozen=True, slots=True)
class Charge:
    """What one model did in one attempt, or in one iteration of it."""

    model: str
    input_tokens: int = 0
    output_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation_1h_input_tokens: int = 0  # those of the cache writes that last an hour
    web_search_requests: int = 0
    web_fetch_requests: int = 0
    estimated_tokens: int = 0  # how many of its tokens upstream never reported
    first_token_ms: int | None = None  # how long its attempt took to give any output
    batch: bool = False
    fast: bool = False
    us_only: bool = False
    billed: bool = True
    cost: int | None = None  # in nanodollars; None until it is priced, and if its model has no price

    @property
    def prompt_tokens(self) -> int:
        return self.input_tokens + self.cache_creation_input_tokens + self.cache_read_input_tokens

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.output_tokens

    def dump(self) -> Json:
        return {name: value for name, default in _DEFAULTS if (value := getattr(self, name)) != default}

    @classmethod
    def load(cls, stored: Json) -> Self:
        return cls(**stored)


_DEFAULTS = [(field.name, field.default) for field in fields(Charge)]


def total_cost(charges: Iterable[Charge]) -> int | None:
    """None if any tokens have no price, since a part of the cost would pass for the whole."""
    total = 0
    for charge in charges:
        if charge.cost is None and charge.tokens:
            return None
        total += charge.cost or 0
    return total


def dollars(nanodollars: int | None) -> float | None:
    return None if nanodollars is None else nanodollars / NANODOLLARS


def nanodollars(usd: float | Decimal) -> int:
    return round(usd * NANODOLLARS)


def charges_of(model: str, usage: Any, *, batch: bool = False, message: Json | None = None) -> list[Charge]:
    """A charge for each iteration, since each has its own model and its own price tier.

    There is always at least one, and the last is that of the model that answered. `message` tells
    which refusals weren't billed.
    """
    usage = _object(usage)
    steps = _objects(usage.get("iterations"))
    aside = [_charge(model, step) for step in steps if step.get("type") not in _ANSWERING]
    answering = [_charge(model, step) for step in steps if step.get("type") in _ANSWERING]
    rest = _beyond(_charge(model, usage), answering)
    if rest.tokens or not answering:
        answering.append(rest)

    tools = _object(usage.get("server_tool_use"))
    answering[-1] = replace(
        answering[-1],
        web_search_requests=_count(tools, "web_search_requests"),
        web_fetch_requests=_count(tools, "web_fetch_requests"),
    )
    fast, us_only = usage.get("speed") == "fast", usage.get("inference_geo") == "us"
    return [
        replace(charge, batch=batch, us_only=us_only, fast=fast and charge.model == answering[-1].model)
        for charge in aside + _with_free_refusals(answering, message or {})
    ]


def _charge(model: str, counts: Json) -> Charge:
    named = counts.get("model")
    tokens: Json = {name: _count(counts, name) for name in TOKEN_FIELDS}
    for_an_hour = _count(_object(counts.get("cache_creation")), "ephemeral_1h_input_tokens")
    return Charge(
        named if isinstance(named, str) and 0 < len(named) <= 256 and named.isprintable() else model,
        cache_creation_1h_input_tokens=min(for_an_hour, tokens["cache_creation_input_tokens"]),
        **tokens,
    )


def _beyond(totals: Charge, listed: list[Charge]) -> Charge:
    """What the totals hold that the listed iterations don't account for."""
    if not listed:
        return totals
    left: Json = {
        name: max(getattr(totals, name) - sum(getattr(charge, name) for charge in listed), 0)
        for name in TOKEN_FIELDS
    }
    return Charge(listed[-1].model, **left)


def _with_free_refusals(answering: list[Charge], message: Json) -> list[Charge]:
    """A `fallback` block gives the reason of each model that declined, and `stop_details` the last one's."""
    content = _objects(message.get("content"))
    reasons = [_object(block.get("trigger")) for block in content if block.get("type") == "fallback"]
    if message.get("stop_reason") == "refusal":
        reasons.append(_object(message.get("stop_details")))
    if not reasons:
        return answering
    models = dict.fromkeys(charge.model for charge in answering)
    free = {
        model
        for model, reason in zip(models, reasons, strict=False)
        if reason.get("category") not in _BILLED_REFUSALS
        and not any(charge.output_tokens for charge in answering if charge.model == model)
    }
    return [replace(charge, billed=charge.model not in free) for charge in answering]


def _object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _objects(values: Any) -> list[Json]:
    return [value for value in values if isinstance(value, dict)] if isinstance(values, list) else []


def _count(counts: Json, name: str) -> int:
    value = counts.get(name)
    return value if type(value) is int and 0 <= value < 2**40 else 0
