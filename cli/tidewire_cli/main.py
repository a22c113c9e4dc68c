"""The `tidewire` command."""

import io
import sys
from collections.abc import Callable
from functools import wraps

import typer

from tidewire.errors import SetupError, TidewireError
from tidewire_cli.commands import finding, generating, operating, serving

app = typer.Typer(
    help="Run Claude generations as background jobs, and stream them to any number of viewers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _register(function: Callable[..., None]) -> None:
    """Add a command whose expected failures are one plain message."""

    @wraps(function)
    def run(**flags: object) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # an answer may not fit the locale's encoding
        try:
            function(**flags)
        except BrokenPipeError:
            raise
        except (SetupError, TidewireError, OSError) as error:
            from tidewire_cli.terminal import note

            note(f"tidewire: {error}")
            raise typer.Exit(2 if isinstance(error, SetupError) else 1) from None

    app.command(function.__name__.removesuffix("_"))(run)


for _command in (
    serving.dev,
    generating.ask,
    generating.watch,
    generating.submit,
    finding.list_,
    finding.show,
    finding.usage,
    operating.status,
    operating.doctor,
    operating.pause,
    operating.resume,
    serving.api,
    serving.broadcaster,
    serving.worker,
    serving.simulate,
):
    _register(_command)
