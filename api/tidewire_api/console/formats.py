"""Write numbers and JSON for people to read. No I/O."""

import json
import math
import unicodedata
from typing import Any

_LONGEST_STRING = 10_000
_LONGEST_LIST = 100
_LONGEST_JSON = 200_000


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unpriced"
    # A small amount gets the decimals that its first two digits need.
    decimals = 1 - math.floor(math.log10(amount)) if 0 < amount < 0.1 else 2
    return f"${amount:,.{decimals}f}"


def count(number: float) -> str:
    for size, letter in ((1e9, "B"), (1e6, "M"), (1e3, "K")):
        if number >= 10 * size:
            return f"{number / size:,.0f}{letter}"
    return f"{number:,.0f}"


def duration(seconds: float) -> str:
    for size, unit in ((3600, "h"), (60, "min"), (1, "s")):
        if seconds >= size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds * 1000:.0f} ms"


def exact_json(value: Any) -> str:
    """The whole value. Characters that would hide or reorder text are escaped, so that they show."""
    text = json.dumps(value, indent=2, ensure_ascii=False)
    unseen = {char for char in set(text) if unicodedata.category(char) in ("Cf", "Cs")}
    return text.translate({ord(char): json.dumps(char)[1:-1] for char in unseen})


def short_json(value: Any) -> str:
    return short_text(exact_json(_shortened(value)), _LONGEST_JSON)


def short_text(text: str, limit: int = _LONGEST_STRING) -> str:
    return text if len(text) <= limit else f"{text[:limit]}… [{len(text) - limit:,} more characters]"


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        is_file = value.get("type") == "base64"
        return {
            name: short_text(item, 40) if is_file and isinstance(item, str) else _shortened(item)
            for name, item in value.items()
        }
    if isinstance(value, list):
        note = [f"[{len(value) - _LONGEST_LIST:,} earlier items]"] if len(value) > _LONGEST_LIST else []
        return note + [_shortened(item) for item in value[-_LONGEST_LIST:]]
    return short_text(value) if isinstance(value, str) else value
