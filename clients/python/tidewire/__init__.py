"""Tidewire runs Claude generations as background jobs and streams them to any number of viewers."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tidewire.async_client import AsyncClient
    from tidewire.client import Client
    from tidewire.errors import TidewireError
    from tidewire.objects import Generation, Page, PendingCall, Token, Update, Usage
    from tidewire.protocol.fold import Fold
    from tidewire.tools import ToolContext, ToolError, tool

__all__ = [
    "AsyncClient",
    "Client",
    "Fold",
    "Generation",
    "Page",
    "PendingCall",
    "TidewireError",
    "Token",
    "ToolContext",
    "ToolError",
    "Update",
    "Usage",
    "tool",
]

# The servers import this package for its protocol, so the clients, which load httpx, come last.
_MODULES = ("errors", "tools", "objects", "protocol.fold", "async_client", "client")


def __getattr__(name: str) -> object:
    """Import each public name when it is first used."""
    if name not in __all__:
        raise AttributeError(f"module 'tidewire' has no attribute {name!r}")
    modules = (import_module(f"tidewire.{module}") for module in _MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))
