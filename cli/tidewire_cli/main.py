"""The commands. Each imports what it runs, so that none pays to load the others."""

import asyncio
import hashlib
import io
import math
import os
import sys
from collections.abc import Callable
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Literal, ParamSpec

import typer

from tidewire.errors import SetupError, TidewireError
from tidewire.protocol.jsonio import Json
from tidewire_cli.children import TIDEWIRE, Children
from tidewire_core.service.settings import Settings, load_settings

P = ParamSpec("P")

app = typer.Typer(
    help="Run Claude generations as background jobs, and stream them to any number of viewers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


class Priority(StrEnum):
    interactive = "interactive"
    background = "background"
    batch = "batch"


Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=1, max=65535)]
MetricsPort = Annotated[
    int | None, typer.Option(min=1, max=65535, help="Serve /metrics here; each process takes the next port.")
]
Processes = Annotated[int, typer.Option(min=1, max=256, help="How many processes to run, one for each core.")]
Sibling = Annotated[int | None, typer.Option(hidden=True)]


def command(function: Callable[P, None]) -> Callable[P, None]:
    """Register a command whose expected failures are one plain message."""

    @wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # an answer may not fit the locale's encoding
        try:
            function(*args, **kwargs)
        except BrokenPipeError:
            raise
        except (SetupError, TidewireError, OSError) as error:
            from tidewire_cli.terminal import note

            note(f"tidewire: {error}")
            raise typer.Exit(2 if isinstance(error, SetupError) else 1) from None

    return app.command()(run)


def _run_siblings(settings: Settings, processes: int, sibling: int | None) -> bool:
    """Start this same command several times over, if that was asked for and this isn't one of them."""
    if processes == 1 or sibling is not None:
        return False
    with Children(patience_s=settings.shutdown_grace_s + 15) as children:
        for number in range(processes):
            children.start(f"process {number}", [*TIDEWIRE, *sys.argv[1:], "--sibling", str(number)])
        children.wait()
    return True


def _settings_or_dev(needed: str) -> Settings:
    """The settings; or, if they lack `needed`, those of a running `tidewire dev`."""
    from tidewire_cli.dev import find_running

    settings = load_settings()
    if needed not in settings.model_fields_set and (running := find_running()):
        if settings.url and settings.url != running["TIDEWIRE_URL"]:
            return settings
        os.environ.update({name: value for name, value in running.items() if name.startswith("TIDEWIRE_")})
        return load_settings()
    return settings


def _server() -> tuple[str, str]:
    settings = _settings_or_dev("api_key")
    if not settings.api_key:
        raise SetupError("Set TIDEWIRE_URL and TIDEWIRE_API_KEY, or start `tidewire dev`.")
    return settings.url, settings.api_key


@command
def dev(
    port: Port = 8000,
    live: Annotated[bool, typer.Option("--live", help="Reach Claude, and be billed.")] = False,
) -> None:
    """Run the whole system on loopback, with a private Redis and simulated answers."""
    from tidewire_cli.dev import run

    run(load_settings(), port, live=live)


@command
def api(
    host: Host = "127.0.0.1",
    port: Port = 8000,
    metrics_port: MetricsPort = None,
    processes: Processes = 1,
    sibling: Sibling = None,
    dev: Annotated[Literal["simulated", "live"] | None, typer.Option(hidden=True)] = None,
) -> None:
    """Serve the HTTP API, SSE and the page."""
    if not _run_siblings(settings := load_settings(), processes, sibling):
        from tidewire_api.service import serve
        from tidewire_core.service.process import Address

        serve(settings, Address.of(host, port, metrics_port, sibling), dev)


@command
def broadcaster(
    host: Host = "127.0.0.1",
    port: Port = 8001,
    metrics_port: MetricsPort = None,
    processes: Processes = 1,
    sibling: Sibling = None,
) -> None:
    """Serve WebSocket viewers."""
    if not _run_siblings(settings := load_settings(), processes, sibling):
        from tidewire_broadcaster.service import serve
        from tidewire_core.service.process import Address

        serve(settings, Address.of(host, port, metrics_port, sibling))


@command
def worker(
    concurrency: Annotated[
        int, typer.Option(min=1, max=20_000, help="Generations at once, in each process.")
    ] = 1000,
    priority: Annotated[list[Priority] | None, typer.Option(help="Serve only these; repeatable.")] = None,
    host: Annotated[str, typer.Option(help="The address for --metrics-port.")] = "127.0.0.1",
    metrics_port: MetricsPort = None,
    processes: Processes = 1,
    sibling: Sibling = None,
) -> None:
    """Run generations, as a Celery worker."""
    if not _run_siblings(settings := load_settings(), processes, sibling):
        from tidewire_core.generation.options import PRIORITIES
        from tidewire_core.service.process import Address
        from tidewire_worker.service import serve

        served = [name for name in PRIORITIES if not priority or name in priority]
        serve(settings, concurrency, served, Address.of(host, 0, metrics_port, sibling))


@command
def simulate(
    host: Host = "127.0.0.1",
    port: Port = 8002,
    rate: Annotated[float, typer.Option(min=0, help="Deltas a second; 0 for no pauses.")] = 40,
    delta_chars: Annotated[int | None, typer.Option(min=1, help="A fixed size for deltas.")] = None,
    rate_limit: Annotated[float, typer.Option(min=0, help="Requests a second before 429s.")] = 0,
    replay: Annotated[
        Path | None, typer.Option(exists=True, help="An .sse file to answer with, or a folder.")
    ] = None,
    batch_seconds: Annotated[float, typer.Option(min=0, help="How long a batch takes.")] = 1,
    certificate: Annotated[
        Path | None, typer.Option(exists=True, help="A PEM key and chain, for TLS.")
    ] = None,
) -> None:
    """Stand in for the Messages API, for demos, tests and load runs."""
    from tidewire_cli.simulator.messages import Config
    from tidewire_cli.simulator.server import serve

    serve(host, port, Config(rate, delta_chars, rate_limit, replay, batch_seconds), certificate)


@command
def ask(
    prompt: str,
    model: str | None = None,
    max_tokens: Annotated[int, typer.Option(min=1)] = 4096,
    tool: Annotated[list[str] | None, typer.Option(help="A tool for the worker to run; repeatable.")] = None,
) -> None:
    """Stream an answer to the terminal, and ask about tools that need approval. Ctrl-C cancels it."""
    from tidewire import Client
    from tidewire_cli.dev import DEMO_MODEL
    from tidewire_cli.terminal import show

    request = {
        "model": model or DEMO_MODEL,
        "max_tokens": max_tokens,
        "messages": [{"role": "user", "content": prompt}],
    }
    with Client(*_server(), retry_s=10) as client:
        id = client.create(request, run_tools=tool or [])["id"]
        try:
            raise typer.Exit(0 if show(client, id, asks=True) else 1)
        except KeyboardInterrupt:
            client.cancel(id)
            raise


@command
def watch(id: str) -> None:
    """Stream a generation to the terminal, from its start."""
    from tidewire import Client
    from tidewire_cli.terminal import show

    with Client(*_server(), retry_s=10) as client:
        may_restart = client.get(id)["on_interrupt"] != "fail"
        raise typer.Exit(0 if show(client, id, holds_back=may_restart and not sys.stdout.isatty()) else 1)


@command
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
    options: Json = {"priority": priority.value, "group": group, "customer": customer}
    if retention is not None:
        options["retention"] = retention
    window = window or (100_000 if priority == Priority.batch else 2000)

    async def run() -> bool:
        async with AsyncClient(*_server()) as client:
            submission = Submission(client, options, window, retry_failed=retry_failed)
            if max_usd is not None:
                await submission.limit_to(max_usd)
            return await submission.run(file, digests, output)

    raise typer.Exit(0 if asyncio.run(run()) else 1)


@command
def usage(
    by: Annotated[Literal["customer", "model", "day", "group"], typer.Option(help="A row for each.")] = "day",
    since: Annotated[str | None, typer.Option(help="The first UTC day, as YYYY-MM-DD.")] = None,
    until: Annotated[str | None, typer.Option(help="The last UTC day.")] = None,
    customer: str | None = None,
    group: str | None = None,
    limit: Annotated[int, typer.Option(min=1, help="The most rows to show.")] = 50,
) -> None:
    """Show tokens and dollars, dearest first."""
    from tidewire import Client
    from tidewire_cli.usage import show_usage

    asked = {"since": since, "until": until, "customer": customer, "group": group, "limit": limit}
    params = {"group_by": by} | {name: value for name, value in asked.items() if value is not None}
    with Client(*_server(), retry_s=10) as client:
        show_usage(client.request("GET", "/v1/usage", params=params), by)


@command
def status() -> None:
    """Show workers, queues, viewers and recent failures."""
    from tidewire_cli import inspection

    asyncio.run(inspection.status(_settings_or_dev("redis_url")))


@command
def doctor() -> None:
    """Check the settings, Redis, the workers, and streaming through the public addresses."""
    from tidewire_cli.inspection import Doctor

    raise typer.Exit(0 if asyncio.run(Doctor(_settings_or_dev("redis_url")).examine()) else 1)
