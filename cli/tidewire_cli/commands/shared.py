"""Flags that several commands take, and how a command finds its server."""

import os
from enum import StrEnum
from typing import Annotated

import typer

from tidewire.errors import SetupError
from tidewire_core.generation import options
from tidewire_core.service.settings import Settings, load_settings


class Priority(StrEnum):
    interactive = "interactive"
    background = "background"
    batch = "batch"


Priorities = Annotated[list[Priority] | None, typer.Option(help="Only this priority; repeatable.")]


def chosen(priorities: list[Priority] | None) -> list[options.Priority]:
    return [name for name in options.PRIORITIES if not priorities or name in priorities]


def settings_or_dev(needed: str) -> Settings:
    """The settings; or, if they lack `needed`, those of a running `tidewire dev`."""
    from tidewire_cli.dev import find_running

    settings = load_settings()
    if needed not in settings.model_fields_set and (running := find_running()):
        if settings.url and settings.url != running["TIDEWIRE_URL"]:
            return settings
        os.environ.update({name: value for name, value in running.items() if name.startswith("TIDEWIRE_")})
        return load_settings()
    return settings


def find_server() -> tuple[str, str]:
    settings = settings_or_dev("api_key")
    if not settings.api_key:
        raise SetupError("Set TIDEWIRE_URL and TIDEWIRE_API_KEY, or start `tidewire dev`.")
    return settings.url, settings.api_key
