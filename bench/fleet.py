"""Whether Redis's idle load for each worker, or the time of a call, grows with the fleet or the backlog.

The workers are stand-ins in this one process. Each has its own connections, and runs a real worker's
heartbeat, sweep and search for webhooks.
"""

import asyncio
import contextlib
from collections import defaultdict
from statistics import median

from bench.rig.measure import cpu_s, report, scratch
from bench.rig.sockets import in_batches
from bench.rig.stacks import tidewire
from tests.harness import store as calls
from tests.harness.processes import Redis
from tests.harness.system import request
from tidewire_core.control.sweeper import Sweeper
from tidewire_core.service.process import Tasks
from tidewire_core.service.settings import Settings
from tidewire_core.store.fleet import overview, workers
from tidewire_core.store.life import ending
from tidewire_core.store.store import Store
from tidewire_worker.webhooks.delivery import Webhooks

FLEETS, BACKLOGS, WATCH_S, SAMPLES = (20, 200), (200, 20_000), 5, 100
# They take no background work, so that a backlog of it stays where it is.
CAPACITY = workers.Capacity(slots=1000, max_interactive=1000, max_background=0, max_bytes=10**9)


def beat(store, number):
    return workers.heartbeat(store.shards[0], f"stand-in-{number}", CAPACITY, {}, workers.Load(0, 0, 0))


@contextlib.asynccontextmanager
async def idle_fleet(url, size):
    tasks, stores = Tasks(), [Store(Settings.model_construct(redis_url=url)) for _ in range(size)]
    for number, store in enumerate(stores):
        await beat(store, number)
        tasks.repeat(lambda store=store, number=number: beat(store, number), 1)
        tasks.repeat(Webhooks(store).send_due, 0.25)
        Sweeper(store, tasks).start()
    yield
    await tasks.close()
    for store in stores:
        store.close()


def function_calls(redis):
    """How many there have been, and the microseconds that they took."""
    stats = redis.client.info("commandstats").get("cmdstat_fcall", {})
    return stats.get("calls", 0), stats.get("usec", 0)


async def watch_idle(redis, size, name):
    def counters():
        return (
            function_calls(redis)[0],
            redis.client.info("stats")["total_commands_processed"],
            cpu_s(redis) * 1e6,
        )

    await asyncio.sleep(1)
    before = counters()
    await asyncio.sleep(WATCH_S)
    each = [(now - then) / WATCH_S / size for now, then in zip(counters(), before, strict=True)]
    report(
        f"{size} workers, {name}: calls; commands; CPU µs, each a second", "; ".join(f"{n:.1f}" for n in each)
    )


async def idle_load(size):
    """One real worker is among them, so that a job can meet a 429."""
    async with tidewire() as ours, idle_fleet(ours.system.redis.url, size - 1):
        await watch_idle(ours.system.redis, size, "idle")
        await ours.create(
            request(faults=[{"status": 429, "headers": {"retry-after": "60"}}]), priority="background"
        )
        await watch_idle(ours.system.redis, size, "a cool-down")


async def call_times(redis, fleet, backlog):
    """Redis's own microseconds for each call, with as many results stored as are waiting."""
    redis.client.flushall()
    store, times = Store(Settings.model_construct(redis_url=redis.url)), defaultdict(list)
    lasting = {"deadline_ms": 600_000, "retention_ms": 600_000}

    async def timed(name, call):
        before = function_calls(redis)[1]
        result = await call
        times[name].append(function_calls(redis)[1] - before)
        return result

    async def add_one_of_each(number):
        await calls.create(store, priority="background", customer=f"c{number % 1000}", **lasting)
        await ending.cancel(store, (await calls.create(store, priority="background", **lasting)).id)

    await in_batches(map(add_one_of_each, range(backlog)))
    for sample in range(SAMPLES):
        if sample % 20 == 0:
            await asyncio.gather(*(beat(store, number) for number in range(fleet)))
        await timed("heartbeat", beat(store, 0))
        record = await timed("create", calls.create(store))
        await timed(
            "end", calls.complete(store, await timed("beat and claim", calls.claim(store, record.id)))
        )
        await timed("sweep", calls.sweep(store))
        await timed("overview", overview.overview(store))
    store.close()
    return {name: median(found) for name, found in times.items()}


async def main(runs):
    for size in FLEETS:
        await idle_load(size)
    with scratch() as folder:
        redis = Redis(folder, "--appendfsync", "no").wait_ready()
        try:
            for fleet, backlog in (
                (FLEETS[0], BACKLOGS[0]),
                (FLEETS[1], BACKLOGS[0]),
                (FLEETS[0], BACKLOGS[1]),
            ):
                times = await call_times(redis, fleet, backlog)
                shown = ", ".join(f"{name} {micros:.0f}" for name, micros in times.items())
                report(f"{fleet} workers, {backlog} waiting and stored: µs a call", shown)
        finally:
            redis.kill()
