"""This checkout beside another, on shorter forms of `throughput`, `wide` and `fanout`, in about six minutes.

The two take turns, so that a slow spell of the machine falls on both. Both read this checkout's simulator.
"""

import asyncio
import contextlib
import statistics
import sys
import time
from collections import defaultdict

from bench import fanout, throughput, wide
from bench.rig.measure import percentile, report, spread
from bench.rig.stacks import run_wave, stamped, tidewire, upstream_log

NAMES = ("throughput", "wide", "fanout")
OURS, OTHER = "Tidewire", "Other"
DELTAS, WIDE_LENGTH, WIDE_RAMP_S, FANOUT_S = 240, 0.3, 1, 3


class Figures:
    """Every measure is a cost, so a ratio above 1 means that this checkout is worse."""

    def __init__(self):
        self.series = defaultdict(lambda: {OURS: [], OTHER: []})
        self._parts = defaultdict(lambda: {OURS: [], OTHER: []})

    def add(self, title, side, value):
        self.series[title][side].append(value)

    def add_cpu(self, title, side, wave, scale):
        self.add(title, side, wave.total_cpu_s * scale)
        for part, used_s in wave.cpu_s.items():
            self._parts[title, part][side].append(used_s * scale)

    def show(self):
        report("", "this checkout; the other; ratio")
        for title, sides in self.series.items():
            ratios = [ours / other for ours, other in zip(sides[OURS], sides[OTHER], strict=True)]
            report(title, f"{spread(sides[OURS], 2)}; {spread(sides[OTHER], 2)}; {spread(ratios, 2)}")
            parts = [
                f"{part} {statistics.median(each[OURS]):.2f} / {statistics.median(each[OTHER]):.2f}"
                for (of, part), each in self._parts.items()
                if of == title
            ]
            if parts:
                report("", ", ".join(parts))


def paced(deltas):
    return [stamped(deltas, throughput.RATE) for _ in range(throughput.STREAMS)]


async def time_throughput(figures, side, stack):
    pair = [await run_wave(stack, paced(DELTAS)) for _ in throughput.WAVES]
    log = await upstream_log(stack)
    for name, wave in zip(throughput.WAVES, pair, strict=True):
        figures.add_cpu(f"{name}: CPU µs a delta", side, wave, 1e6 / throughput.STREAMS / DELTAS)
        figures.add(f"{name}: p99 delay, ms", side, percentile(wave.check_stamps(log), 0.99))


async def time_wide(figures, side, stack):
    for name, (count, body) in wide.shapes(WIDE_LENGTH).items():
        wave = await run_wave(stack, [body() for _ in range(count)], WIDE_RAMP_S)
        wave.check_words()
        figures.add_cpu(f"{name}: CPU ms each", side, wave, 1000 / count)


async def time_whole_systems(figures, commands, names, runs):
    async with contextlib.AsyncExitStack() as exits:
        stacks, idle_since = {}, {}
        for side, command in commands.items():
            stacks[side] = await exits.enter_async_context(tidewire(command=command))
            await run_wave(stacks[side], paced(40))
            idle_since[side] = time.monotonic()
        for _ in range(runs):
            for side, stack in stacks.items():
                if "throughput" in names:
                    await asyncio.sleep(max(idle_since[side] + throughput.IDLE_S - time.monotonic(), 0))
                    await time_throughput(figures, side, stack)
                if "wide" in names:
                    await time_wide(figures, side, stack)
                idle_since[side] = time.monotonic()


async def time_fanout(figures, commands, runs):
    for name, (streams, sockets, rate) in fanout.SHAPES.items():
        async with contextlib.AsyncExitStack() as exits:
            sides = {}
            for side, command in commands.items():
                watching = fanout.watched(fanout.Ours, streams, sockets, command=command)
                sides[side] = (await exits.enter_async_context(watching))[:2]
                await fanout.publish_rounds(*sides[side], streams, range(rate), rate)
            rounds = rate * FANOUT_S
            for first in range(rate, rate + runs * rounds, rounds):
                for side, watched in sides.items():
                    cost = await fanout.cost_of_rounds(*watched, streams, range(first, first + rounds), rate)
                    figures.add(f"{name}: CPU µs a frame", side, cost)
            for _, viewers in sides.values():
                fanout.check_text(viewers, rate + runs * rounds)


async def against(python, names, runs):
    # The path isn't resolved: a virtual environment's interpreter is a link to one outside it.
    interpreters = {OURS: sys.executable, OTHER: python.absolute()}
    commands = {side: [interpreter, "-m", "tidewire_cli"] for side, interpreter in interpreters.items()}
    figures = Figures()
    if {"throughput", "wide"} & set(names):
        await time_whole_systems(figures, commands, names, runs)
    if "fanout" in names:
        await time_fanout(figures, commands, runs)
    figures.show()
    return dict(figures.series)
