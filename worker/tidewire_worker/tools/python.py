"""Tools that are Python functions. None runs on the streams' event loop, since any of them may block."""

import asyncio
import inspect
import threading
from collections.abc import AsyncIterable, Callable
from functools import cache
from typing import Any

from tidewire.tools import ToolContext
from tidewire_core.generation.results import ResultTooLarge
from tidewire_worker.tools import django
from tidewire_worker.tools.base import Tool, ToolFailed, ToolOptions, failure_of
from tidewire_worker.tools.signature import Signature
from tidewire_worker.tools.threads import Threads
from tidewire_worker.tools.values import read_async, to_value


@cache
def _tool_loop() -> asyncio.AbstractEventLoop:
    """One loop for all async tools, so that they can share clients and pools."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="async-tools", daemon=True).start()
    return loop


def _is_async(result: object) -> bool:
    """A Django queryset can be read either way, and counts as plain."""
    return inspect.isawaitable(result) or inspect.isasyncgen(result)


class PythonTool(Tool):
    def __init__(
        self, function: Callable[..., Any], options: ToolOptions, threads: Threads, timeout_s: float
    ) -> None:
        self._signature = Signature(function, options.name)
        super().__init__(options, self._signature.description, self._signature.schema, timeout_s)
        self._threads = threads
        self._needs_a_thread = not any(
            inspect.iscoroutinefunction(called) or inspect.isasyncgenfunction(called)
            for called in (function, type(function).__call__)
        )

    async def check(self, input: Any) -> None:
        def validate() -> None:  # validators are the operator's code too, and may block
            self._signature.validate(input)

        try:
            await self._execute(validate, None)
        except TimeoutError:
            raise ToolFailed("The tool was not run: checking its input timed out.") from None

    async def _run(self, input: Any, context: ToolContext, key: str) -> Any:
        return await self._execute(lambda: self._signature.call(input, context), context)

    async def _execute(self, work: Callable[[], Any], context: ToolContext | None) -> Any:
        """The time limit starts when the work does, so that waiting for a thread doesn't use it up."""
        generation, tenant = (context.generation, context.tenant) if context else (None, "")
        async with asyncio.timeout(None) as limit:

            def start_clock() -> None:
                limit.reschedule(asyncio.get_running_loop().time() + self._timeout_s)

            if not self._needs_a_thread:
                start_clock()
                return await self._on_tool_loop(work, generation)
            result = await self._threads.run(
                lambda: self._call_plain(work, generation), self.name, tenant, start_clock
            )
            if _is_async(result):  # an async function under a plain decorator
                return await self._on_tool_loop(lambda: result, generation)
            return result

    def _call_plain(self, work: Callable[[], Any], generation: str | None) -> Any:
        try:
            with django.tidy_connections():
                result = work()
                return result if _is_async(result) else to_value(result)
        except ResultTooLarge:
            raise
        except BaseException as error:
            raise failure_of(error, self.name, generation) from None

    async def _on_tool_loop(self, work: Callable[[], Any], generation: str | None) -> Any:
        call = self._call_async(work, generation)
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call, _tool_loop()))

    async def _call_async(self, work: Callable[[], Any], generation: str | None) -> Any:
        try:
            result = work()
            while inspect.isawaitable(result):
                result = await result
            return await read_async(result) if isinstance(result, AsyncIterable) else to_value(result)
        except ResultTooLarge:
            raise
        except BaseException as error:
            if (task := asyncio.current_task()) and task.cancelling():  # it has timed out, or isn't wanted
                raise
            await django.tidy_async_connections()
            raise failure_of(error, self.name, generation) from None
