"""Work per CPU second, and delay: 300 streams of 40 deltas a second for 15 seconds, a viewer each.

Each run is two waves. The first finds no upstream connection open, and the second follows at once.
"""

import asyncio
import statistics
import time

from bench.rig.measure import percentile, report, spread
from bench.rig.rivals import BareBun, GoCentrifuge
from bench.rig.stacks import Peer, run_wave, stamped, tidewire, upstream_log

STREAMS, RATE, DELTAS = 300, 40, 600
WAVES = ("new connections", "open connections")
IDLE_S = 32  # longer than any of the systems reuses a connection


def summarise(wave, found):
    per_delta = 1e6 / STREAMS / DELTAS
    costs = {name: [sum(cpu.values()) * per_delta for cpu, _ in runs] for name, runs in found.items()}
    for name, runs in found.items():
        parts = ", ".join(
            f"{part} {statistics.median(cpu[part] for cpu, _ in runs) * per_delta:.1f}" for part in runs[0][0]
        )
        report(f"{wave}, {name}: CPU µs a delta", f"{spread(costs[name])}; {parts}")
        report(f"{wave}, {name}: p99 delay, ms", spread([delay for _, delay in runs], 0))
        if name != "Tidewire":
            ratios = [theirs / mine for theirs, mine in zip(costs[name], costs["Tidewire"], strict=True)]
            report(f"{wave}, {name}: Tidewire's lead", spread(ratios, 2))
    return costs


async def main(runs):
    async with tidewire() as ours:
        stacks = [ours, *(Peer(name, ours.system, ours.http) for name in ("Node", "Python"))]
        stacks += [kind(ours.system, ours.http) for kind in (GoCentrifuge, BareBun)]
        found, idle_since = {wave: {stack.name: [] for stack in stacks} for wave in WAVES}, {}
        for stack in stacks:
            await run_wave(stack, [stamped(150, RATE) for _ in range(STREAMS)])  # so that Node's JIT is warm
            idle_since[stack] = time.monotonic()
        for _ in range(runs):
            for stack in stacks:
                await asyncio.sleep(max(idle_since[stack] + IDLE_S - time.monotonic(), 0))
                pair = [await run_wave(stack, [stamped(DELTAS, RATE) for _ in range(STREAMS)]) for _ in WAVES]
                idle_since[stack], log = time.monotonic(), await upstream_log(ours)
                for wave, result in zip(WAVES, pair, strict=True):
                    found[wave][stack.name].append((result.cpu_s, percentile(result.check_stamps(log), 0.99)))
    return {f"Whole system, {wave}: CPU µs a delta": summarise(wave, found[wave]) for wave in WAVES}
