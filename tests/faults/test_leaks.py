"""What a worker still holds once its troubles are over."""

import asyncio
import json
from collections import Counter

from kombu.transport.redis import Transport

from tests.conftest import WITH_TOOLS
from tests.harness.processes import eventually
from tests.harness.system import request
from tests.system.test_tools import call, results_in
from tidewire_worker.generation.run import Run
from tidewire_worker.http.body import Body
from tidewire_worker.http.connection import Connection

ROUNDS = 8
WATCHED = [kind.__name__ for kind in (Run, Body, Connection, Transport)]


async def test_cancels_failures_and_reconnections_leave_no_responses_or_connections_behind(own):
    system, api = own(proxied=True, **WITH_TOOLS)

    async def census():
        done = await api.run(request(tools=[[call("census")]]), run_tools=["census"])
        return Counter(json.loads(results_in(done)[0]["content"]))

    async def trouble():
        await api.speaking(held := await api.create(request(holds=[2])))
        await api.cancel(held)
        faults = ({"kind": kind, "after_deltas": 2} for kind in ("error", "cut", "eof"))
        await asyncio.gather(*(api.run(request(faults=[fault]), on_interrupt="fail") for fault in faults))
        losses = system.workers[0].log.count("Connection to broker lost")
        system.proxy.cut()
        await eventually(lambda: system.workers[0].log.count("Connection to broker lost") > losses)

    await trouble()
    before = await census()
    for _ in range(ROUNDS):
        await trouble()
    grown = await census() - before
    assert {name: grown[name] for name in WATCHED if grown[name] >= ROUNDS // 2} == {}
