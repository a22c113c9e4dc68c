"""The move as callers and operators see it, through real services."""

import asyncio
import contextlib
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness.processes import TIDEWIRE, eventually, free_port, run
from tests.harness.system import System, request
from tests.harness.viewers import watch, watch_sse

TEXT = "Nul \u0000, wave 🌊, line \u2028 and a \\u0000 spelt out."


@contextlib.contextmanager
def room_in_use(system, share):
    """Set Redis's limit so that this share of it is in use."""
    redis = system.redis.client
    redis.config_set("maxmemory", int(redis.info("memory")["used_memory"] / share))
    yield
    redis.config_set("maxmemory", 0)


async def leave_redis(system, *generations):
    """Results leave at once when Redis is short of room."""
    keys = [f"tidewire:gen:{generation['id']}" for generation in generations]
    with room_in_use(system, 0.62):
        await eventually(lambda: not system.redis.client.exists(*keys))


@pytest.fixture(scope="module")
def faulty(tmp_path_factory, postgres):
    """A system on PostgreSQL. Each test mends what it breaks."""
    with System(tmp_path_factory.mktemp("faulty"), database_url=postgres.url) as system:
        system.postgres, system.metrics_port = postgres, free_port()
        yield system.start(worker_flags=["--metrics-port", system.metrics_port])
        assert system.crashes() == []


@pytest.fixture
async def api(faulty):
    async with faulty.client() as client:
        yield client


async def test_callers_see_no_difference_after_the_move_or_after_redis_is_wiped(faulty, api):
    named = {"group": "night", "customer": "ann", "conversation": "chat"}
    body, key = request(text=TEXT, delta_chars=5), {"idempotency-key": "once"}
    first = await api.run(body, headers=key, follows="latest", **named)
    second = await api.run(follows="latest", **named)
    failed = await api.run(request(faults=[{"status": 400}]), group="night")
    deleted = await api.run(group="night")
    paths = [f"/v1/generations/{generation['id']}?wait=5" for generation in (first, second, failed)]
    paths += [f"/v1/generations?limit=1&after={generation['id']}" for generation in (deleted, failed, second)]
    paths += ["/v1/generations?group=night&customer=ann", "/v1/generations?status=failed"]
    paths += ["/v1/conversations/chat", f"/v1/generations/{second['id']}/request"]

    async def answers():
        return [await api.ok("GET", path) for path in paths]

    before, counts = await answers(), await api.ok("GET", "/v1/groups/night")
    assert before[0]["text"] == TEXT
    await leave_redis(faulty, first, second, failed, deleted)
    assert (await api.ok("GET", "/v1/groups/night"))["counts"] == counts["counts"]
    assert (await api.delete(f"/v1/generations/{deleted['id']}")).status_code == 204
    for change in (lambda: None, faulty.redis.client.flushall):
        change()
        assert await answers() == before
        assert (await api.get(f"/v1/generations/{deleted['id']}")).status_code == 404
        assert (await api.create(body, key, follows="latest", **named))["id"] == first["id"]
        (await watch(first)).assert_equals(first)
        (await watch_sse(api, first)).assert_equals(first)

    retried = await api.ended(await api.ok("POST", f"/v1/generations/{failed['id']}/retry"))
    third = await api.run(follows="latest", **named)
    assert (retried["status"], third["status"], third["follows"]) == ("completed", "completed", second["id"])
    assert len((await api.ok("GET", f"/v1/generations/{third['id']}/request"))["messages"]) == 5


async def metric(api, port, name):
    page = (await api.get(f"http://127.0.0.1:{port}/metrics")).text
    families = text_string_to_metric_families(page)
    return max(sample.value for family in families if family.name == name for sample in family.samples)


def rows_of(postgres, generation):
    return postgres.execute(f"SELECT status FROM generations WHERE id = '{generation['id']}'")


async def inspect(system, command, **settings):
    return await run(*TIDEWIRE, command, env=system.env(url=system.url, **settings), cwd=system.folder)


@pytest.mark.parametrize("fault", ["freeze", "kill"])
async def test_streams_go_on_and_results_wait_while_the_database_is_away(faulty, fault):
    postgres = faulty.postgres
    async with faulty.client() as api:
        old = await api.run(headers={"idempotency-key": f"old-{fault}"})
        await leave_redis(faulty, old)
        getattr(postgres, fault)()
        try:
            late_viewer = asyncio.create_task(watch(old))
            new = await api.create(headers={"idempotency-key": f"new-{fault}"}, conversation=fault)
            (await watch(new)).assert_equals(await api.ended(new))
            calls = [
                api.get(path) for path in (f"/v1/generations/{old['id']}", "/v1/generations", "/v1/groups/a")
            ]
            repeat = {"json": {"request": old["request"]}, "headers": {"idempotency-key": f"old-{fault}"}}
            calls.append(api.post("/v1/generations", **repeat))
            assert [response.status_code for response in await asyncio.gather(*calls)] == [503] * 4
            assert (await api.get("/readyz")).is_success
            await eventually(lambda: metric(api, faulty.metrics_port, "tidewire_archive_backlog"))
            if fault == "kill":
                doctor, status = await asyncio.gather(inspect(faulty, "doctor"), inspect(faulty, "status"))
                assert doctor.stdout.count("FAIL") == 1 and "FAIL database" in doctor.stdout
                assert "backlog of 1 " in doctor.stdout and "backlog of 1 " in status.stdout
        finally:
            postgres.thaw() if fault == "freeze" else postgres.start().wait_ready()
        (await late_viewer).assert_equals(old)
        await eventually(lambda: rows_of(postgres, new) == [("completed",)])


async def test_a_turn_whose_history_is_out_of_reach_gives_up_its_slot_and_runs_later(faulty, api):
    first = await api.run(keep_request=True)
    await leave_redis(faulty, first)
    await api.ok("PUT", "/v1/customers/held/limits", {"max_concurrent": 0})
    second = await api.create(follows=first["id"], customer="held")
    faulty.postgres.kill()
    try:
        await api.ok("PUT", "/v1/customers/held/limits", {"max_concurrent": 1})
        await api.until(second, lambda now: now["status"] == "in_progress")
        assert (await api.run(customer="held"))["status"] == "completed"
    finally:
        faulty.postgres.start().wait_ready()
    assert (await api.ended(second))["status"] == "completed"


async def test_a_database_that_takes_no_writes_is_still_read_and_loses_nothing(faulty):
    postgres = faulty.postgres
    async with faulty.client() as api:
        old = await api.run()
        await leave_redis(faulty, old)
        postgres.execute("ALTER TABLE generations ADD CONSTRAINT is_full CHECK (false) NOT VALID")
        new = await api.run(request(text="What only its tenant may read."))
        await eventually(lambda: "is_full" in faulty.logs() or faulty.redis.client.exists("tidewire:moving"))
        assert (await api.delete(f"/v1/generations/{old['id']}")).status_code == 503
        listed = (await api.ok("GET", "/v1/generations?limit=2"))["data"]
        assert [generation["id"] for generation in listed] == [new["id"], old["id"]]
        postgres.execute("ALTER TABLE generations DROP CONSTRAINT is_full")
        await eventually(lambda: rows_of(postgres, new) == [("completed",)])
    assert "only its tenant" not in faulty.logs()


async def test_another_process_archives_when_the_one_with_the_lease_freezes(faulty):
    faulty.add_api().wait_ready()
    holder = await eventually(lambda: faulty.redis.client.hget("tidewire:archive", "holder"))
    (frozen,) = [p for p in (*faulty.apis, *faulty.workers) if f".{p.popen.pid}.".encode() in holder]
    awake = next(api for api in faulty.apis if api is not frozen)
    frozen.freeze()
    try:
        async with faulty.client(url=f"http://127.0.0.1:{awake.port}") as api:
            ended = await api.cancel(await api.create(priority="batch"))
        await eventually(lambda: rows_of(faulty.postgres, ended) == [("cancelled",)])
    finally:
        frozen.thaw()


async def test_a_redis_that_cannot_work_is_named_once_and_not_as_a_passing_fault(faulty):
    faulty.redis.client.execute_command("ACL", "SETUSER", "mute", "on", ">pw", "~*", "resetchannels", "+@all")
    url = faulty.redis.url.replace("//", "//mute:pw@")
    for shown in await asyncio.gather(
        *(inspect(faulty, name, redis_url=url) for name in ("doctor", "status"))
    ):
        said = shown.stdout + shown.stderr
        assert shown.returncode != 0 and said.count("won't let Tidewire run PUBLISH") == 1
        assert "try again" not in said


async def test_no_service_starts_without_the_database_that_the_others_have(faulty):
    commands = (["api", "--port", free_port()], ["broadcaster", "--port", free_port()], ["worker"])
    how = {"env": faulty.env(database_url=""), "cwd": faulty.folder, "timeout": 30}
    for refused in await asyncio.gather(*(run(*TIDEWIRE, *command, **how) for command in commands)):
        assert refused.returncode != 0 and "TIDEWIRE_DATABASE_URL isn't set" in refused.stderr
        assert "Traceback" not in refused.stderr


async def test_a_full_redis_and_a_misspelt_setting_are_shown(faulty):
    async with faulty.client() as api:
        with room_in_use(faulty, 0.8):
            await eventually(lambda: metric(api, faulty.metrics_port, "tidewire_redis_too_full"))
            doctor, status = await asyncio.gather(
                inspect(faulty, "doctor", retension_s=60), inspect(faulty, "status")
            )
    failures = {line.split()[1]: line for line in doctor.stdout.splitlines() if line.startswith("FAIL")}
    assert doctor.returncode == 1 and set(failures) == {"settings", "redis"}
    assert "TIDEWIRE_RETENSION_S (did you mean TIDEWIRE_RETENTION_S?)" in failures["settings"]
    assert "too full to take" in failures["redis"] and "too full to take" in status.stdout


async def test_without_a_database_no_service_imports_sqlalchemy():
    services = "tidewire_api.service, tidewire_broadcaster.service, tidewire_worker.service"
    loaded = await run(sys.executable, "-c", f"import sys, {services}; print('sqlalchemy' in sys.modules)")
    assert loaded.stdout == "False\n", loaded.stderr
