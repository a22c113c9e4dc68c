"""The meter and the budgets in the store, and the move of past days to the database."""

import asyncio
import itertools

import pytest

from tests.harness import store as drive
from tests.metering.days import day_number, past_days_in, put_back, take_today
from tidewire.errors import TidewireError
from tidewire_core.archive import usage as usage_table
from tidewire_core.archive.database import Database
from tidewire_core.control import usage
from tidewire_core.control.usage import UsageMover
from tidewire_core.generation.charges import Charge
from tidewire_core.store.life import commits
from tidewire_core.store.metering import accounts, meter
from tidewire_core.store.metering.accounts import GroupLimits, Limits
from tidewire_core.store.metering.meter import Question

DOLLAR = 10**9
EVERY_DAY = usage.days_between(None, None)


@pytest.fixture
def redis(redis_server):
    return redis_server.client


@pytest.fixture
def database(new_database):
    made = Database(new_database(), "tidewire", accept=lambda _: asyncio.sleep(0))
    yield made
    made.close()


async def spend(store, cost, model="a", **owner):
    """Run a generation whose last commit is sent twice."""
    claim = await drive.running(store, **owner)
    charge = Charge(model, input_tokens=10, output_tokens=1, cost=cost)
    commit = drive.commit_of(claim, drive.COMPLETE, charges=[[charge]])
    for _ in range(2):
        await commits.send(store, commit)


async def spend_a_day(store):
    await spend(store, 5, customer="ann", group="night")
    await spend(store, 7, "b", customer="ann")
    await spend(store, 20, customer="ann:e 潮", group="night")
    await spend(store, None, "odd", group="dawn")
    await spend(store, 1000, tenant="other", customer="ann")


async def costs(store, by, database=None, **filters):
    sums = await usage.add_up(store, database, Question("acme", EVERY_DAY, (by,), **filters))
    return [(names[0], sums[names][-1]) for names in usage.dearest_first(sums)]


async def every_answer(store, database):
    bys = [("customer",), ("group",), ("model",), ("day",), ("day", "model")]
    questions = itertools.product(bys, (None, "ann"), (None, "night"))
    answers = [
        await usage.add_up(store, database, Question("acme", EVERY_DAY, *asked)) for asked in questions
    ]
    return [{names: list(counts) for names, counts in answer.items()} for answer in answers]


def write_format_1(redis, store, days_ago, customer, tokens):
    for account in ("acme", *([f"acme:{customer}"] if customer else [])):
        key = store.shards[0].keys("usage", day=day_number(days_ago), account=account)
        redis.hincrby(key, "a\nattempts", 1)
        redis.hincrby(key, "a\noutput_tokens", tokens)


async def refusal(store, **plan):
    with pytest.raises(TidewireError) as refused:
        await drive.create(store, **plan)
    return refused.value


async def test_any_breakdown_adds_up_the_same_charges_dearest_first(store):
    await spend_a_day(store)
    assert await costs(store, "customer") == [("ann:e 潮", 20), ("ann", 12), ("", 0)]
    assert await costs(store, "group") == [("night", 25), ("", 7), ("dawn", 0)]
    assert await costs(store, "model") == [("a", 25), ("b", 7), ("odd", 0)]
    assert await costs(store, "day") == [(day_number(), 32)]
    assert await costs(store, "group", customer="ann") == [("", 7), ("night", 5)]
    assert await costs(store, "customer", group="night") == [("ann:e 潮", 20), ("ann", 5)]
    assert await costs(store, "model", customer="ann", group="night") == [("a", 5)]


async def test_a_days_millions_of_dollars_keep_their_last_nanodollar(store):
    for cost in (2_000_000 * DOLLAR, 1):
        await spend(store, cost)
    assert await costs(store, "model") == [("a", 2_000_000 * DOLLAR + 1)]


async def test_format_1_keeps_its_tokens_unpriced_even_while_older_workers_add_to_it(store, redis):
    async def tokens_by_customer():
        sums = await usage.add_up(store, None, Question("acme", EVERY_DAY, ("customer",)))
        rows = {name: usage.present(counts) for (name,), counts in sums.items()}
        assert all(row["cost_usd"] is None for row in rows.values())
        return {name: row["output_tokens"] for name, row in rows.items()}

    write_format_1(redis, store, 399, "a:b", 100)
    write_format_1(redis, store, 0, "ann", 20)
    assert await asyncio.gather(tokens_by_customer(), tokens_by_customer()) == [{"a:b": 100, "ann": 20}] * 2
    write_format_1(redis, store, 0, "ann", 3)
    write_format_1(redis, store, 0, None, 7)
    assert await tokens_by_customer() == {"a:b": 100, "ann": 23, "": 7}


async def test_every_answer_is_the_same_at_each_point_of_a_move(store, redis, database):
    await spend_a_day(store)
    put_back(redis, take_today(redis, store.shards[0].keys), 2, store.shards[0].keys)
    await spend_a_day(store)
    before = await every_answer(store, database)

    day = await meter.oldest_past_day(store.shards[0], grace_s=0)
    assert day == await meter.oldest_past_day(store.shards[0], grace_s=0)
    rows = await meter.read_page(store.shards[0], day, 0)
    for saved in (rows[:3], rows, rows):  # a mover dies half way, and then one dies before it lets go
        await database.write(lambda sql, saved=saved: usage_table.save(sql, day, saved))
        assert await every_answer(store, database) == before
    await asyncio.gather(*(UsageMover(store, database).step() for _ in range(3)))
    await meter.forget(store.shards[0], day)
    assert past_days_in(redis, store.shards[0].keys) == 0 and await every_answer(store, database) == before
    assert await costs(store, "day") == [(day_number(), 32)]


async def test_a_day_that_changes_during_or_after_its_move_loses_and_repeats_nothing(store, redis, database):
    write_format_1(redis, store, 2, "ann", 100)
    await costs(store, "day")
    stale_day = await meter.oldest_past_day(store.shards[0], grace_s=0)
    stale_rows = await meter.read_page(store.shards[0], stale_day, 0)
    write_format_1(redis, store, 2, "ann", 20)
    await costs(store, "day")
    await meter.forget(store.shards[0], stale_day)
    await UsageMover(store, database).step()
    await database.write(lambda sql: usage_table.save(sql, stale_day, stale_rows))
    write_format_1(redis, store, 2, "ann", 3)
    await UsageMover(store, database).step()

    assert redis.keys(f"{store.settings.prefix}:*") == []
    sums = await usage.add_up(store, database, Question("acme", EVERY_DAY, ("customer",)))
    assert {name: usage.present(counts)["output_tokens"] for (name,), counts in sums.items()} == {"ann": 123}


async def test_erasing_a_customer_keeps_the_totals_and_leaves_its_name_nowhere(store, redis, database):
    shard = store.shards[0]
    await accounts.set_limits(store, "acme", "zebra", Limits(max_queued=5))
    for days_ago in (3, 2, 0):
        await spend(store, 5, customer="zebra", group="night")
        await spend(store, 7, group="night")
        await spend(store, 9, customer="ann")
        if days_ago:
            put_back(redis, take_today(redis, shard.keys), days_ago, shard.keys)
        if days_ago == 3:
            await UsageMover(store, database).step()
    write_format_1(redis, store, 5, "zebra", 100)
    # One day is in the database, and a slow mover is in the middle of another.
    moving = await meter.oldest_past_day(shard, grace_s=0)
    rows = await meter.read_page(shard, moving, 0)
    await database.write(lambda sql: usage_table.save(sql, moving, rows))

    for _ in range(2):
        await usage.erase_customer(store, database, "acme", "zebra")
    for _ in range(2):
        assert await costs(store, "customer", database) == [("", 36), ("ann", 27)]
        assert await costs(store, "customer", database, group="night") == [("", 36)]
        stored = [redis.zrange(key, 0, -1) for key in redis.keys(f"{store.settings.prefix}:meter:*")]
        await database.write(lambda sql: usage_table.save(sql, moving, rows))
        await UsageMover(store, database).step()
    await database.write(lambda sql: usage_table.save(sql, moving, rows))
    stored += await database.read(lambda sql: sql.exec_driver_sql("SELECT * FROM usage").all())
    assert "ann" in str(stored) and "zebra" not in str(stored)
    assert [key for key in redis.keys(f"{store.settings.prefix}:*zebra*") if b":index:" not in key] == []


async def test_the_database_drops_days_that_are_too_old_to_ask_about(store, redis, database):
    await spend(store, 5)
    today = take_today(redis, store.shards[0].keys)
    for days_ago in (400, 401):
        put_back(redis, today, days_ago, store.shards[0].keys)
    await UsageMover(store, database).step()
    ever = Question("acme", range(day_number()), ("day",))
    assert list(await usage.add_up(store, database, ever)) == [(day_number(400),)]


async def test_a_groups_limit_covers_what_it_cost_before_the_limit_was_set(store, redis, database):
    await spend(store, 3 * DOLLAR, group="night")
    put_back(redis, take_today(redis, store.shards[0].keys), 2, store.shards[0].keys)
    await UsageMover(store, database).step()
    await spend(store, 2 * DOLLAR, group="night")
    for _ in range(2):
        await usage.set_group_limits(store, database, "acme", "night", GroupLimits(usd=7))
    await spend(store, DOLLAR, group="night")

    refused = await refusal(store, group="night", reserve_usd=DOLLAR + 1)
    assert "$6 of its usd limit of $7" in refused.message and refused.retry_after is None
    await drive.create(store, group="night", reserve_usd=DOLLAR)
    await drive.create(store, tenant="other", group="night", reserve_usd=9 * DOLLAR)
    await usage.set_group_limits(store, database, "acme", "night", GroupLimits())
    await drive.create(store, group="night", reserve_usd=9 * DOLLAR)


@pytest.mark.parametrize("limit", ["usd_per_day", "usd"])
async def test_a_dollar_limit_holds_under_a_thousand_creates_at_once(store, limit):
    if limit == "usd":
        await usage.set_group_limits(store, None, "acme", "night", GroupLimits(usd=0.1))
    else:
        await accounts.set_limits(store, "acme", "*", Limits(usd_per_day=0.1))
    plan = {"customer": "ann", "group": "night", "reserve_usd": DOLLAR // 100}
    made = await asyncio.gather(*(drive.create(store, **plan) for _ in range(1000)), return_exceptions=True)
    refused = [each for each in made if isinstance(each, TidewireError)]
    assert len(refused) == 990 and {(each.type, each.retry_after) for each in refused} == {
        ("budget_limit_error", 2)
    }


async def test_a_budget_that_is_spent_is_named_before_one_that_is_only_reserved(store):
    for _ in range(2):
        await accounts.set_limits(store, "acme", "ann", Limits(tokens_per_day=150, usd_per_day=1))
    await spend(store, DOLLAR, customer="ann")
    await drive.create(store, customer="ann")
    refused = await refusal(store, customer="ann", reserve_usd=1)
    assert "usd_per_day" in refused.message and "00:00 UTC" in refused.message


async def test_a_waiting_generation_holds_no_part_of_a_dollar_limit(store):
    await accounts.set_limits(store, "acme", "ann", Limits(usd_per_day=1))
    claim = await drive.running(store, customer="ann", reserve_usd=DOLLAR)
    assert (await refusal(store, customer="ann", reserve_usd=DOLLAR)).retry_after == 2
    await commits.send(store, drive.commit_of(claim, drive.pause_for("call")))
    await drive.create(store, customer="ann", reserve_usd=DOLLAR)


async def test_changing_the_default_limits_frees_held_work_without_a_scan(store, redis):
    await accounts.set_limits(store, "acme", "*", Limits(max_concurrent=0))
    await drive.beat(store, slots=500)
    held = [(await drive.create(store, customer=f"customer-{number}")).id for number in range(150)]
    scans = redis.info("commandstats").get("cmdstat_scan")
    assert store.offered == []
    await accounts.set_limits(store, "acme", "*", Limits())
    assert sorted(store.offered) == sorted(held) and redis.info("commandstats").get("cmdstat_scan") == scans
