"""Two loads on clusters of 1, 3 and 6 primaries, and on one plain Redis: the CPU of the busiest node.

The light load goes through the whole system. Two cores can't stream the heavy one, so a stand-in makes
the calls that an API, a worker and a broadcaster would make for it.
"""

import asyncio
import contextlib
import statistics

from bench.faults.stored import Stored
from bench.rig.measure import cpu_s, report, spread
from bench.rig.stacks import run_wave, stamped, tidewire, upstream_log
from bench.rig.stand_in import StandIn

STREAMS, RATE, DELTAS, RAMP_S = 600, 20, 120, 3
HEAVY_STREAMS, HEAVY_FRAMES, HEAVY_RAMP_S = 3000, 150, 10


async def light(ours, share=1):
    bodies = [stamped(int(DELTAS * share), RATE) for _ in range(STREAMS)]
    wave = await run_wave(ours, bodies, RAMP_S)
    wave.check_stamps(await upstream_log(ours))


async def heavy(ours, share=1):
    async with StandIn(ours.system.settings["redis_url"]) as stand_in:

        async def one(number):
            await asyncio.sleep(HEAVY_RAMP_S * share * number / HEAVY_STREAMS)
            await stand_in.generate(int(HEAVY_FRAMES * share))

        await asyncio.gather(*map(one, range(HEAVY_STREAMS)))


async def busiest_and_total_s(load, ours):
    nodes = Stored(ours.system).primaries()
    before = [cpu_s(node) for node in nodes]
    await load(ours)
    used = [cpu_s(node) - then for node, then in zip(nodes, before, strict=True)]
    return max(used), sum(used)


async def compare(load, streams, workers, runs):
    """The clusters take turns, so that a slow spell of the machine falls on all of them."""
    found = {primaries: [] for primaries in (0, 1, 3, 6)}
    async with contextlib.AsyncExitStack() as exits:
        stacks = {n: await exits.enter_async_context(tidewire(primaries=n, workers=workers)) for n in found}
        for ours in stacks.values():
            await load(ours, share=0.1)
        for _ in range(runs):
            for primaries, ours in stacks.items():
                found[primaries].append(await busiest_and_total_s(load, ours))
    report(
        f"{streams} streams: CPU ms a generation",
        "the busiest node; all; its share of one primary's, times N",
    )
    for primaries, results in found.items():
        busiest, total = (statistics.median(column) * 1000 / streams for column in zip(*results, strict=True))
        shares = [ours[0] / one[0] * (primaries or 1) for ours, one in zip(results, found[1], strict=True)]
        name = f"a cluster of N = {primaries}" if primaries else "one plain Redis"
        report(name, f"{busiest:.2f}; {total:.2f}; {spread(shares, 2)}")


async def main(runs):
    await compare(light, STREAMS, workers=1, runs=min(runs, 3))
    await compare(heavy, HEAVY_STREAMS, workers=0, runs=min(runs, 3))
