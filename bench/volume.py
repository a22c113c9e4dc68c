"""A backlog of 50,000, a rate-limited upstream, and 20,000 generations through batches."""

import asyncio
import statistics
import time

from bench.rig.measure import memory_kb, percentile, report
from bench.rig.sockets import close_all, in_batches, open_viewer
from bench.rig.stacks import tidewire, upstream_log
from tests.harness.system import request


async def fill(ours, count, make=request, **options):
    await in_batches((ours.create(make(), group="bulk", **options) for _ in range(count)), 50)


async def counts(ours):
    return (await ours.call("GET", "/v1/groups/bulk"))["counts"]


async def timed_ms(work, times):
    found = []
    for _ in range(times):
        started = time.monotonic()
        await work()
        found.append((time.monotonic() - started) * 1000)
        await asyncio.sleep(0.03)
    return found


async def backlog():
    """Background work runs all the while, in every slot that it may use."""

    async def first_text():
        close_all([await open_viewer((await ours.create(request()))["ws_url"], ready=b"text_delta")])

    def slow():
        return request(words=500, rate=5, delta_chars=40)

    async with tidewire() as ours:
        calls = {
            "create": lambda: ours.create(slow(), priority="background", group="bulk"),
            "list": lambda: ours.call("GET", "/v1/generations?status=queued"),
            "counts": lambda: counts(ours),
        }
        for queued in (0, 500, 50_000):
            while queued and ((now := await counts(ours))["queued"] < queued or now["in_progress"] < 780):
                await fill(ours, max(queued - now["queued"], 0), slow, priority="background")
                await asyncio.sleep(0.2)
            costs = [statistics.median(await timed_ms(call, 40)) for call in calls.values()] if queued else []
            waits = await timed_ms(first_text, 400)
            report(
                f"{queued} queued: interactive first text, ms: p50; p99",
                f"{statistics.median(waits):.0f}; {percentile(waits, 0.99):.0f}",
            )
            if costs:
                report(f"{queued} queued, ms: {'; '.join(calls)}", "; ".join(f"{ms:.1f}" for ms in costs))


async def rate_limited(limit, count):
    async with tidewire(workers=3, simulator_flags=["--rate-limit", limit]) as ours:
        await fill(ours, count, priority="background")
        while (now := await counts(ours))["queued"] + now["in_progress"]:
            await asyncio.sleep(0.5)
        log = await upstream_log(ours)
    allowance = limit * (
        log[-1]["started"] - log[0]["started"] + 1
    )  # the simulator's bucket starts with a second's worth
    refused = sum(entry["status"] == 429 for entry in log) / len(log)
    report(
        f"a limit of {limit} a second: completed; allowance used; refused",
        f"{now['completed']} of {count}; {count / allowance:.1%}; {refused:.1%}",
    )


async def batches(count=20_000):
    async with tidewire() as ours:
        started, sizes = time.monotonic(), {}
        filling = asyncio.create_task(fill(ours, count, lambda: request(words=300), priority="batch"))
        while (done := (await counts(ours))["completed"]) < count:
            assert time.monotonic() - started < 600
            sizes[done * 4 // count] = max(
                sizes.get(done * 4 // count, 0), memory_kb(ours.parts["worker"]) / 1024
            )
            await asyncio.sleep(0.2)
        await filling
        assert len(await upstream_log(ours)) == count
        peaks = ", ".join(f"{size:.0f}" for size in sizes.values())
        report(
            f"{count} through batches: s; worker's peak MB in each quarter",
            f"{time.monotonic() - started:.0f}; {peaks}",
        )


async def main(runs):
    await backlog()
    await rate_limited(50, 2500)
    await rate_limited(5, 300)
    await rate_limited(1, 60)
    await batches()
