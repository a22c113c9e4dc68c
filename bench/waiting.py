"""What 10,000 generations that wait for an approval cost while nothing happens."""

import asyncio

import psutil

from bench.rig.measure import cpu_s, memory_kb, report
from bench.rig.sockets import in_batches
from bench.rig.stacks import tidewire
from tests.harness.processes import eventually
from tests.harness.system import request
from tests.harness.tools import call


def asking():
    return request(words=5, tools=[[call("refund", order="1")]])


async def until_all(ours, group, status, count):
    async def reached():
        return (await ours.call("GET", f"/v1/groups/{group}"))["counts"][status] == count

    await eventually(reached, 90)


async def make_wait(ours, group, count):
    creates = (ours.create(asking(), run_tools=["refund"], group=group) for _ in range(count))
    made = await in_batches(creates, 100)
    await until_all(ours, group, "requires_action", count)
    return made


async def approve(ours, generation):
    path = f"/v1/generations/{generation['id']}"
    (pending,) = (await ours.call("GET", path))["pending_calls"]
    await ours.call("POST", f"{path}/calls/{pending['tool_use_id']}", {"approve": True})


async def idle_costs(ours, waiting, seconds):
    worker, redis = ours.parts["worker"], ours.parts["redis"]

    def counters():
        return redis.client.info("stats")["total_commands_processed"], cpu_s(redis), cpu_s(worker)

    await asyncio.sleep(seconds)  # for the worker to give back what the burst took
    before = counters()
    await asyncio.sleep(seconds)
    commands, redis_s, worker_s = (
        (now - then) / seconds for now, then in zip(counters(), before, strict=True)
    )
    threads = psutil.Process(worker.popen.pid).num_threads()
    report(
        f"{waiting} waiting: worker's MB; threads; CPU %",
        f"{memory_kb(worker) / 1024:.0f}; {threads}; {worker_s * 100:.1f}",
    )
    report(
        f"{waiting} waiting: Redis's commands a second; CPU %; MB",
        f"{commands:.0f}; {redis_s * 100:.1f}; {redis.client.info('memory')['used_memory'] / 2**20:.0f}",
    )


async def main(runs, count=10_000, warm_up=1000, idle_s=10):
    async with tidewire(tools="tests.harness.tools", tool_tenants="acme") as ours:
        # A worker grows with its first burst, whatever that is, so the baseline comes after one.
        await make_wait(ours, "warm-up", warm_up)
        await ours.call("POST", "/v1/groups/warm-up/cancel")
        await idle_costs(ours, 0, idle_s)
        waiting = await make_wait(ours, "waiting", count)
        await idle_costs(ours, count, idle_s)
        sample = waiting[:: max(count // 100, 1)]
        await in_batches(approve(ours, generation) for generation in sample)
        await until_all(ours, "waiting", "completed", len(sample))
        report("approved afterwards, and completed", len(sample))
