"""Commands that start or follow generations."""

import asyncio
import hashlib
import math
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from tidewire.errors import SetupError
from tidewire.protocol.jsonio import Json
from tidewire_cli.commands.shared import Priority, find_server


def ask(
    prompt: str,
    model: str | None = None,
    max_tokens: Annotated[int, typer.Option(min=1)] = 4096,
    tool: Annotated[list[str] | None, typer.Option(help="A tool for the worker to run; repeatable.")] = None,
) -> None:
    """Stream an answer to the terminal, and ask about tools that need approval. Ctrl-C cancels it."""
    from tidewire import Client
    from tidewire_cli.dev import DEMO_MODEL
    from tidewire_cli.terminal import stream_answer

    request = {
        "model": model or DEMO_MODEL,
        "max_tokens": max_tokens,
        "messages": [{"role": "user", "content": prompt}],
    }
    with Client(*find_server(), retry_s=10) as client:
        id = client.create(request, run_tools=tool or [])["id"]
        try:
            raise typer.Exit(0 if stream_answer(client, id, asks=True) else 1)
        except KeyboardInterrupt:
            client.cancel(id)
            raise


def watch(id: str) -> None:
    """Stream a generation to the terminal, from its start."""
    from tidewire import Client
    from tidewire_cli.terminal import stream_answer

    with Client(*find_server(), retry_s=10) as client:
        may_restart = client.get(id)["on_interrupt"] != "fail"
        raise typer.Exit(
            0 if stream_answer(client, id, holds_back=may_restart and not sys.stdout.isatty()) else 1
        )


def submit(
    file: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help='Lines of {"custom_id", "params"}.')
    ],
    output: Annotated[Path, typer.Option(dir_okay=False, help="Where the results go, one a line.")],
    priority: Priority = Priority.background,
    group: Annotated[
        str | None, typer.Option(help="By default, one that comes from the file's path.")
    ] = None,
    customer: str | None = None,
    window: Annotated[
        int | None, typer.Option(min=1, help="The most unfinished generations at once.")
    ] = None,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Run earlier failures again.")] = False,
    max_usd: Annotated[
        float | None, typer.Option(min=0, help="The most that the group may cost, earlier runs included.")
    ] = None,
    retention: Annotated[
        float | None, typer.Option(min=1, help="Seconds for which the server keeps each result.")
    ] = None,
) -> None:
    """Run a file of requests as a group. Run it again to resume; nothing is paid for twice."""
    from tidewire import AsyncClient
    from tidewire_cli.submit.files import check_file
    from tidewire_cli.submit.submission import Submission

    if output.resolve() == file.resolve():
        raise SetupError("--output must not be the input file.")
    if max_usd is not None and not math.isfinite(max_usd):
        raise SetupError("--max-usd must be a number of dollars.")
    digests = check_file(file, priority.value)
    group = group or "submit-" + hashlib.sha256(os.fsencode(file.resolve())).hexdigest()[:12]
    shared: Json = {"priority": priority.value, "group": group, "customer": customer}
    if retention is not None:
        shared["retention"] = retention
    window = window or (100_000 if priority == Priority.batch else 2000)

    async def run() -> bool:
        async with AsyncClient(*find_server()) as client:
            submission = Submission(client, shared, window, retry_failed=retry_failed)
            if max_usd is not None:
                await submission.limit_to(max_usd)
            return await submission.run(file, digests, output)

    raise typer.Exit(0 if asyncio.run(run()) else 1)
