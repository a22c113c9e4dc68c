"""One load on clusters of 1, 3 and 6 primaries, and on one plain Redis: the CPU of the busiest node."""

import statistics

from bench.faults.stored import Stored
from bench.rig.measure import cpu_s, report
from bench.rig.stacks import run_wave, stamped, tidewire, upstream_log

STREAMS, RATE, DELTAS, RAMP_S = 600, 20, 120, 3


async def busiest_and_total_s(primaries, waves):
    async with tidewire(primaries=primaries) as ours:
        nodes, found = Stored(ours.system).primaries(), []
        await run_wave(ours, [stamped(10, RATE) for _ in range(STREAMS)], 1)
        for _ in range(waves):
            before = [cpu_s(node) for node in nodes]
            wave = await run_wave(ours, [stamped(DELTAS, RATE) for _ in range(STREAMS)], RAMP_S)
            used = [cpu_s(node) - then for node, then in zip(nodes, before, strict=True)]
            wave.check_stamps(await upstream_log(ours))
            found.append((max(used), sum(used)))
    return [statistics.median(column) for column in zip(*found, strict=True)]


async def main(runs):
    found = {primaries: await busiest_and_total_s(primaries, min(runs, 2)) for primaries in (0, 1, 3, 6)}
    report(
        "CPU ms a generation, and the busiest node's share",
        "busiest; all; of plain Redis's; of one primary's",
    )
    for primaries, (busiest, total) in found.items():
        shares = "; ".join(f"{busiest / found[single][0] * (primaries or 1):.2f}/N" for single in (0, 1))
        name = f"a cluster of N = {primaries}" if primaries else "one plain Redis"
        report(name, f"{busiest * 1000 / STREAMS:.2f}; {total * 1000 / STREAMS:.2f}; {shares}")
