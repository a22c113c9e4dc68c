"""`tidewire pause` and `resume`."""

import asyncio

from tests.harness.processes import TIDEWIRE, run
from tests.harness.system import request


async def test_a_pause_holds_new_work_and_its_deadlines_while_running_work_goes_on(own):
    system, api = own(broadcasters=0, batch_gather_s=0.1, simulator_flags=["--batch-seconds", "0.1"])

    async def tidewire(*words):
        ended = await run(*TIDEWIRE, *words, env=system.env())
        assert ended.returncode == 0, ended.stderr
        return ended.stdout

    async def statuses(*generations):
        return [(await api.fetch(generation))["status"] for generation in generations]

    running = await api.create(request(holds=[1]))
    await api.speaking(running)
    assert "interactive, background, batch" in await tidewire("pause")
    held = [
        await api.create(priority=priority, deadline=1) for priority in ("interactive", "background", "batch")
    ]
    await api.release(running)
    assert (await api.ended(running))["status"] == "completed"
    # A wait that outlasts their deadlines, and the sweep that would enforce them.
    status, _ = await asyncio.gather(tidewire("status"), api.fetch(held[0], wait=2.5))
    assert "paused" in status.lower() and await statuses(*held) == ["queued"] * 3
    assert len(await api.upstream()) == 1

    assert "Paused: background, batch." in await tidewire("resume", "--priority", "interactive")
    assert (await api.ended(held[0]))["status"] == "completed" and await statuses(*held[1:]) == ["queued"] * 2
    assert "Nothing is paused" in await tidewire("resume")
    assert [(await api.ended(generation))["status"] for generation in held[1:]] == ["completed"] * 2
