"""Ordinary chat: 900 answers of 3 s to a 24 KB history, 60 new ones a second, a viewer each.

Tidewire runs on its defaults, with a SQLite database. The CPU of every process counts.
"""

import asyncio
import statistics

from bench.rig.measure import cpu_s, report, spread
from bench.rig.rivals import BareBun, FloorAlone, FloorWithCelery, GoCentrifuge
from bench.rig.stacks import Peer, run_wave, tidewire
from tests.harness.system import request
from tidewire_cli.simulator.answers import words

CHATS, PER_S = 900, 60
ANSWER_WORDS = 245  # about 120 deltas of 12 characters
EARLIER_TURNS, QUESTION_WORDS = 14, 35  # about 24 KB
ARCHIVE_S = 10  # a result may take this long to reach the database, and that work counts too


def chat(number):
    messages = []
    for turn in range(EARLIER_TURNS):
        messages += [
            {"role": "user", "content": words(QUESTION_WORDS, f"question {number} {turn}")},
            {"role": "assistant", "content": words(ANSWER_WORDS, f"answer {number} {turn}")},
        ]
    messages.append({"role": "user", "content": words(QUESTION_WORDS, f"question {number}")})
    return request(words=ANSWER_WORDS, rate=40, extra={"messages": messages})


async def cost(stack, count, linger_s):
    """Each part's CPU milliseconds for one chat."""
    bodies = [chat(number) for number in range(count)]
    before = {name: cpu_s(part) for name, part in stack.parts.items()}
    wave = await run_wave(stack, bodies, count / PER_S)
    await asyncio.sleep(linger_s)
    used = {name: (cpu_s(part) - before[name]) * 1000 / count for name, part in stack.parts.items()}
    wave.check_words()
    return used


async def main(runs):
    async with tidewire(database_url="sqlite:///tidewire.db") as ours:
        peers = [
            Peer("Node", ours.system, ours.http),
            *(kind(ours.system, ours.http) for kind in (GoCentrifuge, BareBun, FloorWithCelery, FloorAlone)),
        ]
        found = {stack: [] for stack in (ours, *peers)}
        for stack in found:
            await cost(stack, CHATS // 3, 0)  # so that each JIT is warm
        for _ in range(runs):
            for stack, costs in found.items():
                costs.append(await cost(stack, CHATS, ARCHIVE_S if stack is ours else 0))

    totals = {stack.name: [sum(parts.values()) for parts in costs] for stack, costs in found.items()}
    for stack, costs in found.items():
        parts = ", ".join(
            f"{part} {statistics.median(run[part] for run in costs):.2f}" for part in stack.parts
        )
        report(f"{stack.name}: CPU ms a chat", f"{spread(totals[stack.name], 2)}; {parts}")
        if stack is not ours:
            ratios = [
                theirs / mine for theirs, mine in zip(totals[stack.name], totals[ours.name], strict=True)
            ]
            report(f"{stack.name}: Tidewire's lead", spread(ratios, 2))
    return {"Whole system, chat: CPU ms each": totals}
