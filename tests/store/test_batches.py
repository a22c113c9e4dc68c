"""A call whose reply is lost is sent again, so each of these is made twice."""

from tests.harness.store import create
from tidewire_core.generation.charges import Charge
from tidewire_core.store import records
from tidewire_core.store.duties import batches
from tidewire_core.store.fleet import pausing
from tidewire_core.store.life import ending


async def take(store, lease_ms=60_000):
    # With no wait at all, a member made in this same millisecond would be too new.
    limits = {"gather_s": -1, "most_members": 10, "most_bytes": 1000, "lease_ms": lease_ms}
    return await batches.take_due(store.shards[0], **limits)


async def members(store, count=2, **plan):
    return sorted([(await create(store, priority="batch", **plan)).id for _ in range(count)])


async def test_each_upstream_has_its_own_batch_and_one_owner_at_a_time(store):
    made = {name: await members(store, batch_upstream=name) for name in ("main", "own")}
    leases = [await take(store), await take(store)]
    assert {lease.upstream: await batches.members(lease) for lease in leases} == made
    assert await take(store) is None
    for _ in range(2):
        assert await batches.update(leases[0], {"id": "msgbatch_1"}, next_ms=0, release=False)
    successor = await take(store)
    assert (successor.tag, successor.progress) == (leases[0].tag, {"id": "msgbatch_1"})
    assert not await batches.update(leases[0], {"id": "msgbatch_2"}, next_ms=0, release=False)
    assert [await batches.is_known(store, id) for id in ("msgbatch_1", "msgbatch_2")] == [True, False]


async def test_a_repeated_split_moves_its_members_once(store):
    first, second = await members(store)
    lease = await take(store)
    for _ in range(2):
        await batches.split(lease, [second])
    assert [await batches.members(each) for each in (lease, await take(store))] == [[first], [second]]
    assert await take(store) is None


async def test_a_batch_closes_only_when_its_cancelled_member_has_been_metered(store, key_kinds, redis_server):
    (id,) = await members(store, 1, customer="c1")
    lease = await take(store)
    assert await batches.is_wanted(lease)
    await ending.cancel(store, id)
    await batches.close(lease)
    assert not await batches.is_wanted(lease) and {"batch", "account"} <= key_kinds()
    assert await batches.model_of(lease, id) == (await records.fetch(store, id)).plan.models[0]
    for _ in range(2):
        await batches.drop_member(lease, id, [Charge("claude-sonnet-5-6", output_tokens=7)])
        await batches.close(lease)
    assert not key_kinds() & {"batch", "batches", "members", "account"}
    assert redis_server.client.mget(redis_server.client.keys(f"{store.settings.prefix}:spent:*")) == [b"7"]


async def test_a_paused_queue_forms_no_batch_and_tells_one_that_is_formed(store):
    await members(store)
    formed = await take(store, lease_ms=0)
    await pausing.set_paused(store, ["batch"], paused=True)
    await members(store)
    again = await take(store)
    assert (formed.paused, again.paused, again.tag) == (False, True, formed.tag)
    assert await take(store) is None
