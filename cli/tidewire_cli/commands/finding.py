"""Commands that look up a tenant's generations and usage."""

from typing import Annotated, Literal
from urllib.parse import quote

import typer

from tidewire.protocol.jsonio import Json
from tidewire_cli.commands.shared import find_server

AsJson = Annotated[bool, typer.Option("--json", help="Print the API's reply as JSON.")]


def _get(path: str, **params: object) -> Json:
    from tidewire import Client

    with Client(*find_server(), retry_s=10) as client:
        return client.request("GET", path, params={name: v for name, v in params.items() if v is not None})


def list_(
    status: str | None = None,
    customer: str | None = None,
    group: str | None = None,
    conversation: str | None = None,
    created_after: Annotated[str | None, typer.Option(help="A time, as 2027-01-03T14:00:00Z.")] = None,
    created_before: str | None = None,
    after: Annotated[str | None, typer.Option(help="The last id of the page before.")] = None,
    limit: Annotated[int, typer.Option(min=1)] = 20,
    as_json: AsJson = False,
) -> None:
    """List generations, newest first."""
    from tidewire_cli import tables
    from tidewire_cli.terminal import note

    filters = {"status": status, "customer": customer, "group": group, "conversation": conversation}
    times = {"created_after": created_after, "created_before": created_before}
    page = _get("/v1/generations", after=after, limit=limit, **filters, **times)
    if as_json:
        tables.print_json(page)
    else:
        tables.print_generations(page["data"])
    if page["has_more"] and not as_json:
        note(f"For more, add --after {page['data'][-1]['id']}")


def show(
    id: str,
    request: Annotated[bool, typer.Option("--request", help="Print its request instead.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show one generation: its cost, its attempts and its text."""
    from tidewire_cli import tables

    path = f"/v1/generations/{quote(id.strip(), safe='')}"
    if request or as_json:
        tables.print_json(_get(f"{path}/request" if request else path))
    else:
        tables.print_generation(_get(path))


def usage(
    group_by: Annotated[
        Literal["customer", "model", "day", "group"], typer.Option(help="A row for each.")
    ] = "day",
    since: Annotated[str | None, typer.Option(help="The first UTC day, as 2027-01-03.")] = None,
    until: Annotated[str | None, typer.Option(help="The last UTC day.")] = None,
    customer: str | None = None,
    group: str | None = None,
    limit: Annotated[int, typer.Option(min=1, help="The most rows to show.")] = 50,
    as_json: AsJson = False,
) -> None:
    """Show tokens and dollars, dearest first."""
    from tidewire_cli import tables

    filters = {"since": since, "until": until, "customer": customer, "group": group}
    found = _get("/v1/usage", group_by=group_by, limit=limit, **filters)
    if as_json:
        tables.print_json(found)
    else:
        tables.print_usage(found, group_by)
