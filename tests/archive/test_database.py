"""The schema, and how trouble with the database reaches a caller."""

import asyncio
import contextlib
import multiprocessing
import stat
import threading
from concurrent.futures import ProcessPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, insert, select, text

from tests.harness.postgres import Postgres
from tests.harness.processes import eventually
from tidewire.errors import SetupError, Unavailable
from tidewire_core.archive import schema, tables
from tidewire_core.archive.database import Database


def database_at(url, prefix="tidewire"):
    return Database(url, prefix, accept=lambda _: asyncio.sleep(0))


def count_trees(sql):
    return sql.scalar(select(func.count()).select_from(tables.trees))


async def test_the_migrations_build_the_tables_that_the_queries_use(new_database):
    def differences(sql):
        context = MigrationContext.configure(sql, opts={"version_table": schema.VERSION_TABLE})
        return context.get_current_revision(), compare_metadata(context, tables.metadata)

    assert await database_at(new_database()).read(differences) == (str(schema.REVISION), [])


def open_with_the_others(url, barrier):
    barrier.wait()
    return asyncio.run(database_at(url).open())


def test_ten_processes_that_start_at_once_agree_on_one_schema(new_database):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with context.Manager() as manager, ProcessPoolExecutor(10, context) as pool:
        identities = set(pool.map(open_with_the_others, [new_database()] * 10, [manager.Barrier(10)] * 10))
    assert len(identities) == 1


async def test_a_database_of_another_deployment_or_a_newer_version_is_refused(new_database):
    url = new_database()
    await database_at(url).open()
    with pytest.raises(SetupError, match="TIDEWIRE_PREFIX is tidewire"):
        await database_at(url, "staging").open()
    await database_at(url).write(lambda sql: sql.execute(text("UPDATE tidewire_schema SET version_num = 99")))
    with pytest.raises(SetupError, match="newer Tidewire"):
        await database_at(url).open()


async def test_writers_take_turns_and_a_failed_write_leaves_nothing(new_database):
    url = new_database()

    def add_one(sql):
        sql.execute(insert(tables.trees).values(root=str(count_trees(sql)), expires_ms=0, due_ms=0))

    def add_one_and_fail(sql):
        add_one(sql)
        sql.execute(text("SELECT no_such_column FROM trees"))

    first, second = database_at(url), database_at(url)
    await first.open()
    await asyncio.gather(*(database.write(add_one, 30) for database in [first, second] * 10))
    with pytest.raises(Unavailable):
        await first.write(add_one_and_fail)
    assert await first.read(count_trees) == 20


async def test_a_frozen_or_dead_server_is_unavailable_until_it_is_back(tmp_path):
    with Postgres(tmp_path, fsync="off").wait_ready() as postgres:
        database = database_at(postgres.url)
        await database.open()
        for stop, start in (postgres.freeze, postgres.thaw), (postgres.kill, postgres.start):
            stop()
            reads = [database.read(count_trees, 0.2) for _ in range(10)]
            outcomes = await asyncio.gather(*reads, return_exceptions=True)
            assert all(isinstance(outcome, Unavailable) for outcome in outcomes)
            start()
            postgres.wait_ready()
            assert await database.read(count_trees, 30) == 0


async def test_a_writer_that_freezes_in_the_middle_of_a_batch_loses_its_lock(postgres):
    url, frozen, thawed = postgres.new_database(), threading.Event(), threading.Event()

    def freeze_in_a_pipeline(sql):
        driver = sql.connection.driver_connection
        with driver.pipeline():
            driver.execute("INSERT INTO trees VALUES ('lost', 0, 0) RETURNING root").fetchall()
            frozen.set()
            thawed.wait()

    async def another_can_write():
        with contextlib.suppress(Unavailable):
            return await database_at(url).write(count_trees, 0.5) == 0

    stuck = asyncio.create_task(database_at(url).write(freeze_in_a_pipeline, 60))
    try:
        await eventually(frozen.is_set)
        await eventually(another_can_write)
    finally:
        thawed.set()
        await asyncio.gather(stuck, return_exceptions=True)
    assert await database_at(url).read(count_trees) == 0


async def test_a_sqlite_file_is_private_and_a_bad_url_is_named(tmp_path):
    await database_at(f"sqlite:///{tmp_path}/new/tidewire.db").open()
    assert {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "new").iterdir()} == {0o600}
    for url in ("sqlite:///:memory:", f"sqlite:///{tmp_path}/new/tidewire.db/x", "postgresql://a:b@c:d/e"):
        with pytest.raises(SetupError, match="TIDEWIRE_DATABASE_URL"):
            database_at(url)
