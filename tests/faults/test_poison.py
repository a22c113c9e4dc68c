"""A generation that takes its worker down."""

import asyncio

from tests.conftest import WITH_TOOLS
from tests.harness.system import request
from tests.harness.tools import call

TEXT = "The tide comes in, and the tide goes out again. " * 6
STALL = {"kind": "stall", "after_deltas": 4}


async def test_a_generation_that_keeps_killing_workers_fails_and_its_neighbours_do_not(own):
    system, api = own(broadcasters=0, **WITH_TOOLS)
    neighbours = [
        await api.create(request(text=TEXT, faults=[{**STALL, "seconds": 3}] * 3), on_interrupt="restart")
        for _ in range(3)
    ]
    for generation in neighbours:
        await api.speaking(generation)
    poison = await api.create(
        request(tools=[[call("poison")]], delay=0.5), run_tools=["poison"], on_interrupt="restart"
    )

    async def supervise():
        while True:
            await system.workers[-1].exited(120)
            system.add_worker()

    supervisor = asyncio.create_task(supervise())
    try:
        assert "workers died" in (await api.ended(poison))["error"]["message"]
        assert [(await api.ended(generation))["text"] for generation in neighbours] == [TEXT] * 3
    finally:
        supervisor.cancel()
