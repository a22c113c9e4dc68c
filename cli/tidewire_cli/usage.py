"""`tidewire usage`: the reply of `GET /v1/usage` as a table."""

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from tidewire.protocol.jsonio import Json
from tidewire_cli.terminal import money, one_line

_COUNTS = {
    "attempts": "attempts",
    "input": "input_tokens",
    "output": "output_tokens",
    "cache write": "cache_creation_input_tokens",
    "cache read": "cache_read_input_tokens",
}


def _cells(name: str, row: Json) -> list[Text]:
    cost = money(row["priced_cost_usd"])
    if row["cost_usd"] is None:
        cost = f"{cost} + unpriced" if row["priced_cost_usd"] else "unpriced"
    return [Text(one_line(name)), Text(cost), *(Text(f"{row[field]:,}") for field in _COUNTS.values())]


def show_usage(usage: Json, by: str) -> None:
    figures = (Column(title, justify="right", overflow="fold") for title in ("cost", *_COUNTS))
    table = Table(Column(by, overflow="fold"), *figures, box=None)
    for row in usage["data"]:
        table.add_row(*_cells(row[by] or "(none)", row))
    if usage["has_more"]:
        table.add_row("…")
    table.add_row(*_cells("total", usage), style="bold")
    Console().print(table)
