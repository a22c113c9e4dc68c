import asyncio
import socket
import threading
import time
from email.utils import formatdate

import httpx
import pytest

from tests.conftest import WITH_TOOLS
from tests.harness.processes import eventually
from tests.harness.receiver import Receiver
from tests.harness.system import OTHER_KEY, WEBHOOK_SECRET, request
from tests.harness.tools import call
from tests.unit.servers import Scripted
from tidewire_core.service.settings import Settings
from tidewire_core.store.store import Store
from tidewire_worker.webhooks.delivery import Webhooks


@pytest.fixture
def app():
    with Receiver() as server:
        yield server


async def test_each_end_is_delivered_signed(api, app):
    options = {"webhook_url": f"{app.url}/hook", "metadata": {"n": 2**70}, "customer": "c", "group": "hooks"}
    ends = [await api.run(**options), await api.run(request(faults=[{"status": 400}]), **options)]
    ends.append(await api.cancel(await api.create(request(delay=60), **options)))
    for done in ends:
        (seen,) = await eventually(lambda done=done: app.about(done))
        fields = (
            "id",
            "status",
            "stop_reason",
            "error",
            "usage",
            "metadata",
            "conversation",
            "customer",
            "group",
        )
        data = {name: done[name] for name in fields}
        assert seen["payload"] == {
            "type": f"generation.{done['status']}",
            "timestamp": done["ended_at"],
            "data": data,
        }
        await api.until(done, lambda current: current["webhook"]["state"] == "delivered")


def next_try_in_s(system, generation):
    return system.redis.client.zscore("tidewire:webhooks", generation["id"]) / 1000 - time.time()


async def tried(api, generation):
    return (await api.until(generation, lambda current: current["webhook"]["attempts"]))["webhook"]


async def test_a_redirect_is_not_followed_and_the_delivery_is_retried_even_once_the_result_has_expired(
    api, app
):
    app.answer = lambda path, payload: (307, {"location": f"{app.url}/elsewhere"}, b"")
    done = await api.run(webhook_url=f"{app.url}/hook", retention=1)
    await eventually(lambda: app.received)
    await eventually(lambda: not api.system.redis.client.exists(f"tidewire:gen:{done['id']}"))
    before = len(app.received)
    await eventually(lambda: len(app.received) > before)
    assert {(seen["path"], seen["id"]) for seen in app.received} == {("/hook", f"msg_{done['id']}")}
    await api.delete(f"/v1/generations/{done['id']}")


async def test_nothing_is_sent_after_a_delete(api, app):
    app.answer = lambda path, payload: (500, {"retry-after": 2}, b"")
    deleted = await api.run(webhook_url=app.url, metadata={"name": "private"})
    assert await tried(api, deleted) == {
        "state": "pending",
        "attempts": 1,
        "last_status": 500,
        "last_error": "HTTP 500",
    }
    assert (await api.delete(f"/v1/generations/{deleted['id']}")).is_success
    app.answer = lambda path, payload: (500, {"retry-after": 3}, b"")
    later = await api.run(webhook_url=app.url)
    await tried(api, later)
    app.answer = lambda path, payload: (200, {}, b"")
    await eventually(lambda: len(app.about(later)) == 2)  # by which time the other's retry was due
    assert len(app.about(deleted)) == 1
    assert api.system.redis.client.keys(f"*{deleted['id']}*") == []


async def test_a_410_ends_the_delivery(api, app):
    app.answer = lambda path, payload: (410, {}, b"")
    done = await api.run(webhook_url=app.url)
    assert await tried(api, done) == {
        "state": "failed",
        "attempts": 1,
        "last_status": 410,
        "last_error": "HTTP 410",
    }
    assert not api.system.redis.client.exists(f"tidewire:webhook:{done['id']}")


@pytest.mark.parametrize("as_date", [False, True])
async def test_retry_after_sets_the_next_try(api, app, as_date):
    wait = formatdate(time.time() + 600, usegmt=True) if as_date else 600
    app.answer = lambda path, payload: (429, {"retry-after": wait}, b"")
    done = await api.run(webhook_url=app.url)
    await tried(api, done)
    assert 500 < next_try_in_s(api.system, done) <= 600
    await api.delete(f"/v1/generations/{done['id']}")


async def test_a_receivers_cookie_is_not_sent_with_the_next_delivery(api, app):
    app.answer = lambda path, payload: (200, {"set-cookie": "session=acme"}, b"")
    for _ in range(2):
        await tried(api, await api.run(webhook_url=app.url))
    assert [seen["headers"].get("cookie") for seen in app.received] == [None, None]


async def test_each_pause_is_announced_with_its_calls_and_an_id_of_its_own(api, app):
    body = request(tools=[[call("refund", order=1)], [call("refund", order=2)]])
    created = await api.create(body, run_tools=["refund"], webhook_url=app.url, customer="c")
    for number in (1, 2):
        await eventually(lambda number=number: len(app.received) == number)
        waiting, payload = await api.fetch(created), app.received[-1]["payload"]
        assert (payload["type"], payload["data"]["status"]) == (
            "generation.requires_action",
            "requires_action",
        )
        assert (payload["data"]["id"], payload["data"]["customer"]) == (created["id"], "c")
        (pending,) = payload["data"]["pending_calls"]
        assert [pending] == waiting["pending_calls"] and pending["input"] == {"order": number}
        await api.ok(
            "POST", f"/v1/generations/{created['id']}/calls/{pending['tool_use_id']}", {"approve": True}
        )
    await api.until(created, lambda current: current["webhook"]["state"] == "delivered")
    assert app.received[2]["payload"]["type"] == "generation.completed"
    assert len({seen["id"] for seen in app.received}) == 3


async def test_a_slow_receiver_holds_up_no_other_tenant_and_a_delivery_survives_its_worker(own, app):
    system, api = own(workers=0, broadcasters=0, redis_flags=["--appendfsync", "no"], **WITH_TOOLS)
    killed = threading.Event()
    app.answer = lambda path, payload: killed.wait() and (200, {}, b"")
    async with Scripted() as silent, system.client(OTHER_KEY) as other:
        for _ in range(110):
            await asyncio.gather(*(api.create(webhook_url=silent.url, group="slow") for _ in range(10)))
        await api.ok("POST", "/v1/groups/slow/cancel")
        worker = system.add_worker()
        await eventually(lambda: len(silent.seen) >= 500)
        done = await other.run(webhook_url=app.url)
        await eventually(lambda: app.received)
        # None of the slow receiver's has had to time out to make room.
        assert not any(writer.is_closing() for writer in silent.writers)

        worker.kill()
        killed.set()
        assert 0 < next_try_in_s(system, done) <= 15
        system.redis.client.zadd("tidewire:webhooks", {done["id"]: 0})  # as if that lease had run out
        system.add_worker()
        await other.until(done, lambda current: current["webhook"]["state"] == "delivered")
        assert len(app.received) == 2


async def test_a_loopback_target_that_is_not_allowed_is_refused_at_create(api, app):
    url = f"https://localhost:{app.server_port}/"
    refused = await api.post("/v1/generations", json={"request": request(), "webhook_url": url})
    assert refused.status_code == 400 and "ALLOW_HOSTS" in refused.text


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
async def test_the_guard_checks_the_address_that_is_dialled(host):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        webhooks = Webhooks(Store(Settings.model_construct(webhook_secret=WEBHOOK_SECRET)))
        status, error, _ = await webhooks.post(
            httpx.URL(f"https://{host}:{listener.getsockname()[1]}/"), "msg", b"{}"
        )
        await webhooks.close()
        assert status is None and "private" in error
        with pytest.raises(BlockingIOError):
            listener.accept()
