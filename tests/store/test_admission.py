import asyncio

from tests.harness.processes import eventually
from tests.harness.store import NO_USAGE, beat, claim, commit_of, complete, create, running, status_of, sweep
from tidewire_core.generation.plan import Route
from tidewire_core.store import records
from tidewire_core.store.fleet import pausing, workers
from tidewire_core.store.life import commits
from tidewire_core.store.life.commits import Overload, Release
from tidewire_core.store.store import Store


def commands_run(server):
    return sum(stats["calls"] for stats in server.client.info("commandstats").values())


async def test_tenants_take_turns_however_many_models_one_of_them_names(store):
    for number in range(60):
        await create(store, models=("claude-sonnet-5-6", f"fallback-{number}"))
    other = await create(store, tenant="other")
    await beat(store, slots=2)
    assert len(store.offered) == 2 and other.id in store.offered


async def test_work_that_was_queued_in_format_1_is_admitted_from_its_old_lane(store, redis_server):
    record, keys, redis = await create(store), store.shards[0].keys, redis_server.client
    redis.delete(*redis.keys(keys("lane", path="*")))
    redis.hdel(keys("record", id=record.id), "credentials")
    path = ["interactive", "claude-sonnet-5-6", "acme", "", record.id]
    for depth in range(1, 5):
        redis.zadd(keys("lane", path="\n".join(path[:depth])), {path[depth]: record.order})
    assert await claim(store, record.id)
    assert redis.keys(keys("lane", path="*")) == []


async def test_a_create_costs_the_same_with_2_workers_and_with_200(store, redis_server):
    capacity = workers.Capacity(slots=10, max_interactive=10, max_background=8, max_bytes=10**9)
    costs = []
    for fleet in (2, 200):
        for number in range(fleet):
            await workers.heartbeat(store.shards[0], f"w{number}", capacity, {}, workers.Load(0, 0, 0))
        before = commands_run(redis_server)
        await create(store)
        costs.append(commands_run(redis_server) - before)
    assert len(store.offered) == 2 and costs[1] <= costs[0]


async def test_a_worker_that_has_left_or_fallen_silent_offers_no_slots(store, redis_server):
    await beat(store)
    await workers.goodbye(store, "worker-1")
    await create(store)
    assert store.offered == []
    await beat(store)
    redis_server.client.zadd(store.shards[0].keys("counted"), {"worker-1": 1})
    await create(store)
    assert len(store.offered) == 1


async def test_one_process_is_asked_to_sweep_when_a_cool_down_is_about_to_end(store):
    held = await running(store, priority="background")
    overloads = [Overload(Route("", "claude-sonnet-5-6"), True, 600)] * 3
    release = Release(usage=NO_USAGE, delay_ms=0, wait_ms=60_000, crashes=0)
    processes, asked = [store, *(Store(store.settings) for _ in range(5))], []
    for process in processes:
        process.shards[0].on_due = asked.append
    await asyncio.gather(*map(sweep, processes))
    await commits.send(store, commit_of(held, release, overloads=overloads))
    await asyncio.gather(*map(sweep, processes))
    for process in processes[1:]:
        process.close()
    assert len(asked) == 1 and asked[0] > 0.1


async def test_a_paused_queue_starts_nothing_and_its_deadlines_stand_still(store):
    first = await running(store)
    for _ in range(2):
        await pausing.set_paused(store, ["interactive"], paused=True)
    assert list(await pausing.paused_since(store)) == ["interactive"]
    held = await create(store, deadline_ms=50)
    marker = await create(store, priority="batch", deadline_ms=100)
    assert (await complete(store, first)).status == "completed"

    async def marker_has_failed():
        return await sweep(store) and await status_of(store, marker.id) == "failed"

    await eventually(marker_has_failed)
    assert store.offered == [first.record.id] and await records.is_live(store, held.id)
    for _ in range(2):
        await pausing.set_paused(store, ["interactive"], paused=False)
    assert await claim(store, held.id)
    assert await pausing.paused_since(store) == {}
