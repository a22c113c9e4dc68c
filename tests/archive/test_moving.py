"""The reader gives the same answers at each step of the move, and every race with it has one outcome."""

import asyncio
import dataclasses
import itertools
import random

import pytest

from tests.archive.moving import cancelled, is_gone
from tests.harness.processes import eventually, free_port
from tests.harness.store import complete, completed, create, new_generation, running, sweep
from tidewire.errors import SetupError, TidewireError, Unavailable
from tidewire_core.generation.lifecycle import STATUSES
from tidewire_core.service.tokens import mark_of
from tidewire_core.store import records, revocations
from tidewire_core.store.duties import archiving, webhooks
from tidewire_core.store.fleet.overview import overview
from tidewire_core.store.life import ending
from tidewire_core.store.life.creating import Idempotency, KeyReused, Parent, Seed

# What Redis keeps however much has been moved.
LASTING = {"archive", "archived-keys", "clock", "counted", "pace", "room", "worker", "workers"}
ONCE = Idempotency.of("key", b"body")


async def chat(store, turns, **how):
    made = [await completed(store, keep_request=True, **how)]
    for _ in range(turns - 1):
        made.append(await completed(store, parent=Parent.of(made[-1]), **how))
    return made


def unreachable(process):
    """A process of the same deployment, to which the database is away."""
    return process(f"postgresql://nobody@127.0.0.1:{free_port()}/nothing")


async def test_every_read_is_the_same_at_each_step_of_the_move(ours):
    chance, made = random.Random(1), []
    for number in range(90):
        names = {name: chance.choice([None, "a", "a", "é 🌊"]) for name in ("group", "customer")}
        if number % 10 == 0:
            made.append(await create(ours.store, priority="batch", **names))
        else:
            end = chance.choice([completed, completed, cancelled])
            made.append(await end(ours.store, conversation=chance.choice([None, "a"]), **names))
    await completed(ours.store, tenant="other", group="a", customer="a", conversation="a")
    scopes = ("conversation", "group", "customer")
    filters = [
        dict.fromkeys(some, "a") for count in range(4) for some in itertools.combinations(scopes, count)
    ]
    reader = ours.generations

    async def answers():
        return [
            [
                await ours.listed(statuses, **named)
                for named in filters
                for statuses in (STATUSES, ["cancelled"])
            ],
            await ours.listed(before=made[50].order, group="é 🌊"),
            await reader.count_group("acme", "a"),
            [await reader.in_conversation("acme", "a", since) for since in (None, 0, made[50].order, 2**52)],
            [(await reader.fetch(record.id)).fields for record in made],
            [await reader.fetch_plan(record.id) for record in made[:10]],
            await reader.fetch_prompts([record.id for record in made]),
            await reader.place_of("acme", made[1].id),
        ]

    before = await answers()
    assert before[0][0] == [record.id for record in reversed(made)]
    batch = await ours.take()
    assert await ours.take() == batch._replace(amendments_revision=pytest.approx(batch.number, rel=1e-6))
    assert await answers() == before
    for _ in range(2):
        await ours.archive.store(batch)
    assert await answers() == before
    for _ in range(2):
        await archiving.confirm(ours.shard, batch)
    assert await answers() == before
    await ours.move()
    assert len(await records.fetch_many(ours.store, [record.id for record in made])) == 9
    assert await answers() == before


async def test_a_record_stays_for_its_log_and_its_worker_and_then_leaves_nothing(ours):
    (record, _) = await chat(ours.store, 2, conversation="a", group="a")
    await cancelled(ours.store, once=ONCE, customer="a")
    await ours.copy()
    assert await records.fetch(ours.store, record.id)
    await ours.move()
    assert ours.key_kinds() <= LASTING | {"batchable"}


async def test_a_group_is_counted_exactly_while_its_members_end_and_move(ours):
    members = [await create(ours.store, priority="batch", group="a") for _ in range(60)]

    async def end_and_move():
        for member in members:
            await ending.cancel(ours.store, member.id)
            await ours.move()

    moving, totals = asyncio.create_task(end_and_move()), set()
    while not moving.done():
        totals.add(sum((await ours.generations.count_group("acme", "a")).values()))
    await moving
    assert totals == {60}


@pytest.mark.parametrize("step", ["queued", "taken", "stored", "confirmed", "released"])
async def test_a_generation_that_is_deleted_during_the_move_never_comes_back(ours, step):
    record = await cancelled(ours.store, group="a", once=ONCE)

    async def delete_if(reached):
        if step == reached:
            for _ in range(2):
                await ours.generations.delete(record.id)

    await delete_if("queued")
    batch = await ours.take()
    await delete_if("taken")
    refused = await ours.archive.store(batch)
    await delete_if("stored")
    await archiving.confirm(ours.shard, batch, refused)
    await delete_if("confirmed")
    await ours.move()
    await delete_if("released")
    await ours.archive.store(batch._replace(number=batch.number + 10**9))  # an archiver that wakes up late

    for _ in ("as it is", "after a wipe"):
        assert await is_gone(ours, record.id) and await ours.listed() == []
        assert not any((await ours.generations.count_group("acme", "a")).values())
        assert (await ours.generations.place_of("acme", record.id)).order == record.order
        ours.wipe_redis()
    assert await ours.rows("SELECT plan, record, prompt FROM generations") == [(None, None, None)]
    assert (await ours.generations.create(new_generation(once=ONCE))).id != record.id


async def test_a_deleted_generation_that_an_old_copy_of_redis_brings_back_is_erased_again(ours):
    record = await completed(ours.store)
    copy = {key: ours.redis.client.dump(key) for key in ours.key_names()}
    await ours.generations.delete(record.id)
    for key, value in copy.items():
        ours.redis.client.restore(key, 0, value, replace=True)
    await ours.copy()
    assert await is_gone(ours, record.id)


async def settle(store, record, tries):
    """Record that the delivery of its webhook has failed this many times."""
    delivery = webhooks.Delivery(record.id, "acme", {}, {}, event_ms=record.ended_ms, tries=tries - 1)
    await webhooks.settle(store, delivery, webhooks.Try(500, "HTTP 500", retry_ms=100_000))


async def test_a_change_during_or_after_the_move_reaches_the_database(ours):
    record = await completed(ours.store, webhook=True)
    first = await ours.take()
    await settle(ours.store, record, 1)
    await ours.archive.store(first)
    await archiving.confirm(ours.shard, first)
    await archiving.release(ours.shard, hurry_share=0)
    assert await records.fetch(ours.store, record.id)
    await ours.move()
    await ours.archive.store(first)  # an archiver that wakes up late
    assert (await ours.generations.fetch(record.id)).webhook["attempts"] == 1

    await settle(ours.store, record, 2)
    second = await ours.take()
    await settle(ours.store, record, 3)
    await ours.archive.store(second)
    await archiving.confirm(ours.shard, second)
    await ours.move()
    await ours.archive.store(second)
    assert (await ours.generations.fetch(record.id)).webhook["attempts"] == 3
    assert "amendments" not in ours.key_kinds()


async def test_an_idempotency_key_holds_after_the_move_and_after_a_wipe(ours):
    first = await completed(ours.store, once=ONCE)
    await ours.move()
    for change in (ours.wipe_redis, lambda: None, lambda: None):
        assert (await ours.generations.create(new_generation(once=ONCE))).id == first.id
        with pytest.raises(KeyReused) as refused:
            await ours.generations.create(new_generation(once=Idempotency.of("key", b"another body")))
        assert refused.value.details == {"generation": first.id}
        change()
        assert (await ours.generations.create(new_generation(once=ONCE))).id == first.id
        await ours.copy()
    assert (await ours.generations.create(new_generation(once=ONCE, tenant="other"))).id != first.id


async def test_a_key_that_is_used_and_moved_during_another_creates_lookup_still_holds(ours, monkeypatch):
    ours.wipe_redis()  # so that the create has to look
    look, rival = ours.archive.key_use, []

    async def look_slowly(*key):
        found = await look(*key)
        if not rival:
            await ours.copy()
            rival.append(await completed(ours.store, once=ONCE))
            await ours.move()
        return found

    monkeypatch.setattr(ours.archive, "key_use", look_slowly)
    assert (await ours.generations.create(new_generation(once=ONCE))).id == rival[0].id


async def test_a_passthrough_call_that_gave_no_answer_frees_its_archived_key(ours):
    first = await cancelled(ours.store, once=ONCE, passthrough=True)
    await ours.move()
    again = await ours.generations.create(new_generation(once=ONCE, passthrough=True))
    assert again.id != first.id


async def test_only_calls_that_need_the_database_fail_while_it_is_away(ours, process):
    old = await completed(ours.store, once=ONCE, group="a", conversation="a")
    await ours.move()
    cut_off = unreachable(process)
    reader = cut_off.generations
    for number in range(50):
        await reader.create(new_generation(once=Idempotency.of(str(number), b""), priority="batch"))
    new = await completed(ours.store, conversation="a")
    assert (await reader.fetch(new.id)).status == "completed"
    assert (await reader.in_conversation("acme", "a")).id == new.id
    assert (await reader.in_conversation("acme", "a", old.order + 1)).id == new.id
    assert len(await cut_off.listed(["queued"])) == 50
    for call in (
        reader.fetch(old.id),
        reader.fetch_plan(old.id),
        reader.create(new_generation(once=ONCE)),
        reader.count_group("acme", "a"),
        reader.in_conversation("acme", "a", 0),
        reader.delete(new.id),
        cut_off.listed(),
    ):
        with pytest.raises(Unavailable):
            await call
    assert (await overview(ours.store)).archive_backlog == 1


async def test_rebuilding_the_filter_of_keys_keeps_those_in_use_and_frees_the_expired(
    ours, process, monkeypatch
):
    monkeypatch.setattr("tidewire_core.control.archiver._KEYS_AT_ONCE", 4)
    kept = [Idempotency.of(str(number), b"") for number in range(10)]
    for once in kept:
        await cancelled(ours.store, once=once)
    brief = await cancelled(ours.store, once=ONCE)
    await ours.move()
    await ours.generations.delete(brief.id)
    reader = unreachable(process).generations
    with pytest.raises(Unavailable):
        await reader.create(new_generation(once=ONCE))

    ours.redis.client.hdel(archiving.pairing_key(ours.shard), "keys_due")
    while await archiving.key_filter_due(ours.shard):
        await ours.archivers[0].step()
    assert await reader.create(new_generation(once=ONCE))
    for once in kept:
        with pytest.raises(Unavailable):
            await reader.create(new_generation(once=once))


async def test_a_conversation_leaves_redis_oldest_first(ours):
    first = await running(ours.store, conversation="a")
    second = await cancelled(ours.store, conversation="a", on_busy="enqueue")
    await ours.move()
    assert (await ours.generations.in_conversation("acme", "a")).id == second.id
    await complete(ours.store, first)
    await ours.move()
    assert "gen" not in ours.key_kinds()


async def test_a_branch_is_whole_wherever_its_turns_are_and_whenever_they_were_deleted(process, new_database):
    alone = process()
    turns = await chat(alone.store, 6)
    await completed(alone.store, parent=Parent.of(turns[1]))  # an edit, which is on no other branch
    await alone.generations.delete(turns[1].id)
    ours = process(new_database())
    await ours.move()
    assert ours.key_kinds() <= LASTING | {"gone", "gone-until"}
    await ours.generations.delete(turns[3].id)
    for _ in range(3):
        parent = await ours.generations.fetch(turns[-1].id)
        turns.append(await completed(ours.store, parent=Parent.of(parent)))
    await ours.generations.delete(turns[6].id)
    expected = [turns[number].id for number in (7, 5, 4, 2, 0)]
    for step in (ours.copy, ours.move, ours.move):
        assert await ours.branch(turns[-1]) == expected
        assert (await ours.generations.fetch(turns[0].id)).expires_ms == turns[-1].expires_ms
        await step()
    assert ours.key_kinds() <= LASTING | {"gone", "gone-until"}


async def test_expired_rows_are_deleted_and_a_tree_goes_as_a_whole_once_nothing_in_it_is_live(ours):
    root = await completed(ours.store, keep_request=True, retention_ms=1500, group="a")
    plain = await completed(ours.store, retention_ms=1500, group="a")
    await ours.move()
    child = await running(ours.store, parent=Parent.of(root), retention_ms=1)

    async def rows_are(*ids):
        await sweep(ours.store)
        await ours.copy()
        return await ours.rows("SELECT id FROM generations") == [(id,) for id in ids]

    await eventually(lambda: rows_are(root.id))
    assert await ours.listed(["completed"]) == [root.id]
    assert (await ours.generations.place_of("acme", plain.id)).order == plain.order
    await complete(ours.store, child)
    await eventually(lambda: is_gone(ours, root.id))
    with pytest.raises(TidewireError, match="no such generation"):
        await create(ours.store, parent=Parent.of(root))
    await eventually(rows_are)
    assert await ours.rows("SELECT * FROM trees") == await ours.rows("SELECT * FROM group_counts") == []


async def test_results_from_before_the_database_move_by_themselves_in_many_batches(process, new_database):
    alone = process()
    made = await asyncio.gather(*(cancelled(alone.store, group="a") for _ in range(450)))
    assert "unarchived" not in alone.key_kinds()
    ours = process(new_database())
    await ours.generations.open()
    assert (await overview(ours.store)).archive_backlog == 450
    await ours.move()
    assert "gen" not in ours.key_kinds() and (await overview(ours.store)).archive_backlog == 0
    assert await ours.listed(group="a") == [record.id for record in sorted(made, key=lambda r: -r.order)]
    # A process that is still running without the database must not give a 404 or a short list.
    for call in (
        alone.generations.fetch(made[0].id),
        alone.listed(),
        alone.generations.count_group("acme", "a"),
    ):
        with pytest.raises(Unavailable):
            await call


async def test_a_process_with_another_database_or_none_refuses_to_start(ours, process, new_database):
    for url in (new_database(), ""):
        with pytest.raises(SetupError, match="TIDEWIRE_DATABASE_URL"):
            await process(url).generations.open()


async def test_one_archiver_has_the_lease_until_it_gives_it_up(process):
    shard = process().shard
    for _ in range(2):
        assert await archiving.lease(shard, "first", 4)
        assert await archiving.lease(shard, "second", 4) is None
    await archiving.lease(shard, "first", 0)
    assert await archiving.lease(shard, "second", 4)


async def test_erasing_a_customer_leaves_neither_its_work_nor_its_name(ours, monkeypatch):
    monkeypatch.setattr("tidewire_core.control.generations._DELETED_AT_ONCE", 3)
    named = {"customer": "ann-1234", "group": "a", "reserve": 0}
    kept = [await cancelled(ours.store, customer="bob", group="a")]
    other = await cancelled(ours.store, tenant="other")
    for step in (ours.move, ours.copy, ours.take):
        for _ in range(4):
            await cancelled(ours.store, webhook=True, keep_request=True, **named)
        await step()
    for _ in range(4):
        await create(ours.store, priority="batch", **named)
    for _ in range(2):
        await ours.generations.delete_all("acme", {"customer": "ann-1234"})
    await ours.move()
    assert await ours.listed() == [kept[0].id] and await ours.listed(tenant="other") == [other.id]
    assert sum((await ours.generations.count_group("acme", "a")).values()) == 1
    assert not {"gen", "prompt", "log", "webhook", "links", "tree"} & ours.key_kinds()
    assert "ann-1234" not in repr([ours.key_names(), await ours.rows("SELECT * FROM generations")])


async def test_an_erasure_that_failed_after_the_database_had_done_its_part_is_finished_by_a_repeat(ours):
    record = await cancelled(ours.store, customer="ann")
    await ours.copy()
    await ours.archive.mark_deleted([record.id], [])
    await ours.generations.delete_all("acme", {"customer": "ann"})
    assert await is_gone(ours, record.id)


@pytest.mark.parametrize("scope", ["customer", "conversation"])
async def test_an_erasure_drops_the_webhooks_of_generations_that_have_expired(process, scope):
    alone, ids = process(), []
    for tenant, name in (("acme", "ann"), ("acme", "bob"), ("other", "ann")):
        new = new_generation(tenant=tenant, priority="batch", webhook=True, retention_ms=1, **{scope: name})
        new.options[scope] = name
        ids.append((await alone.generations.create(new)).id)
        await ending.cancel(alone.store, ids[-1])
    await eventually(lambda: is_gone(alone, ids[-1]))
    await sweep(alone.store)
    await alone.generations.delete_all("acme", {scope: "ann"})
    pending = {key.decode().rpartition(":")[2] for key in alone.key_names() if b":webhook:" in key}
    assert pending == set(ids[1:])


async def test_a_database_with_no_room_for_new_rows_still_loses_its_expired_ones(process, postgres):
    url = postgres.new_schema()
    ours = process(url)
    await completed(ours.store, retention_ms=500)
    await ours.move()
    assert await ours.rows("SELECT id FROM generations")
    postgres.execute("ALTER TABLE generations ADD CONSTRAINT is_full CHECK (false) NOT VALID", url)
    await completed(ours.store)

    async def has_made_room():
        with pytest.raises(Unavailable):
            await ours.copy()
        return not await ours.rows("SELECT id FROM generations")

    await eventually(has_made_room, timeout=5)


async def test_revocations_come_back_to_a_wiped_redis(ours):
    await cancelled(ours.store, customer="ann", conversation="chat")
    await ours.move()
    await ours.generations.delete_all("acme", {"customer": "ann"})
    (revoked,) = await revocations.made_after(ours.shard, 0)
    assert revoked.mark == mark_of("acme", "conversation", "chat")
    await ours.copy()
    ours.wipe_redis()
    await ours.copy()
    assert await revocations.made_after(ours.shard, 0) == [revoked]


async def test_large_results_and_requests_come_back_byte_for_byte(ours):
    data = random.Random(1).randbytes(3_000_000)
    new = dataclasses.replace(new_generation(priority="batch"), prompt=data, seed=Seed(b"\n" + data, {}, []))
    ids = [(await ours.generations.create(new)).id for _ in range(2)]
    for id in ids:
        await ending.cancel(ours.store, id)
    assert len((await ours.take()).ended) == 1
    await ours.move()
    assert await ours.generations.fetch_prompts(ids) == [data, data]
    assert (await ours.generations.fetch(ids[0])).fields["state"] == b"\n" + data
