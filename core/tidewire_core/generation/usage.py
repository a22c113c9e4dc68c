"""Token counts: of one attempt, and summed over a generation."""

from collections.abc import Iterable
from typing import Any

from tidewire.protocol.jsonio import Json
from tidewire_core.generation.charges import Charge

TOKEN_FIELDS = ("input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
BYTES_PER_TOKEN = 4


def no_usage() -> Json:
    return {**dict.fromkeys(TOKEN_FIELDS, 0), "estimated": False}


def estimate(size: int) -> int:
    return -(-max(size, 0) // BYTES_PER_TOKEN)


def _count(usage: Any, name: str) -> int | None:
    value = usage.get(name) if isinstance(usage, dict) else None
    return value if type(value) is int and 0 <= value < 2**40 else None


def report(counts: Json, reported: Any) -> None:
    """Take in upstream's running totals, which overwrite and never add."""
    for name in TOKEN_FIELDS:
        if (value := _count(reported, name)) is not None:
            counts[name] = value
    # Compaction is billed, but the top-level totals leave it out.
    steps = reported.get("iterations") if isinstance(reported, dict) else None
    for step in steps if isinstance(steps, list) else ():
        if isinstance(step, dict) and step.get("type") == "compaction":
            for name in TOKEN_FIELDS:
                if _count(reported, name) is not None:
                    counts[name] += _count(step, name) or 0


def total(parts: Iterable[Json]) -> Json:
    summed = no_usage()
    for part in parts:
        for name in TOKEN_FIELDS:
            summed[name] += part[name]
        summed["estimated"] |= part["estimated"]
        if part.get("batch"):
            summed["batch"] = True
    return summed


def charge(model: str, counts: Json) -> Charge:
    tokens = {name: counts[name] for name in TOKEN_FIELDS}
    batch_tokens = sum(tokens.values()) if counts.get("batch") else 0
    return Charge(
        model=model, estimated_tokens=counts.get("estimated_tokens", 0), batch_tokens=batch_tokens, **tokens
    )
