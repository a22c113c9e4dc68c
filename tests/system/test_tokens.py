"""What a viewer token shows and how long it holds a socket."""

import asyncio
import json

import jwt
import pytest

from tests.harness.processes import eventually
from tests.harness.system import SECRET, request
from tests.harness.viewers import View, close_code, open_socket, receive, send, watch, watch_sse


@pytest.mark.parametrize("view", ["full", "text"])
async def test_a_token_gets_an_errors_type_and_the_key_gets_upstreams_words(api, system, view):
    details = {"error_code": "PRIVATE-code"}
    faults = [
        {"status": 500, "error": {"type": "api_error", "message": "PRIVATE organisation"}},
        {"status": 400, "error": {"type": "invalid_request_error", "message": "PRIVATE", "details": details}},
    ]
    done = await api.run(request(faults=faults), viewer={"view": view})
    path = f"/v1/generations/{done['id']}"
    assert done["error"]["message"] == "PRIVATE"
    assert "PRIVATE organisation" in (await api.get(f"{path}/events")).text

    views = [await watch(done), await watch_sse(api, done)]
    assert all(view.of("generation.retrying") for view in views)
    async with system.client(done["token"]) as viewer:
        shown = await viewer.fetch(done)
        chunks = (await viewer.get(f"{path}/events?format=ai-sdk")).text
    system.redis.client.delete(f"tidewire:log:{done['id']}")
    views.append(await watch(done))
    assert shown["error"]["type"] == "invalid_request_error" and shown["error"]["message"] in chunks
    assert all(view.end["error"] == shown["error"] for view in views)
    assert "PRIVATE" not in json.dumps([shown, chunks, *(view.events for view in views)])


async def test_a_token_that_the_first_release_issued_is_still_valid(api, system):
    done = await api.run()
    claims = {"aud": "tidewire", "grant": ["acme", done["id"], None, False, "text"]}
    async with system.client(jwt.encode(claims, SECRET)) as viewer:
        assert (await viewer.fetch(done))["text"] == done["text"]


async def test_a_token_holds_a_socket_open_only_while_its_generation_exists(api, system):
    process = system.add_broadcaster(token_timeout_s=1).wait_ready()
    url = f"ws://127.0.0.1:{process.port}/v1/ws"
    kept, before, after = [await api.run() for _ in range(3)]
    during = await api.create(request(holds=[1]))
    await api.delete(f"/v1/generations/{before['id']}")
    idle, *doomed = [await View().open(generation, url) for generation in (kept, before, after, during)]
    await View().read(idle)
    await View().read(doomed[1])
    await View().read(doomed[2], lambda view: view.text)
    for generation in (after, during):
        await api.delete(f"/v1/generations/{generation['id']}")
    assert await asyncio.gather(*map(close_code, doomed)) == [1008] * 3
    await send(idle, type="ping")
    assert await receive(idle) == {"type": "pong"}
    await idle.close()
    process.kill()


async def test_invalid_utf8_in_a_text_message_closes_the_socket(system):
    async with open_socket(system.socket_url()) as socket:
        await socket.send([b'{"type": "ping", "x": "\xc3', b'\xa9"}'], text=True)
        assert await receive(socket) == {"type": "pong"}
        await socket.send(b'"\xff"', text=True)
        assert await close_code(socket) == 1007


async def test_a_brief_visit_puts_off_the_cancelling_of_an_unwatched_generation(api, system):
    created = await api.create(request(holds=[1]), on_unwatched="cancel")
    await api.speaking(created)

    def deadline():
        return system.redis.client.zscore("tidewire:unwatched", created["id"])

    for number in (0, 1):
        before = deadline()
        async with View().open(created, system.socket_url(number)) as socket:
            await View().read(socket, lambda view: view.text)
        await eventually(lambda before=before: deadline() > before, 5)
    await api.cancel(created)
