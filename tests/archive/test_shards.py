"""Creating, reading and archiving where the data is in many shards."""

import asyncio
import uuid
from types import SimpleNamespace

import pytest

from tests.archive.moving import Deployment, cancelled, is_gone
from tests.harness.processes import eventually
from tests.harness.redis_cluster import RedisCluster
from tests.harness.store import NO_USAGE, beat, claim, commit_of, create, new_generation
from tidewire.errors import TidewireError
from tidewire_core.store import mail, queries
from tidewire_core.store.fleet import pausing
from tidewire_core.store.life import commits, ending
from tidewire_core.store.life.commits import Release
from tidewire_core.store.life.creating import Busy, Idempotency, KeyReused, Parent
from tidewire_core.store.metering import accounts

ONCE, OTHER_BODY = Idempotency.of("key", b"body"), Idempotency.of("key", b"another body")
OF_GENERATIONS = {"gen", "prompt", "log", "index", "idempotency", "key-pin", "links", "tree", "trees"}
without_a_database = pytest.mark.parametrize("ours", ["Redis alone"], indirect=True)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """One node is enough, since it holds all the shards, and no call may cross from one to another."""
    owner = SimpleNamespace(folder=tmp_path_factory.mktemp("cluster"), track=lambda node: node)
    made = RedisCluster(owner, 1, flags=["--appendfsync", "no"])
    yield made
    made.nodes[0].kill()


@pytest.fixture(params=["Redis alone", "a database"])
async def ours(request, cluster, tmp_path):
    url = f"sqlite:///{tmp_path}/tidewire.db" if request.param == "a database" else ""
    deployment = Deployment(cluster.nodes[0], f"test-{uuid.uuid4().hex[:8]}", url, cluster)
    await deployment.copy()
    yield deployment
    deployment.close()


async def settle(ours):
    await ours.sweep()
    await ours.move()
    await ours.sweep()


def start(ours, conversation, once):
    return ours.generations.create(new_generation(priority="batch", conversation=conversation, once=once))


async def test_lists_and_counts_merge_the_shards(ours):
    made = [await cancelled(ours.store, group="a", customer="ab"[number % 2]) for number in range(80)]
    assert len({ours.store.shard_of(record.id) for record in made}) > 10
    ids = [record.id for record in sorted(made, key=lambda record: -record.order)]
    of_a = {record.id for record in made[::2]}
    for _ in range(2):
        assert await ours.listed() == ids
        assert await ours.listed(group="a", customer="a") == [id for id in ids if id in of_a]
        assert (await ours.generations.count_group("acme", "a"))["cancelled"] == 80
        await settle(ours)
    await ours.generations.delete_all("acme", {"customer": "b"})
    assert await ours.listed() == [id for id in ids if id in of_a]


async def test_a_key_holds_when_it_comes_again_with_another_conversation(ours):
    bodies = [Idempotency.of("key", b"%d" % number) for number in range(8)]
    racing = (start(ours, f"chat-{number}", once) for number, once in enumerate(bodies))
    outcomes = await asyncio.gather(*racing, return_exceptions=True)
    ((number, first),) = [each for each in enumerate(outcomes) if not isinstance(each[1], KeyReused)]
    await ending.cancel(ours.store, first.id)
    for _ in range(2):
        assert (await start(ours, f"chat-{number}", bodies[number])).id == first.id
        for other in range(3):
            with pytest.raises(KeyReused):
                await start(ours, f"other-{other}", OTHER_BODY)
        await settle(ours)
    await ours.generations.delete(first.id)
    again = await start(ours, "yet another", OTHER_BODY)
    await ours.generations.delete(again.id)
    await settle(ours)
    assert not OF_GENERATIONS & ours.key_kinds()


async def test_a_refused_create_does_not_free_a_key_that_another_has_just_used(ours):
    await start(ours, "chat", ONCE)
    for conversation in ("chat", "another", "a third"):
        with pytest.raises(KeyReused):
            await start(ours, conversation, OTHER_BODY)


async def test_a_refused_create_leaves_its_key_free(ours):
    await start(ours, "busy", None)
    with pytest.raises(Busy):
        await start(ours, "busy", ONCE)
    assert await start(ours, "free", OTHER_BODY)


async def test_a_tree_that_spans_shards_is_read_and_expires_as_a_whole(ours):
    brief = {"retention_ms": 2000}
    turns = [await cancelled(ours.store, keep_request=True, conversation="chat-0", **brief)]
    for number in range(1, 6):
        follower = {"parent": Parent.of(turns[-1]), "conversation": f"chat-{number}"}
        turns.append(await cancelled(ours.store, **follower, **brief))
    assert len({ours.store.shard_of(turn.id) for turn in turns}) > 3
    live = await create(ours.store, priority="batch", parent=Parent.of(turns[-1]), conversation="z", **brief)
    with pytest.raises(TidewireError, match="hasn't ended"):
        await create(ours.store, parent=Parent.of(live), conversation="chat-0")
    await ours.generations.delete(turns[2].id)
    expected = [turns[number].id for number in (5, 4, 3, 1, 0)]
    assert await ours.branch(live) == expected

    marker = await cancelled(ours.store, **brief)

    async def has_gone(id):
        await settle(ours)
        return await is_gone(ours, id)

    await eventually(lambda: has_gone(marker.id))
    assert await ours.branch(live) == expected
    await ending.cancel(ours.store, live.id)
    await eventually(lambda: has_gone(turns[0].id))
    await settle(ours)
    assert all([await is_gone(ours, turn.id) for turn in (*turns, live)])
    assert not OF_GENERATIONS & ours.key_kinds()


def chats_in_the_first_shard(store):
    """That is where the worker is, and it isn't the customer's home."""
    assert store.home_of("acme:ann") is not store.shards[0]
    return [chat for chat in map(str, range(500)) if store.home_of(f"acme:{chat}") is store.shards[0]][:2]


@without_a_database
async def test_a_slot_that_was_granted_to_one_generation_is_not_kept_from_a_retry_ahead_of_it(ours):
    store = ours.store
    await accounts.set_limits(store, "acme", "ann", accounts.Limits(max_concurrent=1))
    first, second = chats_in_the_first_shard(store)
    await beat(store)
    retried = await create(store, customer="ann", conversation=first)
    await ours.sweep()
    claimed = await claim(store, retried.id)
    await create(store, customer="ann", conversation=second)
    await ours.sweep()
    # It frees its slot, which goes to the other, and takes its place at the head of the lane again.
    await commits.send(
        store, commit_of(claimed, Release(usage=NO_USAGE, delay_ms=0, wait_ms=60_000, crashes=0))
    )
    await ours.sweep()
    assert await claim(store, retried.id)


@without_a_database
async def test_a_message_that_is_carried_twice_at_once_is_handled_once(ours):
    root = await cancelled(ours.store, keep_request=True, conversation="chat-0")
    follower = await create(ours.store, priority="batch", parent=Parent.of(root), conversation="chat-1")
    source, target = ours.store.shard_of(follower.id), ours.store.shard_of(root.id)
    assert (await queries.tree_lives(ours.store, [root.id]))[root.id].live == 0
    await asyncio.gather(mail.carry(source, target), mail.carry(source, target))
    assert (await queries.tree_lives(ours.store, [root.id]))[root.id].live == 1
    assert "outbox" not in ours.key_kinds()


@without_a_database
async def test_a_slot_that_was_granted_to_paused_work_goes_to_the_customers_other_work(ours):
    store = ours.store
    await accounts.set_limits(store, "acme", "ann", accounts.Limits(max_concurrent=1))
    first, second = chats_in_the_first_shard(store)
    await beat(store)
    await create(store, customer="ann", conversation=first, priority="background")
    await pausing.set_paused(store, ["background"], paused=True)
    await ours.sweep()
    urgent = await create(store, customer="ann", conversation=second)

    async def is_claimed():
        await ours.sweep()
        return await claim(store, urgent.id)

    await eventually(is_claimed, timeout=5)
