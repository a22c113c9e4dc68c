"""Run one turn's tool calls side by side.

A call is stored as started before it runs. So whoever takes the generation over after a crash knows
which calls may have had an effect.
"""

import asyncio

from tidewire.protocol.jsonio import Json
from tidewire.tools import ToolContext
from tidewire_core.generation.history import OUTCOME_UNKNOWN, tool_result
from tidewire_core.generation.state import tool_event
from tidewire_worker.frames.outbox import Outbox
from tidewire_worker.tools.base import MAX_RESULT_BYTES, Tool, ToolFailed


async def run_calls(box: Outbox, tools: dict[str, Tool], blocks: list[Json], timeout_s: float) -> None:
    state = box.state
    turn = len(state.fold.drafts) - 1
    known = {call["tool_use_id"]: call for call in state.calls if call["turn"] == turn}
    to_run = []
    for block in blocks:
        tool, call = tools[block["name"]], known.get(block["id"])
        if call is None:
            call = {"turn": turn, "tool_use_id": block["id"], "name": tool.name, "label": tool.label}
            state.calls.append(call)
            state.emit(tool_event(call))
        elif "result" in call:
            continue
        elif not tool.idempotent:
            _settle(box, call, OUTCOME_UNKNOWN, is_error=True)
            continue
        to_run.append((tool, call, block))
    if to_run:
        await box.save(durable=True)
        async with asyncio.TaskGroup() as group:
            for tool, call, block in to_run:
                group.create_task(_run(box, tool, call, block, timeout_s))


async def _run(box: Outbox, tool: Tool, call: Json, block: Json, timeout_s: float) -> None:
    record = box.claim.record
    plan = record.plan
    context = ToolContext(record.id, block["id"], plan.tenant, plan.customer, record.options.get("metadata"))
    try:
        if block.get("incomplete"):
            raise ToolFailed("Invalid input: it wasn't valid JSON, so the tool was not run.")
        async with asyncio.timeout(timeout_s):
            result = await tool.call(block.get("input"), context)
        if len(result.encode(errors="replace")) > MAX_RESULT_BYTES:
            raise ToolFailed(f"The tool ran, but its result is over the limit of {MAX_RESULT_BYTES} bytes.")
    except ToolFailed as failure:
        _settle(box, call, str(failure), is_error=True)
    except TimeoutError:
        _settle(
            box,
            call,
            f"The tool timed out after {timeout_s:g} seconds; its outcome is unknown.",
            is_error=True,
        )
    else:
        _settle(box, call, result, is_error=False)


def _settle(box: Outbox, call: Json, text: str, *, is_error: bool) -> None:
    call["result"] = tool_result(call["tool_use_id"], text, is_error=is_error)
    box.state.emit(tool_event(call))
    box.save_soon()
    box.push(at_once=True)
