"""Browsers behind the shipped nginx configuration."""

import signal

import pytest

from tests.browser.helpers import down, in_the_browsers_loop
from tests.browser.nginx import front_door
from tests.harness.processes import eventually, free_port
from tests.harness.system import request

pytestmark = in_the_browsers_loop

LISTEN = """url => {
    window.events = [];
    window.source = new EventSource(url);
    source.onmessage = ({data}) => events.push(...JSON.parse(data).events);
}"""


@pytest.fixture
def nginx(system):
    process = front_door(system, free_port())
    yield process
    process.kill()


async def test_an_event_source_resumes_across_a_restart_of_the_api_and_stops_at_the_end(
    page, system, api, nginx
):
    created = await api.create(request(words=200, holds=[20]))
    door = f"http://127.0.0.1:{nginx.port}"
    await page.goto(f"{system.url}/healthz")
    await page.evaluate(LISTEN, created["events_url"].replace(system.url, door))
    await page.wait_for_function("() => events.some(event => event.delta)")
    with down(system.apis[-1]):
        await eventually(lambda: "/come-back" in nginx.log)
        refused = await api.get(f"{door}/v1/generations/{created['id']}/events")
    await api.release(created)
    await page.wait_for_function("() => source.readyState === EventSource.CLOSED")

    events = await page.evaluate("events")
    text = "".join(event.get("delta", {}).get("text", "") for event in events)
    assert text == (await api.ended(created))["text"]
    assert [event["type"] for event in events].index("generation.completed") == len(events) - 1
    assert (refused.status_code, refused.json()["error"]["type"]) == (503, "unavailable_error")


async def test_nginx_exits_when_asked_to_although_a_socket_is_open(page, system, api, nginx):
    created = await api.create(request(holds=[3]))
    url = created["ws_url"].replace(str(system.broadcasters[0].port), str(nginx.port), 1)
    await page.goto(f"{system.url}/healthz")
    await page.evaluate(
        "url => new Promise(heard => (window.socket = new WebSocket(url)).onmessage = heard)", url
    )
    nginx.signal(signal.SIGQUIT)
    assert await nginx.exited(timeout=10) == 0
    await api.cancel(created)
