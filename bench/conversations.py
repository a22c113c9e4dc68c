"""A conversation at 200 and at 2,000 turns: its storage, a new turn, and a page of its transcript."""

import contextlib
import dataclasses
import sqlite3
import statistics
import time

from bench.rig.measure import cpu_s, report, scratch
from bench.rig.stacks import tidewire
from tests.harness import store as drive
from tests.harness.processes import eventually
from tests.harness.system import request
from tidewire.protocol.jsonio import dumps
from tidewire_core.service.settings import Settings
from tidewire_core.store import records
from tidewire_core.store.life import commits, creating
from tidewire_core.store.life.creating import NewGeneration
from tidewire_core.store.store import Store

SAMPLES = 20


def question():
    return request(words=60, delta_chars=400)


class Chat:
    def __init__(self, ours):
        self.ours, self.turns = ours, 0

    async def add(self):
        created = await self.ours.create(question(), conversation="chat", follows="latest")
        done = await self.ours.call("GET", f"/v1/generations/{created['id']}?wait=60")
        assert done["status"] == "completed", done
        self.turns += 1
        return done

    async def grow_to(self, turns):
        """Store copies of one real turn. Really running each would send the whole history every time."""
        id = (await self.add())["id"]
        with contextlib.closing(
            Store(Settings.model_construct(redis_url=self.ours.system.redis.url))
        ) as store:
            real, prompt = await records.fetch(store, id), dumps(question())
            copy = NewGeneration(plan=real.plan, options=real.options, prompt=prompt, follows_latest=True)
            for _ in range(turns - self.turns):
                claim = await drive.claim(store, (await creating.create(store, copy)).record.id)
                commit = drive.commit_of(claim, drive.COMPLETE)
                await commits.send(store, dataclasses.replace(commit, state=real.fields["state"]))
        self.turns = max(turns, self.turns)

    async def time_a_turn(self):
        """Returns its milliseconds, its milliseconds of CPU, and the tokens of its prompt."""
        before, started = self._cpu_s(), time.monotonic()
        for _ in range(SAMPLES):
            done = await self.add()
        each_ms = [spent * 1000 / SAMPLES for spent in (time.monotonic() - started, self._cpu_s() - before)]
        return *each_ms, done["usage"]["input_tokens"]

    async def time_a_page(self, query=""):
        times = []
        for _ in range(SAMPLES):
            started = time.monotonic()
            page = await self.ours.call("GET", f"/v1/conversations/chat?limit=20{query}")
            times.append((time.monotonic() - started) * 1000)
        assert len(page["data"]) == 20
        return statistics.median(times)

    def _cpu_s(self):
        return sum(cpu_s(part) for part in self.ours.parts.values())


def redis_kb(ours):
    """Without the logs, which go minutes after a generation ends."""
    redis = ours.system.redis.client
    with redis.pipeline(transaction=False) as sizes:
        for key in redis.scan_iter(count=5000):
            if not key.startswith(b"tidewire:log:"):
                sizes.memory_usage(key, samples=0)
        return sum(size or 0 for size in sizes.execute()) / 1024


def sqlite_kb(path):
    with contextlib.closing(sqlite3.connect(path)) as sql:
        return (
            sql.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()[
                0
            ]
            / 1024
        )


def rows_in(path):
    with contextlib.closing(sqlite3.connect(path)) as sql:
        return sql.execute("SELECT count(*) FROM generations").fetchone()[0]


async def measure(name, lengths, path=None):
    async with tidewire(**({"database_url": f"sqlite:///{path}"} if path else {})) as ours:
        chat = Chat(ours)
        await chat.grow_to(30)
        early = (await chat.add())["id"]
        for turns in lengths:
            await chat.grow_to(turns - SAMPLES)
            turn_ms, cpu_ms, tokens = await chat.time_a_turn()
            if path:
                await eventually(lambda: rows_in(path) == chat.turns)
            stored_kb = sqlite_kb(path) if path else redis_kb(ours)
            newest_ms, oldest_ms = await chat.time_a_page(), await chat.time_a_page(f"&before={early}")
            label = f"{name}, {turns} turns"
            report(f"{label}: KB stored for each turn", f"{stored_kb / turns:.1f}")
            report(
                f"{label}: a new turn: ms; CPU ms; prompt tokens", f"{turn_ms:.0f}; {cpu_ms:.0f}; {tokens}"
            )
            report(
                f"{label}: a page of 20, ms: the newest; an early one", f"{newest_ms:.1f}; {oldest_ms:.1f}"
            )


async def main(runs, lengths=(200, 2000)):
    await measure("Redis alone", lengths)
    with scratch() as folder:
        await measure("SQLite", lengths, folder / "tidewire.db")
