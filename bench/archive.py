"""The database, on PostgreSQL and SQLite: Redis's memory, the archiver's pace and cost, and reading.

The generations are made and ended straight in the store, since two cores couldn't stream 2,000 a second.
Each has a result of 3 KB, a prompt, an idempotency key, a customer and a group. A real API process
archives them, and does nothing else. For a smoke run: python -m bench.archive 0.01
"""

import asyncio
import dataclasses
import random
import sys
import time

import uvloop

from bench.rig.archive_reading import fill, measure_reads
from bench.rig.measure import cpu_s, report, scratch
from tests.harness.postgres import Postgres
from tests.harness.processes import eventually
from tests.harness.store import new_generation
from tests.harness.system import System
from tidewire.protocol.jsonio import dumps
from tidewire_cli.simulator.answers import words
from tidewire_core.control.generations import Generations
from tidewire_core.service.settings import Settings
from tidewire_core.store.fleet.overview import overview
from tidewire_core.store.life import ending
from tidewire_core.store.life.creating import Idempotency, Seed
from tidewire_core.store.store import Store

GENERATIONS, BACKLOG, RATE = 200_000, 20_000, 2100
SIZES = (100_000, 1_000_000)
AT_ONCE = 100


class Flow:
    def __init__(self, system):
        self.redis, self.api = system.redis.client, system.apis[0]
        given = {name: system.settings[name] for name in ("redis_url", "database_url")}
        self.store = Store(Settings.model_construct(**given))
        self.generations = Generations(self.store)
        self.seed = Seed(dumps({"text": words(1000, "seed")[:3000]}), {}, [])
        self.made = 0
        self.oldest_s = 0

    async def one(self):
        self.made += 1
        names = {"customer": f"customer-{random.randrange(10_000)}", "group": "night"}
        once = Idempotency.of(str(self.made), b"")
        new = new_generation(priority="batch", once=once, log_ms=1000, retention_ms=86_400_000, **names)
        record = await self.generations.create(dataclasses.replace(new, seed=self.seed))
        await ending.cancel(self.store, record.id)

    async def make(self, count, rate):
        started = time.monotonic()
        for done in range(0, count, AT_ONCE):
            await asyncio.sleep(started + done / rate - time.monotonic())
            await asyncio.gather(*(self.one() for _ in range(AT_ONCE)))
            self.oldest_s = max(self.oldest_s, (await overview(self.store)).archive_backlog_age_s)

    async def is_archived(self):
        return not (await overview(self.store)).archive_backlog

    def held(self):
        return self.redis.zcard("tidewire:expiry")

    def memory(self):
        return f"{self.redis.info('memory')['used_memory'] / 2**20:.1f} MB, {self.held()} results"


async def flow_through(engine, flow, scale):
    total, backlog = int(GENERATIONS * scale), int(BACKLOG * scale)
    await eventually(lambda: flow.redis.hexists("tidewire:archive", "keys_ready"))
    report(f"{engine}: Redis at the start", flow.memory())
    flow.api.freeze()
    await flow.make(backlog, rate=10**6)
    flow.api.thaw()
    started = time.monotonic()
    await eventually(flow.is_archived, 120)
    report(
        f"{engine}: a backlog of {backlog}, archived a second",
        f"{backlog / (time.monotonic() - started):.0f}",
    )

    flow.oldest_s, started = 0, time.monotonic()
    for _ in range(3):
        await flow.make((total - backlog) // 3, RATE)
        report(f"{engine}: Redis after {flow.made}", flow.memory())
    rate = (flow.made - backlog) / (time.monotonic() - started)
    await eventually(flow.is_archived, 120)
    report(
        f"{engine}: made a second; the longest wait for the database, s", f"{rate:.0f}; {flow.oldest_s:.1f}"
    )


async def measure(engine, new_database, scale):
    with scratch() as folder, System(folder, database_url=new_database()) as system:
        flow = Flow(system.start(workers=0, broadcasters=0))
        cpu_before = cpu_s(flow.api)
        await flow_through(engine, flow, scale)
        # The last results stay in Redis for a minute. Meanwhile, fill the databases that are to be read.
        urls = {int(size * scale): new_database() for size in SIZES}
        for size, url in urls.items():
            await fill(url, size)
        await eventually(lambda: not flow.held(), 120)
        report(f"{engine}: Redis a minute after the last", flow.memory())
        cost_ms = (cpu_s(flow.api) - cpu_before) / flow.made * 1000
        report(f"{engine}: the archiving process's CPU, ms a generation", f"{cost_ms:.3f}")
        count = "SELECT count(*) FROM generations"
        assert (
            await flow.generations.database.read(lambda sql: sql.exec_driver_sql(count).scalar(), 60)
            == flow.made
        )
        assert system.crashes() == []
    await measure_reads(engine, urls)


async def main(runs, scale=1.0):
    with scratch() as folder:
        # These are the compose file's settings.
        with Postgres(folder, shared_buffers="256MB", max_wal_size="2GB").wait_ready() as postgres:
            await measure("PostgreSQL", postgres.new_database, scale)
        files = (f"sqlite:///{folder}/{name}.db" for name in ("flow", "small", "large"))
        await measure("SQLite", files.__next__, scale)


if __name__ == "__main__":
    uvloop.run(main(1, float(sys.argv[1])))
