"""Who cost most yesterday among 10,000 customers, and 1,000 creates at once under a dollar limit."""

import asyncio
import json
import statistics
import time
from collections import Counter

from bench.rig.measure import percentile, report, scratch
from bench.rig.sockets import in_batches
from bench.rig.stacks import tidewire
from tests.harness.postgres import Postgres
from tests.harness.processes import eventually
from tests.harness.system import KEY, NEW_MODEL, OLD_MODEL, request
from tests.metering.days import day_name, past_days_in, put_back, take_today

LIMIT_USD = 1


async def drained(ours, group):
    async def none_live():
        counts = (await ours.call("GET", f"/v1/groups/{group}"))["counts"]
        return not counts["queued"] + counts["in_progress"]

    await eventually(none_live, 90)


async def make_a_day(ours, customers):
    """One real generation for each customer, with answers of many lengths."""

    def create(number):
        body = request(model=(NEW_MODEL, OLD_MODEL)[number % 2], words=1 + number % 50, delta_chars=400)
        return ours.create(body, customer=f"customer-{number}", group="day")

    await in_batches(map(create, range(customers)), 100)
    await drained(ours, "day")
    return take_today(ours.system.redis.client)


async def time_question(ours, where, customers):
    """From the request to the last byte of the reply. Returns the answer."""
    path = f"/v1/usage?group_by=customer&since={day_name(1)}&until={day_name(1)}"
    for rows, limit in ((min(10, customers), "&limit=10"), (customers, "")):
        times = []
        for _ in range(30):
            started = time.monotonic()
            async with ours.http.get(ours.system.url + path + limit, headers={"x-api-key": KEY}) as response:
                body = await response.read()
            times.append((time.monotonic() - started) * 1000)
        answer = json.loads(body)
        assert len(answer["data"]) == rows and answer["attempts"] == customers
        report(
            f"{where}: the dearest {rows} of {customers}, ms: p50; p90",
            f"{statistics.median(times):.0f}; {percentile(times, 0.9):.0f}",
        )
    return answer


async def rush(ours, creates, path, limit, **owner):
    """Each answer fills its max_tokens, so that spending comes as near to the limit as it can."""
    await ours.call("PUT", path, {limit: LIMIT_USD})

    async def create():
        body = {"request": request(words=2000, delta_chars=400, extra={"max_tokens": 500}), **owner}
        url = f"{ours.system.url}/v1/generations"
        async with ours.http.post(url, json=body, headers={"x-api-key": KEY}) as response:
            return response.status

    statuses = Counter(await asyncio.gather(*(create() for _ in range(creates))))
    await drained(ours, owner["group"])
    spent = (await ours.call("GET", f"/v1/usage?group={owner['group']}"))["cost_usd"]
    report(
        f"{creates} creates at once, {limit} {LIMIT_USD}: taken; refused; dollars spent",
        f"{statuses[202]}; {statuses[429]}; {spent:.4f}",
    )
    assert statuses[202] + statuses[429] == creates and spent <= LIMIT_USD


async def main(runs, customers=10_000, creates=1000):
    async with tidewire() as ours:
        redis = ours.system.redis.client
        day = await make_a_day(ours, customers)
        put_back(redis, day, days_ago=1)
        expected = await time_question(ours, "Redis alone", customers)
        await rush(ours, creates, "/v1/customers/rushed/limits", "usd_per_day", customer="rushed", group="a")
        await rush(ours, creates, "/v1/groups/b/limits", "usd", group="b")

    with scratch() as folder, Postgres(folder).wait_ready() as postgres:
        for engine, url in (("SQLite", f"sqlite:///{folder}/usage.db"), ("PostgreSQL", postgres.url)):
            async with tidewire(workers=0, database_url=url) as ours:
                put_back(redis := ours.system.redis.client, day, days_ago=1)
                await eventually(lambda redis=redis: not past_days_in(redis), 60)
                assert await time_question(ours, engine, customers) == expected
