"""Load the operator's tools, and pick a generation's from them."""

import importlib
import sys
from pathlib import Path

import httpx
import jsonschema
from httpx_aiohttp import HttpxAiohttpClient

from tidewire.errors import InvalidRequest, SetupError, TidewireError
from tidewire.protocol.jsonio import parse
from tidewire.tools import MARK, ToolMark
from tidewire_core.service.settings import Settings
from tidewire_worker.tools.base import Tool
from tidewire_worker.tools.http import HttpTool, HttpToolEntry
from tidewire_worker.tools.python import PythonTool


class Toolbox:
    def __init__(self, settings: Settings) -> None:
        self._tools: dict[str, Tool] = {}
        self._client: httpx.AsyncClient | None = None
        loaded = _python_tools(settings.tools) if settings.tools else []
        if settings.http_tools:
            self._client = HttpxAiohttpClient(timeout=None, limits=httpx.Limits(max_connections=None))
            loaded += _http_tools(settings.http_tools, settings, self._client)
        for tool in loaded:
            if self._tools.setdefault(tool.name, tool) is not tool:
                raise SetupError(f"Two tools are named {tool.name}; rename one.")

    def pick(self, names: list[str]) -> dict[str, Tool]:
        if unknown := [name for name in names if name not in self._tools]:
            raise InvalidRequest(
                f"run_tools: the worker has no tool named {', '.join(unknown)}. "
                "Check the name, and TIDEWIRE_TOOLS and TIDEWIRE_HTTP_TOOLS on the worker."
            )
        return {name: self._tools[name] for name in names}

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()


def _python_tools(path: str) -> list[Tool]:
    sys.path.append(str(Path.cwd()))
    try:
        members = vars(importlib.import_module(path)).values()
        marked = {
            member: mark for member in members if isinstance(mark := getattr(member, MARK, None), ToolMark)
        }
        tools: list[Tool] = [PythonTool(function, mark) for function, mark in marked.items()]
    except (ImportError, TypeError, NameError, RuntimeError) as error:
        raise SetupError(f"TIDEWIRE_TOOLS: {error}") from None
    if not tools:
        raise SetupError(f"TIDEWIRE_TOOLS: no function in {path} carries @tidewire.tool")
    return tools


def _http_tools(path: Path, settings: Settings, client: httpx.AsyncClient) -> list[Tool]:
    if not settings.webhook_secret:
        raise SetupError("TIDEWIRE_HTTP_TOOLS needs TIDEWIRE_WEBHOOK_SECRET, to sign the calls")
    try:
        entries = parse(path.read_bytes())
        if not isinstance(entries, list):
            raise ValueError("the file must hold a JSON list")
        checked = [HttpToolEntry.check(entry, f"[{number}].") for number, entry in enumerate(entries)]
        return [HttpTool(entry, settings, client) for entry in checked]
    except (OSError, ValueError, TidewireError) as error:
        raise SetupError(f"TIDEWIRE_HTTP_TOOLS: {error}") from None
    except jsonschema.SchemaError as error:
        raise SetupError(f"TIDEWIRE_HTTP_TOOLS: an input_schema is invalid: {error.message}") from None
