"""The API's replies as tables, for `tidewire list`, `show` and `usage`."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from tidewire.protocol.jsonio import Json
from tidewire_cli.terminal import money, one_line, printable
from tidewire_core.generation.charges import TOKEN_FIELDS

_UNWRAPPED_WIDTH = 10_000
_FIGURES = {
    "attempts": "attempts",
    "failures": "failures",
    "input": "input_tokens",
    "output": "output_tokens",
    "cache write": "cache_creation_input_tokens",
    "cache read": "cache_read_input_tokens",
}
_FACTS = ("id", "status", "stop_reason", "created_at", "ended_at", "expires_at", "priority")
_LINKS = ("customer", "group", "conversation", "follows", "retry_of", "metadata", "webhook")


def print_json(value: object) -> None:
    """In ASCII, so that no text can drive the terminal."""
    print(json.dumps(value, indent=2))


def _print_table(titles: Sequence[str], rows: Iterable[Sequence[object]], *, figures: int = 0) -> None:
    """The last `figures` columns are set to the right. Only a terminal has its lines wrapped."""
    words = len(titles) - figures
    columns = (
        Column(title, justify="left" if number < words else "right", overflow="fold")
        for number, title in enumerate(titles)
    )
    table = Table(*columns, box=None, pad_edge=False, show_header=any(titles))
    for row in rows:
        table.add_row(*(Text(one_line(_cell(value))) for value in row))
    console = Console()
    (console if console.is_terminal else Console(width=_UNWRAPPED_WIDTH)).print(table)


def _cell(value: object) -> str:
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def _cost(usage: Json) -> str:
    if usage["cost_usd"] is not None:
        return money(usage["cost_usd"])
    return f"{money(usage['priced_cost_usd'])} + unpriced" if usage.get("priced_cost_usd") else "unpriced"


def _error(holder: Json) -> str | None:
    return f"{error['type']}: {error['message']}" if (error := holder.get("error")) else None


def _seconds(label: str, since: str | None, until: str | None) -> str | None:
    if not (since and until):
        return None
    return f"{label} {(datetime.fromisoformat(until) - datetime.fromisoformat(since)).total_seconds():.2f} s"


def print_usage(usage: Json, by: str) -> None:
    def cells(name: str | None, row: Json) -> list[object]:
        return [name, _cost(row), *(row[field] for field in _FIGURES.values())]

    rows = [cells(row[by], row) for row in usage["data"]]
    if usage["has_more"]:
        rows.append(["…"])
    _print_table([by, "cost", *_FIGURES], [*rows, cells("total", usage)], figures=1 + len(_FIGURES))


def print_generations(generations: list[Json]) -> None:
    rows = (
        [
            *(generation[name] for name in ("id", "created_at", "status")),
            (generation["error"] or {}).get("type") or generation["stop_reason"],
            generation["customer"],
            _cost(generation["usage"]),
        ]
        for generation in generations
    )
    _print_table(["id", "created", "status", "reason", "customer", "cost"], rows, figures=1)


def print_generation(generation: Json) -> None:
    """What happened to it, attempt by attempt, and then its text."""
    usage = generation["usage"]
    tokens = ", ".join(f"{usage[name]:,} {name}" for name in TOKEN_FIELDS if usage[name]) or "no tokens"
    facts = [(name, generation[name]) for name in (*_FACTS, *_LINKS)]
    facts += [("usage", f"{_cost(usage)}; {tokens}"), ("error", _error(generation))]
    facts += [("waiting", call) for call in generation["pending_calls"]]
    facts += [(f"attempt {n}", _describe(attempt)) for n, attempt in enumerate(generation["attempts"], 1)]
    _print_table(["", ""], (fact for fact in facts if fact[1] is not None))
    if generation["text"]:
        print(f"\n{printable(generation['text'])}")


def _describe(attempt: Json) -> str:
    started = attempt["started_at"]
    parts = [
        attempt["outcome"] or "running",
        f"{attempt['model']} on {attempt['upstream']}",
        started and f"started {started}",
        _seconds("first token after", started, attempt["first_token_at"]),
        _seconds("took", started, attempt["ended_at"]),
        attempt["request_id"],
        _error(attempt),
    ]
    return "; ".join(filter(None, parts))
