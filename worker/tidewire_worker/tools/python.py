"""Tools that are Python functions. None runs on the streams' event loop, since any of them may block."""

import asyncio
import concurrent.futures
import inspect
import threading
import traceback
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, get_type_hints

import docstring_parser
import pydantic
import pydantic_core
import structlog

from tidewire.protocol.jsonio import dumps
from tidewire.tools import ToolContext, ToolMark
from tidewire_core.generation.options import describe
from tidewire_worker.tools.base import Tool, ToolFailed

log = structlog.get_logger()

# A thread can't be stopped, so one whose tool has timed out counts until the tool returns.
MAX_THREADS = 2000
_threads = threading.BoundedSemaphore(MAX_THREADS)


@cache
def _tool_loop() -> asyncio.AbstractEventLoop:
    """One loop for all async tools, so that they can share clients and pools."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="async-tools", daemon=True).start()
    return loop


class PythonTool(Tool):
    def __init__(self, function: Callable[..., Any], mark: ToolMark) -> None:
        self._function = function
        self._context_names: list[str] = []
        docs = docstring_parser.parse(inspect.getdoc(function) or "")
        described = {param.arg_name: param.description for param in docs.params}
        hints = get_type_hints(function, include_extras=True)
        fields: dict[str, Any] = {}
        for name, param in inspect.signature(function).parameters.items():
            hint = hints.get(name, Any)
            if param.kind not in (param.POSITIONAL_OR_KEYWORD, param.KEYWORD_ONLY):
                raise TypeError(f"{function.__name__}: the parameter {name} must be one that can be named")
            if hint is ToolContext:
                self._context_names.append(name)
                continue
            if described.get(name):
                hint = Annotated[hint, pydantic.Field(description=described[name])]
            fields[name] = (hint, ... if param.default is param.empty else param.default)
        self._input = pydantic.create_model(function.__name__, __config__={"extra": "forbid"}, **fields)
        description = (docs.description or "").strip()
        super().__init__(
            function.__name__, description, self._input.model_json_schema(), mark.label, mark.idempotent
        )

    async def call(self, input: Any, context: ToolContext) -> str:
        outcome: concurrent.futures.Future[str]
        if inspect.iscoroutinefunction(self._function):
            outcome = asyncio.run_coroutine_threadsafe(self._call_async(input, context), _tool_loop())
        elif _threads.acquire(blocking=False):
            outcome = concurrent.futures.Future()
            outcome.set_running_or_notify_cancel()
            threading.Thread(target=self._call_sync, args=(input, context, outcome), daemon=True).start()
        else:
            raise ToolFailed("The tool was not run: too many tools are running.")
        return await asyncio.wrap_future(outcome)

    def _arguments(self, input: Any, context: ToolContext) -> dict[str, Any]:
        try:
            values = dict(self._input.model_validate_json(dumps(input)))
        except pydantic.ValidationError as error:
            raise ToolFailed(f"Invalid input: {describe(error.errors())}") from None
        return values | dict.fromkeys(self._context_names, context)

    async def _call_async(self, input: Any, context: ToolContext) -> str:
        try:
            return _as_text(await self._function(**self._arguments(input, context)))
        except BaseException as error:
            if (task := asyncio.current_task()) and task.cancelling():  # it has timed out, or isn't wanted
                raise
            raise self._failure(error, context) from None

    def _call_sync(self, input: Any, context: ToolContext, outcome: concurrent.futures.Future[str]) -> None:
        try:
            outcome.set_result(_as_text(self._function(**self._arguments(input, context))))
        except BaseException as error:
            outcome.set_exception(self._failure(error, context))
        finally:
            _threads.release()

    def _failure(self, error: BaseException, context: ToolContext) -> ToolFailed:
        if isinstance(error, ToolFailed):
            return error
        # The exception's text may quote the conversation, so the log gets only where it happened.
        frames = [
            f"{frame.filename}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)[1:]
        ]
        kind = type(error).__name__
        log.warning("tool raised", generation=context.generation, tool=self.name, error=kind, frames=frames)
        first_line = str(error).strip().partition("\n")[0][:500]
        return ToolFailed(f"The tool failed with {kind}: {first_line}")


def _as_text(result: object) -> str:
    return result if isinstance(result, str) else pydantic_core.to_json(result).decode()
