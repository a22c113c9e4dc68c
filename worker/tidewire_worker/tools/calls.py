"""See one turn's tool calls through: run those that need nobody side by side, and set the others to wait.

A call is stored as started before it runs. So whoever takes the generation over after a crash knows
which calls may have had an effect.
"""

import asyncio
import time
from collections.abc import Callable

from tidewire.protocol.jsonio import Json
from tidewire.tools import DEFAULT_LABEL, ToolContext
from tidewire_core.control.reports import span_attributes
from tidewire_core.generation.calls import Call, Needs, Result
from tidewire_core.generation.history import OUTCOME_UNKNOWN
from tidewire_core.service import traces
from tidewire_worker.frames.outbox import Outbox
from tidewire_worker.frames.window import Window
from tidewire_worker.tools.base import Tool, ToolFailed

_NOT_JSON = "Invalid input: it wasn't valid JSON, so the tool was not run."
_NO_ROOM = "The tool ran, but its result would take this answer past its limit on output."


class Calls:
    """`take_room` is given the size of each result, and says whether it fits."""

    def __init__(
        self, box: Outbox, window: Window, tools: dict[str, Tool], take_room: Callable[[int], bool]
    ) -> None:
        self._box = box
        self._window = window
        self._state = box.state
        self._record = box.hold.claim.record
        self._tools = tools
        self._take_room = take_room

    def is_ours(self, block: Json) -> bool:
        """Any other call is left for the caller, in the generation's result."""
        return block["name"] in self._tools or block["name"] in self._record.options["client_tools"]

    async def advance(self) -> bool:
        """Do all that can be done for the last turn's calls. Returns whether any now waits for a person."""
        to_run: list[tuple[Call, Json]] = []
        to_ask: list[tuple[int, Json, str, Needs]] = []
        for position, (block, call) in enumerate(self._state.last_calls()):
            if not self.is_ours(block):
                continue
            tool = self._tools.get(block["name"])
            if call is None:
                label = tool.label if tool else DEFAULT_LABEL
                problem = await _problem_with(block, tool)
                if not problem and (tool is None or tool.needs_approval):
                    to_ask.append((position, block, label, "approval" if tool else "result"))
                    continue
                call = self._state.add_call(position, block, label, time.time())
                self._state.emit(call.event())
                if problem:
                    self._settle(call, Result(problem, is_error=True))
            if call.result or call.waiting or tool is None:
                continue
            if call.started and not tool.idempotent:
                self._settle(call, Result(OUTCOME_UNKNOWN, is_error=True))
            else:
                to_run.append((call, block))
        if to_run:
            await self._run_all(to_run)
        for position, block, label, needs in to_ask:
            self._state.add_call(position, block, label, time.time(), needs)
        return any(call.waiting for call in self._state.calls)

    async def _run_all(self, to_run: list[tuple[Call, Json]]) -> None:
        for call, _ in to_run:
            call.started, call.started_at = True, time.time()
        await self._box.save(durable=True)
        async with asyncio.TaskGroup() as group:
            for call, block in to_run:
                group.create_task(self._run(call, block))

    async def _run(self, call: Call, block: Json) -> None:
        record, plan = self._record, self._record.plan
        context = ToolContext(
            record.id, block["id"], plan.tenant, plan.customer, record.options.get("metadata")
        )
        identity = f"{call.origin or record.id}:{call.key}"
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.call.id": call.tool_use_id,
        }
        with traces.span(plan.trace, f"execute_tool {call.name}", span_attributes(record) | attributes):
            try:
                result = Result(await self._tools[call.name].run(block.get("input"), context, identity))
            except ToolFailed as failure:
                result = Result(str(failure), is_error=True)
                traces.note({}, error="tool_error")
        self._settle(call, result if self._take_room(result.size) else Result(_NO_ROOM, is_error=True))

    def _settle(self, call: Call, result: Result) -> None:
        call.output, call.ended_at = result, time.time()
        self._state.emit(call.event())
        self._window.save_soon()
        self._window.push(at_once=True)


async def _problem_with(block: Json, tool: Tool | None) -> str | None:
    """Nobody is asked about a call that couldn't run."""
    if block.get("incomplete"):
        return _NOT_JSON
    if tool and tool.needs_approval:
        try:
            await tool.check(block.get("input"))
        except ToolFailed as failure:
            return str(failure)
    return None
