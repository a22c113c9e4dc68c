"""Load the operator's tools. Whatever is wrong with one stops start-up, with its name and the cause."""

import contextlib
import importlib
import inspect
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import httpx

from tidewire.errors import SetupError, TidewireError
from tidewire.protocol.jsonio import parse
from tidewire.tools import MARK, ToolMark, marks
from tidewire_core.service.settings import Settings
from tidewire_worker.tools import django
from tidewire_worker.tools.base import Tool, ToolOptions
from tidewire_worker.tools.http import HttpTool, HttpToolEntry
from tidewire_worker.tools.python import PythonTool
from tidewire_worker.tools.threads import Threads


def python_tools(settings: Settings) -> list[Tool]:
    module = _import(settings.tools)
    threads = Threads(settings.tool_threads, settings.tool_timeout_s)
    tools: dict[ToolMark, Tool] = {}
    for variable, function, mark in _marked(module):
        # A lambda, a partial or a callable object has no name but that of its variable.
        own_name = mark.function_name if (mark.function_name or "").isidentifier() else variable
        name = mark.options["name"] or own_name
        try:
            if inspect.isclass(function):
                raise TypeError("it is a class; mark an instance of it instead")
            if mark in tools:
                raise TypeError(f"it is in the module twice, the second time as {variable}, and they differ")
            options = ToolOptions.check(mark.options | {"name": name})
            tools[mark] = PythonTool(function, options, threads, settings.tool_timeout_s)
        except Exception as error:
            raise SetupError(f"TIDEWIRE_TOOLS: the tool {name} can't be used: {error}") from None
    _check_none_is_hidden(module, tools)
    if not tools:
        raise SetupError(f"TIDEWIRE_TOOLS: no function in {settings.tools} carries @tidewire.tool")
    return list(tools.values())


def _import(path: str) -> ModuleType:
    sys.path.append(str(Path.cwd()))
    try:
        django.set_up()
        return importlib.import_module(path)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = "" if place.filename.startswith("<") else f" ({place.filename}, line {place.lineno})"
        raise SetupError(
            f"TIDEWIRE_TOOLS: importing {path} failed with {type(error).__name__}: {error}{where}"
        ) from None


def _marked(module: ModuleType) -> Iterator[tuple[str, Any, ToolMark]]:
    """Each marked member once, with the name of its variable and its mark."""
    seen = set()
    for variable, member in list(vars(module).items()):
        mark = None
        with contextlib.suppress(Exception):  # a lazy proxy, such as Flask's `request`, may raise anything
            mark = getattr(member, MARK, None)
        if isinstance(mark, ToolMark) and id(member) not in seen:
            seen.add(id(member))
            yield variable, member, mark


def _check_none_is_hidden(module: ModuleType, tools: dict[ToolMark, Tool]) -> None:
    found = {mark.function_name for mark in tools}
    for mark in marks:
        name, home = mark.function_name or "", sys.modules.get(mark.module or "")
        imported = name in vars(module) and vars(module)[name] is getattr(home, name, None)
        if (home is module or imported) and mark.function_name not in found:
            raise SetupError(
                f"TIDEWIRE_TOOLS: the tool {mark.function_name} isn't at the top level of {module.__name__}, "
                "or a decorator above @tidewire.tool hides it; use functools.wraps in that decorator"
            )


def http_tools(path: Path, settings: Settings, client: httpx.AsyncClient) -> list[Tool]:
    if not settings.webhook_secret:
        raise SetupError("TIDEWIRE_HTTP_TOOLS needs TIDEWIRE_WEBHOOK_SECRET, to sign the calls")
    try:
        entries = parse(path.read_bytes())
        if not isinstance(entries, list):
            raise ValueError("the file must hold a JSON list")
        checked = [HttpToolEntry.check(entry, f"[{number}].") for number, entry in enumerate(entries)]
    except (OSError, ValueError, TidewireError) as error:
        raise SetupError(f"TIDEWIRE_HTTP_TOOLS: {error}") from None
    return [HttpTool(entry, settings, client) for entry in checked]
