"""Commands that run a service."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from tidewire_cli.children import TIDEWIRE, Children
from tidewire_cli.commands.shared import Priorities, chosen
from tidewire_core.service.settings import Settings, load_settings

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=1, max=65535)]
MetricsPort = Annotated[
    int | None, typer.Option(min=1, max=65535, help="Serve /metrics here; each process takes the next port.")
]
Processes = Annotated[int, typer.Option(min=1, max=256, help="How many processes to run, one for each core.")]
Sibling = Annotated[int | None, typer.Option(hidden=True)]


def _run_siblings(settings: Settings, processes: int, sibling: int | None) -> bool:
    """Start this same command several times over, if that was asked for and this isn't one of them."""
    if processes == 1 or sibling is not None:
        return False
    with Children(patience_s=settings.shutdown_grace_s + 15) as children:
        for number in range(processes):
            children.start(f"process {number}", [*TIDEWIRE, *sys.argv[1:], "--sibling", str(number)])
        children.wait()
    return True


def dev(
    port: Port = 8000,
    live: Annotated[bool, typer.Option("--live", help="Reach Claude, and be billed.")] = False,
) -> None:
    """Run the whole system on loopback, with a private Redis and simulated answers."""
    from tidewire_cli.dev import run

    run(load_settings(), port, live=live)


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


def worker(
    concurrency: Annotated[
        int, typer.Option(min=1, max=20_000, help="Generations at once, in each process.")
    ] = 1000,
    priority: Priorities = None,
    host: Annotated[str, typer.Option(help="The address for --metrics-port.")] = "127.0.0.1",
    metrics_port: MetricsPort = None,
    processes: Processes = 1,
    sibling: Sibling = None,
) -> None:
    """Run generations, as a Celery worker."""
    if not _run_siblings(settings := load_settings(), processes, sibling):
        from tidewire_core.service.process import Address
        from tidewire_worker.service import serve

        serve(settings, concurrency, chosen(priority), Address.of(host, 0, metrics_port, sibling))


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
