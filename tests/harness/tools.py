"""The tools that test workers load. They leave a line in `calls.log` in the working folder."""

import asyncio
import os
import time
from pathlib import Path
from typing import Any

import tidewire


def _note(context, name):
    with Path("calls.log").open("a") as log:
        log.write(f"{context.generation} {name} {context.tool_use_id}\n")


def calls_made(folder, generation):
    path = folder / "calls.log"
    lines = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
    return [(name, call) for id, name, call in lines if id == generation["id"]]


def call(name, **input):
    """One call in the simulator's `tools` script."""
    return {"name": name, "input": input}


def results_in(generation):
    blocks = (block for turn in generation["history"] for block in turn["content"])
    return [block for block in blocks if block["type"] == "tool_result"]


def _wait_for(gate):
    while gate and not Path(gate).exists():
        time.sleep(0.02)


@tidewire.tool(label="Looking up your orders…", idempotent=True)
def lookup(context: tidewire.ToolContext, order: int, gate: str = "") -> dict:
    """Find an order.

    Args:
        order: The order's number.
    """
    _note(context, "lookup")
    _wait_for(gate)
    return {
        "private": "RESULT-ONLY",
        "order": order,
        "caller": [context.tenant, context.customer, context.metadata],
    }


@tidewire.tool(label="Charging…")
def charge(context: tidewire.ToolContext, gate: str = "", seconds: float = 0) -> str:
    """Take a payment."""
    _note(context, "charge")
    _wait_for(gate)
    time.sleep(seconds)
    return "charged"


@tidewire.tool(label="Refunding…", needs_approval=True)
def refund(context: tidewire.ToolContext, order: int, gate: str = "") -> str:
    """Pay an order back."""
    _note(context, "refund")
    _wait_for(gate)
    return f"refunded order {order}"


@tidewire.tool(tenants=["other"])
def reserved() -> str:
    """Serve only the second tenant."""
    return "for the other tenant"


@tidewire.tool(idempotent=True)
def echo(value: Any = None, times: int = 1) -> Any:
    """Return the value, or a string that many times over."""
    return value * times if isinstance(value, str) else value


@tidewire.tool
async def nap(seconds: float) -> str:
    """Wait."""
    await asyncio.sleep(seconds)
    return "rested"


@tidewire.tool
async def hog(context: tidewire.ToolContext, gate: str) -> str:
    """Block, although it is async."""
    _note(context, "hog")
    _wait_for(gate)
    return "done"


@tidewire.tool
def explode() -> str:
    """Fail."""
    raise KeyError("no such thing")


@tidewire.tool(idempotent=True)
def poison() -> str:
    """Take the worker down."""
    os._exit(1)
