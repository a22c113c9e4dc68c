"""Redis that is cut off, slow, restarted, replaced or full."""

import asyncio

import pytest
import trustme

from tests.faults.test_workers import STALL, TEXT, check_ends
from tests.harness.processes import eventually, free_port
from tests.harness.sentinel import Failover
from tests.harness.system import System, request
from tests.harness.viewers import View, watch, watch_sse


async def start_streaming(api, seconds):
    """Two generations that last this long, one watched over WebSocket and one over SSE."""
    script = {"text": TEXT, "delta_chars": 2, "rate": len(TEXT) / 2 / seconds, "holds": [1]}
    made = [await api.create(request(**script)) for _ in range(2)]
    views = [View(), View()]
    viewers = [
        asyncio.create_task(watch(made[0], view=views[0])),
        asyncio.create_task(watch_sse(api, made[1], views[1])),
    ]
    await eventually(lambda: all(view.text for view in views))
    await api.release(*made)
    return made, viewers


async def assert_unharmed(api, made, viewers):
    await asyncio.gather(*viewers)

    async def ready():
        return (await api.get("/readyz")).is_success

    await eventually(ready)
    for generation, done in zip(made, await check_ends(api, made, viewers), strict=True):
        assert (done["status"], done["text"], len(await api.upstream(generation))) == ("completed", TEXT, 1)
    assert (await api.run())["status"] == "completed"


async def test_cut_slow_and_half_open_connections_lose_nothing(own):
    system, api = own(proxied=True)
    made, viewers = await start_streaming(api, 6)
    for _ in range(5):
        system.proxy.cut()
        await asyncio.sleep(0.3)
    system.proxy.delay = 0.3
    await asyncio.sleep(1.5)
    system.proxy.delay = 0
    system.proxy.go_half_open()
    await assert_unharmed(api, made, viewers)


async def test_an_outage_of_30_seconds_costs_no_second_request_and_drops_no_viewer(own):
    system, api = own(proxied=True, workers=2)
    ends_during, outlasts = await start_streaming(api, 5), await start_streaming(api, 34)
    system.proxy.go_down()
    await asyncio.sleep(0.1)
    refused = await api.post("/v1/generations", json={"request": request()})
    assert (refused.status_code, refused.json()["error"]["type"]) == (503, "unavailable_error")
    for port in (system.apis[0].port, system.broadcasters[0].port):
        assert [
            (await api.get(f"http://127.0.0.1:{port}/{path}")).status_code for path in ("healthz", "readyz")
        ] == [200, 503]
    await asyncio.sleep(30)
    system.proxy.come_back()
    await assert_unharmed(api, *ends_during)
    await assert_unharmed(api, *outlasts)


async def test_a_reply_lost_after_its_write_repeats_nothing(own):
    system, api = own(proxied=True)
    for marker in (b"_create", b"_claim", b"_append", b"_commit", b'"finish":"completed"'):
        system.proxy.lose_reply_to = marker
        created = await api.create(request(text=TEXT, rate=50), customer="c")
        view, done = await watch(created), await api.ended(created)
        view.assert_equals(done)
        assert system.proxy.lose_reply_to is None
        assert (done["text"], len(await api.upstream(created)), view.of("generation.reset")) == (TEXT, 1, [])
    assert (
        len((await api.ok("GET", "/v1/generations"))["data"])
        == (await api.ok("GET", "/v1/usage"))["attempts"]
        == 5
    )


async def test_lost_publishes_are_repaired_even_when_only_the_last_is_lost(own):
    system, api = own(proxied=True)
    for pattern in (rb"\.end ", rb"\.[357]\.\w+ \[", rb":frames:"):
        system.proxy.drop_publishes, system.proxy.dropped = pattern, 0
        await assert_unharmed(api, *await start_streaming(api, 1.5))
        assert system.proxy.dropped
    system.proxy.drop_publishes, system.proxy.dropped = rb":control:", 0
    created = await api.create(request(faults=[STALL]))
    await api.speaking(created)
    assert (await api.cancel(created))["status"] == "cancelled" and system.proxy.dropped


@pytest.mark.parametrize("lost", ["nothing", "frames", "the claim", "the end"])
async def test_a_restart_with_or_without_its_tail(own, lost):
    system, api = own()
    if lost == "the claim":
        system.workers[0].freeze()
    created = await api.create(request(text=TEXT, delta_chars=2, rate=100, holds=[4, 60]))
    size = system.redis.aof.stat().st_size
    system.workers[0].thaw()
    view = View()
    viewer = asyncio.create_task(watch(created, view=view))
    await eventually(lambda: len(view.text) == 8)
    if lost != "the claim":
        size = system.redis.aof.stat().st_size
    await api.release(*[created] * (2 if lost == "the end" else 1))
    await eventually(lambda: view.end if lost == "the end" else len(view.text) == 120)
    system.redis.kill()
    system.redis.crash_back_to(system.redis.aof.stat().st_size if lost == "nothing" else size)
    await api.release(created)
    if lost != "nothing":
        await eventually(lambda: "Redis lost writes" in system.workers[0].log)
    await assert_unharmed(api, [created], [viewer])
    (await watch(created)).assert_equals(await api.fetch(created))
    assert bool(view.of("generation.reset")) == (lost in ("frames", "the claim"))
    assert (await api.ok("GET", "/v1/usage"))["attempts"] == 2


async def test_an_end_that_was_lost_with_its_claim_is_stored_again_and_not_run_again(own):
    system, api = own(workers=0)
    created = await api.create(request(text=TEXT))
    size = system.redis.aof.stat().st_size
    first = system.add_worker()
    view = await watch(created)
    system.add_worker().wait_ready()
    first.freeze()
    system.redis.crash_back_to(size)
    key = f"tidewire:gen:{created['id']}"
    await system.redis.answering()
    await eventually(lambda: system.redis.client.hget(key, "phase") not in (b"waiting", b"offered"))
    first.thaw()
    view.assert_equals(await api.ended(created))
    assert len(await api.upstream(created)) == 1


@pytest.mark.parametrize("rival", ["a cancel", "its deadline"])
async def test_nothing_ends_a_generation_before_its_worker_can_store_a_lost_end_again(own, rival):
    system, api = own(workers=0)
    created = await api.create(request(text=TEXT))
    size, key = system.redis.aof.stat().st_size, f"tidewire:gen:{created['id']}"
    worker = system.add_worker()
    view = await watch(created)
    worker.freeze()
    system.redis.crash_back_to(size)
    await system.redis.answering()
    redis = system.redis.client
    if rival == "a cancel":
        cancelling = asyncio.create_task(api.cancel(created))
        await eventually(lambda: any(redis.hmget(key, "cancel", "ended")))
    else:
        redis.zadd("tidewire:deadlines", {created["id"]: 1})
        await eventually(lambda: redis.zscore("tidewire:deadlines", created["id"]) != 1)
    worker.thaw()
    done = await api.ended(created)
    view.assert_equals(done)
    assert done["text"] == TEXT and (await api.ok("GET", "/v1/usage"))["attempts"] == 1
    if rival == "a cancel":
        assert (await cancelling)["status"] == "completed"


@pytest.mark.parametrize("workers", [0, 1])
async def test_a_cancel_just_after_a_restart_ends_queued_work_that_no_worker_had(own, workers):
    system, api = own(workers=workers)
    for worker in system.workers:
        worker.freeze()
    created = await api.create()
    system.redis.crash_back_to(system.redis.aof.stat().st_size)
    await system.redis.answering()
    cancelling = asyncio.create_task(api.cancel(created))
    await eventually(
        lambda: any(system.redis.client.hmget(f"tidewire:gen:{created['id']}", "cancel", "ended"))
    )
    for worker in system.workers:
        worker.thaw()
    assert (await cancelling)["status"] == "cancelled"
    assert await api.upstream(created) == []


async def test_an_evicted_log_never_turns_into_a_short_answer(own):
    system, api = own(redis_flags=["--maxmemory-policy", "allkeys-lru", "--appendonly", "no"])
    await eventually(
        lambda: all("maxmemory-policy is allkeys-lru" in process.log for process in system.processes[2:])
    )
    assert "appendonly is off" in system.workers[0].log
    made, viewers = await start_streaming(api, 2)
    system.redis.client.delete(*(f"tidewire:log:{generation['id']}" for generation in made))
    await assert_unharmed(api, made, viewers)
    (await watch(made[0])).assert_equals(await api.fetch(made[0]))


async def test_a_flushed_broker_queue_loses_no_work(own):
    system, api = own()
    system.workers[0].freeze()
    made = [await api.create() for _ in range(5)]
    await eventually(lambda: system.redis.client.delete("tidewire:celery:interactive"))
    system.workers[0].thaw()
    for generation in made:
        assert (await api.ended(generation))["status"] == "completed"
        assert len(await api.upstream(generation)) == 1


async def test_a_worker_that_starts_during_an_outage_is_ready_after_it(own):
    system, api = own(proxied=True, workers=0)
    system.proxy.go_down()
    worker = system.add_worker(broker_url=system.redis.url)
    await eventually(lambda: any(client["cmd"] == "brpop" for client in system.redis.client.client_list()))
    await asyncio.sleep(5)  # longer than one call is tried for
    system.proxy.come_back()
    await eventually(worker.is_ready)
    assert (await api.run())["status"] == "completed"


async def test_a_filling_redis_refuses_background_work_then_interactive_and_finishes_what_runs(own):
    system, api = own()
    client = system.redis.client
    made, viewers = await start_streaming(api, 3)
    client.setrange("ballast", 20_000_000, "x")  # with no buffer of that size, to be freed at some moment

    async def statuses(fill):
        client.config_set("maxmemory", int(client.info("memory")["used_memory"] / fill))
        bodies = ({"request": request(), "priority": priority} for priority in ("background", "interactive"))
        return [(await api.post("/v1/generations", json=body)).status_code for body in bodies]

    assert await statuses(0.5) == [202, 202]
    assert await statuses(0.78) == [503, 202]
    assert await statuses(1.2) == [503, 503]
    assert [done["text"] for done in await check_ends(api, made, viewers)] == [TEXT] * 2
    client.delete("ballast")
    assert (await api.run())["status"] == "completed"
    await eventually(lambda: not system.busy_keys())


@pytest.mark.parametrize(
    ("setting", "complaint"), [("maxmemory", "OutOfMemory"), ("min-replicas-to-write", "NOREPLICAS")]
)
async def test_workers_that_connect_while_redis_refuses_writes_stay_up(own, setting, complaint):
    system, api = own(proxied=True)
    made, viewers = await start_streaming(api, 4)
    system.redis.client.config_set(setting, 1)
    system.proxy.cut()
    system.add_worker()
    await eventually(lambda: all(complaint in worker.log for worker in system.workers))
    await asyncio.sleep(1.5)
    system.redis.client.config_set(setting, 0)
    await eventually(lambda: all(worker.is_ready() for worker in system.workers))
    await assert_unharmed(api, made, viewers)
    assert "worker stopping" not in system.logs()


async def test_two_deployments_on_one_redis_share_nothing(own):
    first, api = own()
    _, other = own(redis_url=first.redis.url, prefix="second", workers=0)
    waiting, done = await other.create(), await api.run()
    assert (await other.get(f"/v1/generations/{done['id']}")).status_code == 404
    assert (
        await other.get(f"/v1/generations/{done['id']}", headers={"authorization": f"Bearer {done['token']}"})
    ).status_code == 401
    assert (await other.fetch(waiting, wait=0.5))["status"] == "queued"
    assert {key.split(b":")[0] for key in first.redis.client.scan_iter()} == {b"tidewire", b"second"}


async def test_a_sentinel_failover_loses_nothing(tmp_path):
    with System(tmp_path, proxied=True) as system:
        failover = await Failover(system).start()
        async with system.start().client() as api:
            made, viewers = await start_streaming(api, 5)
            await failover.kill_master()
            await assert_unharmed(api, made, viewers)
        assert system.redis.client.hget(f"tidewire:gen:{made[0]['id']}", "status") == b"completed"
        assert system.crashes() == []


async def test_redis_over_tls_is_used_only_with_a_trusted_certificate(tmp_path):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        pem := tmp_path / "server.pem"
    )
    flags = ["--tls-port", port, "--tls-cert-file", pem, "--tls-key-file", pem, "--tls-auth-clients", "no"]
    url = f"rediss://127.0.0.1:{port}/0"
    with System(tmp_path, redis_flags=flags, redis_url=f"{url}?ssl_ca_certs={tmp_path / 'ca.pem'}") as system:
        distrustful = system.add_worker(redis_url=url)
        system.processes.remove(distrustful)
        try:
            async with system.start().client() as api:
                await assert_unharmed(api, *await start_streaming(api, 0.5))
            await eventually(lambda: "CERTIFICATE_VERIFY_FAILED" in distrustful.log)
            assert "worker ready" not in distrustful.log
        finally:
            distrustful.kill()
