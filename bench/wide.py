"""Other shapes of work beside the Node stack, and ten times the size."""

import asyncio
import statistics

from bench.rig.measure import memory_kb, percentile, report
from bench.rig.stacks import Peer, run_wave, stamped, tidewire, upstream_log
from tests.harness.system import request


def long_answer(tokens):
    return request(words=tokens * 2 // 3, rate=2000, delta_chars=80)


def large_prompt(megabytes):
    return request(words=100, rate=40, extra={"system": "The tide turns. " * int(megabytes * 65536)})


def shapes(length=1):
    """Each one's count of generations, and its body. A `length` below 1 shortens those that take longest."""

    def scaled(size):
        return int(size * length)

    rows = {"rows": [{"id": number, "name": f"row {number}"} for number in range(scaled(300))]}
    return {
        "slow, large deltas (5 a second, 80 characters)": (
            300,
            lambda: request(words=scaled(530), rate=5, delta_chars=80),
        ),
        "200 deltas a second": (60, lambda: request(words=scaled(3000), rate=200)),
        "answers of 1 s": (400, lambda: request(words=80, rate=40)),
        "thinking, then text": (
            200,
            lambda: request(thinking="Let me see. " * scaled(200), words=scaled(200), rate=40),
        ),
        "tool JSON": (60, lambda: request(words=0, tools=[[{"name": "f", "input": rows}]], rate=100)),
        "answers of 10,000 tokens": (40, lambda: long_answer(10_000)),
        "answers of 100,000 tokens": (4, lambda: long_answer(100_000)),
        "prompts of 0.5 MB": (100, lambda: large_prompt(0.5)),
        "prompts of 5 MB": (10, lambda: large_prompt(5)),
    }


async def main(runs):
    async with tidewire() as ours:
        node = Peer("Node", ours.system, ours.http)
        for stack in (ours, node):
            await run_wave(stack, [stamped(150, 40) for _ in range(300)])
        for name, (count, body) in shapes().items():
            costs = {ours: [], node: []}
            for _ in range(min(runs, 3)):
                for stack, found in costs.items():
                    wave = await run_wave(stack, [body() for _ in range(count)])
                    wave.check_words()
                    found.append(wave.total_cpu_s * 1000 / count)
            mine, theirs = map(statistics.median, costs.values())
            report(f"{name}: CPU ms each; Node's; ratio", f"{mine:.1f}; {theirs:.1f}; {theirs / mine:.2f}")

        huge = [
            request(
                words=2_000_000,
                rate=500,
                delta_chars=5000,
                extra={"max_tokens": 10**8, "system": "x" * 20_000_000},
            )
        ]
        small, _ = await asyncio.gather(
            run_wave(ours, [stamped(320, 40) for _ in range(50)], 0.5), run_wave(ours, huge)
        )
        delays = small.check_stamps(await upstream_log(ours))
        report(
            "beside a 20 MB prompt with a 12 MB answer: delay p99; most, ms",
            f"{percentile(delays, 0.99):.0f}; {max(delays):.0f}",
        )

    async with tidewire(worker_flags=["--concurrency", 2000]) as ours:
        sizes = []
        for _ in range(5):
            wave = await run_wave(ours, [stamped(400, 40) for _ in range(2000)], 4)
            delays = wave.check_stamps(await upstream_log(ours))
            sizes.append(f"{memory_kb(ours.parts['worker']) / 1024:.0f}")
        lapsed = ours.system.logs().count("taken over")
        report(
            "2,000 streams of 40 deltas/s: delay p99, ms; leases lapsed",
            f"{percentile(delays, 0.99):.0f}; {lapsed}",
        )
        report("worker MB after each of five such waves", ", ".join(sizes))
