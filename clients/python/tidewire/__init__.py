"""Tidewire runs Claude generations as background jobs and streams them to any number of viewers."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tidewire.client import AsyncClient, Client, Update
    from tidewire.errors import TidewireError
    from tidewire.protocol.fold import Fold
    from tidewire.tools import ToolContext, ToolError, tool

__all__ = ["AsyncClient", "Client", "Fold", "TidewireError", "ToolContext", "ToolError", "Update", "tool"]

_HOMES = {
    "Fold": "protocol.fold",
    "TidewireError": "errors",
    "ToolContext": "tools",
    "ToolError": "tools",
    "tool": "tools",
}


def __getattr__(name: str) -> object:
    # Imported on first use, so that a server doesn't load the client.
    if name not in __all__:
        raise AttributeError(f"module 'tidewire' has no attribute {name!r}")
    return getattr(import_module(f"tidewire.{_HOMES.get(name, 'client')}"), name)
