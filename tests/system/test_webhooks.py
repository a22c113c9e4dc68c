import socket
import threading

import httpx
import pytest

from tests.conftest import WITH_TOOLS
from tests.harness.processes import eventually
from tests.harness.receiver import Receiver
from tests.harness.system import WEBHOOK_SECRET, request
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


async def test_a_redirect_is_not_followed_and_the_delivery_is_retried_even_once_the_result_is_gone(api, app):
    app.answer = lambda path, payload: (307, {"location": f"{app.url}/elsewhere"}, b"")
    done = await api.run(webhook_url=f"{app.url}/hook")
    failing = await api.until(done, lambda current: current["webhook"]["attempts"])
    assert (failing["webhook"]["state"], failing["webhook"]["last_status"]) == ("pending", 307)
    await api.delete(f"/v1/generations/{done['id']}")
    before = len(app.received)
    await eventually(lambda: len(app.received) > before)
    assert {(seen["path"], seen["id"]) for seen in app.received} == {("/hook", f"msg_{done['id']}")}


async def test_a_delivery_survives_the_death_of_its_worker(own, app):
    system, api = own(**WITH_TOOLS)
    killed = threading.Event()
    app.answer = lambda path, payload: killed.wait() and (200, {}, b"")
    done = await api.run(webhook_url=app.url)
    await eventually(lambda: app.received)
    system.workers[0].kill()
    killed.set()
    system.add_worker()
    await api.until(done, lambda current: current["webhook"]["state"] == "delivered")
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
        status, error = await webhooks.post(
            httpx.URL(f"https://{host}:{listener.getsockname()[1]}/"), "msg", b"{}"
        )
        await webhooks.close()
        assert status is None and "private" in error
        with pytest.raises(BlockingIOError):
            listener.accept()
