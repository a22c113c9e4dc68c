"""For `archive.py`: fill databases, and time reads of them over HTTP.

The rows are copies of one real, short result, under different ids and names. They are skewed as real data
is: the older half is one huge group, one customer has a third of all, and one in a hundred has failed.
"""

import asyncio
import contextlib
import random
import time

from sqlalchemy import text

from bench.rig.measure import percentile, report, scratch
from tests.harness.processes import eventually
from tests.harness.system import System, request
from tidewire_core.archive.database import Database

CALLS = 200
_ID_DIGITS = str.maketrans("0189", "abcd")

_COPIES = text("""
    WITH RECURSIVE numbers(n) AS (
        SELECT CAST(1 AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n < :size
    )
    INSERT INTO generations
        (id, tenant, "order", status, revision, expires_ms, conversation, "group", customer, plan, record)
    SELECT
        'gen_aaaaaaaaaaaaaaaa' || replace(replace(replace(replace(
            CAST(10000000 + n AS TEXT), '0', 'a'), '1', 'b'), '8', 'c'), '9', 'd'),
        tenant, "order" - :size + n - 1, CASE WHEN n % 100 = 0 THEN 'failed' ELSE status END,
        revision, expires_ms, 'chat-' || (n / 50),
        CASE WHEN n <= :size / 2 THEN 'huge' ELSE 'job-' || (n / 1000) END,
        CASE WHEN n % 3 = 0 THEN 'big' ELSE 'customer-' || (n % 500) END, plan, record
    FROM numbers CROSS JOIN (SELECT * FROM generations LIMIT 1) AS original
""")
_COUNTS = text("""
    INSERT INTO group_counts SELECT tenant, "group", status, count(*) FROM generations
    WHERE "group" IS NOT NULL GROUP BY tenant, "group", status
""")


def id_of(number):
    return "gen_" + "a" * 16 + str(10_000_000 + number).translate(_ID_DIGITS)


async def fill(url, size):
    database = Database(url, "tidewire", accept=lambda _: asyncio.sleep(0))
    with scratch() as folder, System(folder, database_url=url) as system:
        async with system.start(broadcasters=0).client() as api:
            await api.run(request(words=40))
        await eventually(
            lambda: database.read(lambda sql: sql.scalar(text("SELECT count(*) FROM generations")))
        )
    await database.write(lambda sql: (sql.execute(_COPIES, {"size": size}), sql.execute(_COUNTS)), 600)
    if database.kind == "postgresql":  # autovacuum would have done this as the rows came
        await database.read(lambda sql: sql.execute(text("VACUUM ANALYZE")), 600)
    database.close()


def reads(size):
    """For each kind of read, a maker of paths."""

    def number():
        return random.randint(1, size)

    def page(**filters):
        query = "&".join(f"{name}={value}" for name, value in filters.items())
        return f"/v1/generations?{query}"

    return {
        "a get": lambda: f"/v1/generations/{id_of(number())}",
        "a page": page,
        "by status": lambda: page(status="failed"),
        "by conversation": lambda: page(conversation=f"chat-{number() // 50}"),
        "by customer": lambda: page(customer=f"customer-{number() % 500}"),
        "by the huge group": lambda: page(group="huge"),
        "by that group and status": lambda: page(group="huge", status="failed"),
        "by that group and a customer": lambda: page(group="huge", customer=f"customer-{number() % 500}"),
        "by the big customer and a conversation": lambda: page(
            customer="big", conversation=f"chat-{number() // 50}"
        ),
        "the huge group's counts": lambda: "/v1/groups/huge",
    }


async def time_ms(api, path):
    started = time.perf_counter()
    response = await api.get(path)
    assert response.is_success, response.text
    return (time.perf_counter() - started) * 1000


async def measure_reads(engine, urls):
    """The sizes take turns, call by call, so that both meet the same noise."""
    async with contextlib.AsyncExitStack() as stack:
        clients = {}
        for size, url in urls.items():
            system = stack.enter_context(System(stack.enter_context(scratch()), database_url=url))
            clients[size] = await stack.enter_async_context(system.start(workers=0, broadcasters=0).client())
            assert sum((await clients[size].ok("GET", "/v1/groups/huge"))["counts"].values()) == size // 2
        for kind in reads(1):
            found = {size: [] for size in urls}
            for _ in range(CALLS + 5):
                for size, api in clients.items():
                    found[size].append(await time_ms(api, reads(size)[kind]()))
            figures = (
                f"{size}: {percentile(ms[5:], 0.5):.1f}, {percentile(ms[5:], 0.99):.1f}"
                for size, ms in found.items()
            )
            report(f"{engine}: {kind}, ms at p50 and p99", "; ".join(figures))
