"""Work per CPU second, and delay: 300 streams of 40 deltas a second for 15 seconds, a viewer each."""

import statistics

from bench.measure import percentile, report, spread
from bench.stacks import Peer, run_wave, stamped, tidewire, upstream_log

STREAMS, RATE, DELTAS = 300, 40, 600


async def main(runs, peers=("Node", "Python")):
    async with tidewire() as ours:
        stacks = [ours, *(Peer(name, ours.system, ours.http) for name in peers)]
        waves = {stack.name: [] for stack in stacks}
        for stack in stacks:
            await run_wave(stack, [stamped(150, RATE) for _ in range(STREAMS)])  # so that Node's JIT is warm
        for _ in range(runs):
            for stack in stacks:
                wave = await run_wave(stack, [stamped(DELTAS, RATE) for _ in range(STREAMS)])
                waves[stack.name].append(
                    (wave.cpu_s, percentile(wave.check_stamps(await upstream_log(ours)), 0.99))
                )

    per_delta = 1e6 / STREAMS / DELTAS
    costs = {name: [sum(cpu.values()) * per_delta for cpu, _ in found] for name, found in waves.items()}
    for name, found in waves.items():
        parts = ", ".join(
            f"{part} {statistics.median(cpu[part] for cpu, _ in found) * per_delta:.1f}"
            for part in found[0][0]
        )
        report(f"{name}: CPU µs a delta", f"{spread(costs[name])}; {parts}")
        report(f"{name}: p99 delay, ms", spread([delay for _, delay in found], 0))
    for name in peers:
        ratios = [theirs / mine for theirs, mine in zip(costs[name], costs["Tidewire"], strict=True)]
        report(f"Tidewire's work per CPU second, against {name}", spread(ratios, 2))
    return {"Whole system: CPU µs a delta": costs}
