import asyncio
from collections import Counter

from tests.harness.store import claim, commit_of, complete, create, pause_for, running
from tidewire_core.store import records
from tidewire_core.store.duties import webhooks
from tidewire_core.store.duties.webhooks import Try
from tidewire_core.store.life import answers, commits, ending

DELIVERED, FAILING, GONE = Try(200, None), Try(500, "HTTP 500", retry_ms=0), Try(410, "HTTP 410", gone=True)


async def take(store, free=100, lease_ms=60_000, **in_flight):
    taken = await webhooks.take_due(
        store.shards[0], most=100, free=free, in_flight=in_flight, lease_ms=lease_ms
    )
    return taken.deliveries


async def ended(store, tenant="acme"):
    id = (await create(store, webhook=True, tenant=tenant)).id
    await ending.cancel(store, id)
    return id


async def paused(store):
    held = await running(store, webhook=True)
    await commits.send(store, commit_of(held, pause_for("0")))
    return held.record.id


async def resumed(store, id):
    await answers.answer(store, id, "0", content=b"yes", event={"type": "generation.tool"})
    return await claim(store, id)


async def test_a_delivery_is_leased_to_one_worker_and_settled_once(store, key_kinds):
    id = await ended(store)
    (lapsing,) = await take(store, lease_ms=0)
    assert await take(store) == [lapsing] and await take(store) == []
    for _ in range(2):
        await webhooks.settle(store, lapsing, FAILING)
    (second,) = await take(store)
    for _ in range(2):
        await webhooks.settle(store, second, DELIVERED)
    summary = {"state": "delivered", "attempts": 2, "last_status": 200, "last_error": None}
    assert (await records.fetch(store, id)).webhook == summary
    assert not [kind for kind in key_kinds() if kind.startswith("webhook")]


async def test_a_tenant_gets_no_more_than_it_leaves_free_and_always_one(store):
    for tenant in ["slow"] * 8 + ["other"] * 2:
        await ended(store, tenant)
    assert Counter(delivery.tenant for delivery in await take(store, free=0, slow=5)) == {"other": 1}
    assert Counter(delivery.tenant for delivery in await take(store, free=10, other=50)) == {"slow": 5}
    assert await take(store, free=5, slow=5, other=50) == []


async def test_a_delete_drops_a_delivery_that_is_in_line_or_in_flight(store, key_kinds):
    ids = [await ended(store) for _ in range(2)]
    (in_flight,) = await take(store, free=0)
    for id in ids:
        await ending.erase(store, id)
    await webhooks.settle(store, in_flight, FAILING)
    assert await take(store) == []
    assert not [kind for kind in key_kinds() if kind.startswith("webhook")]


async def test_settling_one_pause_leaves_the_next_to_be_delivered(store):
    id = await paused(store)
    (first,) = await take(store)
    await asyncio.sleep(0.002)  # Pauses are told apart by their millisecond.
    await commits.send(store, commit_of(await resumed(store, id), pause_for("1")))
    await webhooks.settle(store, first, DELIVERED)
    (second,) = await take(store)
    assert second.event_ms > first.event_ms and (await records.fetch(store, id)).webhook is None


async def test_news_of_a_pause_is_tried_again_only_while_it_waits(store):
    id = await paused(store)
    for _ in range(2):
        (delivery,) = await take(store)
        await webhooks.settle(store, delivery, FAILING)
    await complete(store, await resumed(store, id))
    assert [delivery.id for delivery in await take(store)] == [id]


async def test_after_a_410_for_a_pause_the_end_is_not_sent(store):
    id = await paused(store)
    await webhooks.settle(store, (await take(store))[0], GONE)
    record = await complete(store, await resumed(store, id))
    assert await take(store) == [] and (record.webhook["state"], record.webhook["last_status"]) == (
        "failed",
        410,
    )


async def test_a_delivery_stored_without_its_tenant_is_sent(store, redis_server):
    id = await ended(store)
    redis_server.client.hdel(store.shard_of(id).keys("webhook", id=id), "tenant")
    assert [delivery.id for delivery in await take(store)] == [id]
