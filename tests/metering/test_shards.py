"""Limits and usage on a cluster, where a customer's generations are spread over many shards."""

import asyncio
import uuid
from types import SimpleNamespace

import pytest

from tests.harness import store as drive
from tests.harness.redis_cluster import RedisCluster
from tidewire.errors import TidewireError
from tidewire_core.control import usage
from tidewire_core.generation.charges import Charge
from tidewire_core.service.settings import Settings
from tidewire_core.store import mail
from tidewire_core.store.fleet import workers
from tidewire_core.store.life import claims, commits, ending
from tidewire_core.store.life.commits import Committed
from tidewire_core.store.metering import accounts
from tidewire_core.store.metering.accounts import GroupLimits, Limits
from tidewire_core.store.metering.meter import Question
from tidewire_core.store.store import Store

CENT = 10**7
OWNER = {"customer": "ann", "group": "night"}
TEN_FIT = {
    "usd_per_day": Limits(usd_per_day=0.1),
    "tokens_per_day": Limits(tokens_per_day=1000),
    "max_queued": Limits(max_queued=10),
    "usd": GroupLimits(usd=0.1),
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    holder = SimpleNamespace(folder=tmp_path_factory.mktemp("shards"), track=lambda node: node)
    made = RedisCluster(holder, primaries=1, flags=["--appendfsync", "no"])
    yield made
    made.nodes[0].kill()


@pytest.fixture
async def store(cluster):
    made = Store(Settings.model_construct(redis_url=cluster.url, prefix=f"test-{uuid.uuid4().hex[:8]}"))
    yield made
    made.close()


async def limit(store, name):
    if name == "usd":
        await usage.set_group_limits(store, None, "acme", "night", TEN_FIT[name])
    else:
        await accounts.set_limits(store, "acme", "*", TEN_FIT[name])


async def carry_mail(store):
    for shard in store.shards:
        for target in (await workers.sweep(shard, steady_until_ms=0)).mail_for:
            await mail.carry(shard, store.shards[target])


def elsewhere(store):
    """A conversation whose shard is home to neither the customer nor the group."""
    homes = [store.home_of("acme:ann"), store.home_of("acme\nnight")]
    while store.home_of(f"acme:{(name := uuid.uuid4().hex)}") in homes:
        pass
    return name


async def rush(store, creates, place=lambda _: None):
    tries = (
        drive.create(store, reserve_usd=CENT, conversation=place(store), **OWNER) for _ in range(creates)
    )
    replies = await asyncio.gather(*tries, return_exceptions=True)
    refused = [reply for reply in replies if isinstance(reply, Exception)]
    assert all(isinstance(error, TidewireError) and error.status == 429 for error in refused), refused
    return [reply for reply in replies if not isinstance(reply, Exception)]


async def running(store, **plan):
    capacity = workers.Capacity(slots=99, max_interactive=99, max_background=99, max_bytes=10**9)
    idle = workers.Load(0, 0, 0)
    await store.on_each(lambda shard: workers.heartbeat(shard, drive.WORKER, capacity, {}, idle))
    id = (await drive.create(store, **OWNER | plan)).id
    token = claims.new_token()
    return await claims.claim_offered(store, id, token, worker=drive.WORKER, stopping=False, running=idle)


def charged(claim, cost, then=None):
    return drive.commit_of(claim, then, charges=[[Charge("a", output_tokens=cost // CENT * 100, cost=cost)]])


@pytest.mark.parametrize("name", TEN_FIT)
async def test_a_limit_holds_under_a_rush_on_every_shard_and_its_room_comes_back(store, cluster, name):
    await limit(store, name)
    taken = await rush(store, 200, elsewhere)
    assert len(taken) == 10 and len({store.shard_of(record.id) for record in taken}) > 1
    await carry_mail(store)
    assert await rush(store, 5) == []
    await ending.cancel_group(store, "acme", "night")
    await carry_mail(store)
    for kind in ("account", "ticket"):
        assert cluster.nodes[0].client.keys(f"{store.settings.prefix}:*:{kind}*") == []
    assert len(await rush(store, 100)) == 10


async def test_a_create_that_is_refused_for_another_reason_gives_its_tickets_back(store):
    await limit(store, "usd_per_day")
    await usage.set_group_limits(store, None, "acme", "night", GroupLimits(usd=0))
    assert await rush(store, 20) == []
    await drive.create(store, customer="ann", reserve_usd=10 * CENT)


async def test_the_ticket_of_a_process_that_died_lapses(store, cluster):
    async def die_with_tickets(has_tickets):
        if has_tickets:
            raise ConnectionError
        plan = b'{"id":"gen_x","tenant":"acme","account":"acme:ann","reserve":1000,"reserve_usd":0}'
        return [b"ask", [home.number], b'{"g":%b,"replaced":[]}' % plan]

    home = store.home_of("acme:ann")
    await limit(store, "tokens_per_day")
    with pytest.raises(ConnectionError):
        await accounts.within_limits(store, drive.new_generation().plan, die_with_tickets)
    assert await rush(store, 1) == []
    cluster.nodes[0].client.zadd(home.keys("ticket_times", owner="acme:ann"), {"gen_x": 0}, xx=True)
    assert len(await rush(store, 1)) == 1


@pytest.mark.parametrize("name", ["usd_per_day", "tokens_per_day", "usd"])
async def test_the_check_between_turns_knows_what_the_last_turn_cost(store, name):
    await limit(store, name)
    claim = await running(store, conversation=elsewhere(store), reserve_usd=CENT)
    assert await commits.send(store, charged(claim, 0)) is Committed.STORED
    commit = drive.commit_of(claim, charges=[[], *charged(claim, 10 * CENT).charges])
    assert [await commits.send(store, commit) for _ in range(2)] == [Committed.OVER_BUDGET] * 2


async def test_cancel_previous_may_use_the_room_that_it_frees_at_another_shard(store):
    await limit(store, "usd_per_day")
    await limit(store, "usd")
    plan = {"conversation": elsewhere(store), "reserve_usd": 10 * CENT, **OWNER}
    first = await drive.create(store, **plan)
    await drive.create(store, on_busy="cancel_previous", **plan)
    assert await drive.status_of(store, first.id) == "cancelled"


async def test_usage_a_later_limit_and_an_erasure_reach_every_shard(store, cluster):
    for _ in range(7):
        await commits.send(store, charged(await running(store), CENT, drive.COMPLETE))
    by_customer = Question("acme", usage.days_between(None, None), ("customer",))
    before = await usage.add_up(store, None, by_customer)
    assert usage.present(before["ann",])["cost_usd"] == 0.07
    await limit(store, "usd")
    assert len(await rush(store, 20)) == 3

    await usage.erase_customer(store, None, "acme", "ann")
    assert await usage.add_up(store, None, by_customer) == {("",): before["ann",]}
    assert cluster.nodes[0].client.keys(f"{store.settings.prefix}:*:spent*") == []
