"""What a worker still holds once its troubles are over."""

import asyncio
import json
from collections import Counter

import httpx
import kombu.transport.redis
import psutil

from tests.faults.census import name_of
from tests.harness.processes import eventually
from tests.harness.system import request
from tests.harness.tools import call, results_in
from tidewire_worker.generation.run import Run
from tidewire_worker.http.body import Body
from tidewire_worker.http.connection import Connection

ROUNDS = 8
# Each running stream has one of each of these.
OF_A_STREAM = [name_of(kind) for kind in (Run, Body, Connection, httpx.Response)]
OF_THE_BROKER = name_of(kombu.transport.redis.Transport)


async def test_cancels_failures_and_reconnections_leave_no_responses_or_connections_behind(own):
    system, api = own(proxied=True, broadcasters=0, tools="tests.faults.census", tool_tenants="acme")
    worker = system.workers[0]

    async def census():
        done = await api.run(request(tools=[[call("census")]]), run_tools=["census"])
        counts = Counter(json.loads(results_in(done)[0]["content"]))
        return counts + Counter(descriptors=psutil.Process(worker.popen.pid).num_fds())

    async def hold_a_stream():
        await api.speaking(held := await api.create(request(holds=[2])))
        return held

    async def trouble():
        await api.cancel(await hold_a_stream())
        faults = ({"kind": kind, "after_deltas": 2} for kind in ("error", "cut", "eof"))
        ends = await asyncio.gather(*(api.run(request(faults=[f]), on_interrupt="fail") for f in faults))
        assert {done["status"] for done in ends} == {"failed"}
        losses = worker.log.count("Connection to broker lost")
        system.proxy.cut()
        await eventually(lambda: worker.log.count("Connection to broker lost") > losses)

    await trouble()
    before = await census()
    for _ in range(ROUNDS):
        await trouble()
    after = await census()
    grown = after - before
    assert {
        n: grown[n] for n in (*OF_A_STREAM, OF_THE_BROKER, "descriptors") if grown[n] >= ROUNDS // 2
    } == {}

    # The census must be able to see a leak: here, streams that really are still held.
    held = await asyncio.gather(*(hold_a_stream() for _ in range(ROUNDS)))
    seen = await census() - after
    assert min(seen[name] for name in (*OF_A_STREAM, "descriptors")) >= ROUNDS // 2 and after[OF_THE_BROKER]
    await asyncio.gather(*map(api.cancel, held))


async def test_a_worker_holds_a_prompt_only_until_its_answer_begins(own):
    _, api = own(broadcasters=0, tools="tests.faults.census", tool_tenants="acme")
    size = 3_000_000
    large = {"system": "x" * size}

    async def prompts_held():
        body = request(tools=[[call("count_prompts", least_bytes=size)]])
        return json.loads(results_in(await api.run(body, run_tools=["count_prompts"]))[0]["content"])

    await api.speaking(plain := await api.create(request(holds=[2], extra=large)))
    assert await prompts_held() == 0
    # One that runs tools will need its prompt again, and shows that the count can see it.
    await api.speaking(looping := await api.create(request(holds=[2], extra=large), run_tools=["census"]))
    assert await prompts_held() == 1
    await asyncio.gather(api.cancel(plain), api.cancel(looping))
