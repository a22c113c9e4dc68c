"""The API's and the broadcaster's limits, keep-alives and shutdown."""

import asyncio
import contextlib

import psutil
import pytest
from websockets.exceptions import ConnectionClosed

from tests.harness.processes import eventually
from tests.harness.system import request
from tests.harness.viewers import (
    View,
    close_code,
    narrow_socket,
    open_socket,
    receive,
    send,
    watch,
    watch_sse,
)

STALL = {"kind": "stall", "after_deltas": 4}


@pytest.fixture
def start(system):
    """Add servers to the shared system for one test. `start(api={})` gives an API with those settings."""
    started = []

    def add(**services):
        added = [getattr(system, f"add_{name}")(**settings) for name, settings in services.items()]
        started.extend(added)
        return [server.wait_ready() for server in added]

    yield add
    for server in started:
        server.kill()


def socket_url(broadcaster):
    return f"ws://127.0.0.1:{broadcaster.port}/v1/ws"


def served_by(server, generation):
    path = f"/v1/generations/{generation['id']}/events?token={generation['token']}"
    return generation | {"events_url": f"http://127.0.0.1:{server.port}{path}"}


async def test_stopping_servers_send_their_viewers_to_the_others(api, start):
    stopping = http, broadcaster = start(api={}, broadcaster={})
    created, over_socket, over_sse = (
        await api.create(request(words=300, rate=200, holds=[100])),
        View(),
        View(),
    )
    leaving = asyncio.create_task(watch_sse(api, served_by(http, created), over_sse))
    async with over_socket.open(created, socket_url(broadcaster)) as socket:
        await over_socket.read(socket, lambda view: view.text and over_sse.text)
        for server in stopping:
            server.terminate()
        with pytest.raises(ConnectionClosed, match="1012"):
            await over_socket.read(socket)
    assert not (await leaving).end
    assert [await server.exited() for server in stopping] == [0, 0]
    await api.release(created)
    for view in await asyncio.gather(watch(created, view=over_socket), watch_sse(api, created, over_sse)):
        view.assert_equals(await api.ended(created))


async def test_each_limit_on_a_socket_is_enforced(api, start):
    limits = {"max_viewers": 3, "max_subscriptions": 2, "handshake_timeout_s": 1, "token_timeout_s": 0.5}
    servers = start(api=limits, broadcaster=limits)
    url = socket_url(servers[1])
    made = [await api.create(request(holds=[1])) for _ in range(3)]

    async def assert_cuts_a_slow_handshake(server):
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        writer.write(b"GET /v1/ws HTTP/1.1\r\nHost: unfinished")
        with contextlib.suppress(ConnectionResetError):
            assert await asyncio.wait_for(reader.read(), 10) == b""
        writer.close()

    async with open_socket(url) as socket:
        await asyncio.gather(*map(assert_cuts_a_slow_handshake, servers))
        assert await close_code(socket) == 1008
    async with contextlib.AsyncExitStack() as stack:
        first, second, *_, extra = [
            await stack.enter_async_context(View().open(made[0], url)) for _ in range(4)
        ]
        assert await close_code(extra) == 1013
        for generation in made[1:]:
            await send(first, type="subscribe", id=generation["id"], token=generation["token"])
        while (message := await receive(first))["type"] != "error":
            pass
        assert (message["id"], message["error"]["type"]) == (made[2]["id"], "rate_limit_error")
        with contextlib.suppress(ConnectionClosed):
            for _ in range(5000):
                await send(second, type="unsubscribe", id="none")
        assert await close_code(second) == 1008
    await asyncio.gather(*map(api.cancel, made))


async def test_quiet_streams_are_kept_alive_and_a_stalled_viewer_is_dropped(api, start):
    limits = {"keepalive_s": 0.3, "stall_timeout_s": 3}
    http, broadcaster = start(api=limits, broadcaster=limits)
    url = socket_url(broadcaster)
    quiet = await api.create(request(faults=[STALL]))
    async with api.stream("GET", served_by(http, quiet)["events_url"]) as response:
        assert response.headers["x-accel-buffering"] == "no"
        assert await anext(line async for line in response.aiter_lines() if line.startswith(":"))

    def sockets():
        connections = psutil.Process(broadcaster.popen.pid).net_connections()
        return sum(each.laddr.port == broadcaster.port and bool(each.raddr) for each in connections)

    big = await api.create(request(words=500_000, delta_chars=20_000, extra={"max_tokens": 10**7}))
    async with (
        View().open(quiet, url, ping_interval=None) as idle,
        View().open(big, url, sock=narrow_socket(url), max_queue=1),
    ):
        assert sockets() == 2
        await eventually(lambda: sockets() == 1)
        await api.cancel(quiet)
        assert (await View().read(idle)).end["type"] == "generation.cancelled"


async def test_on_unwatched_cancels_after_the_last_viewer_even_if_its_broadcaster_died(api, start):
    (broadcaster,) = start(broadcaster={})
    made = [
        await api.create(request(faults=[STALL]), on_unwatched=choice)
        for choice in ("cancel", "cancel", "cancel", "continue")
    ]
    reloaded, left, orphaned, indifferent = made
    async with View().open(orphaned, socket_url(broadcaster)) as doomed:
        await View().read(doomed, lambda view: view.text)
        for generation in (reloaded, left):
            async with View().open(generation) as socket:
                await View().read(socket, lambda view: view.text)
        broadcaster.freeze()
        await asyncio.sleep(2)
        viewer = asyncio.create_task(watch_sse(api, reloaded))
        assert (await api.fetch(left))["status"] == "in_progress"
        for generation in (left, orphaned):
            await api.until(generation, lambda current: current["status"] == "cancelled")
    await asyncio.sleep(1.5)
    assert [(await api.fetch(generation))["status"] for generation in (reloaded, indifferent)] == [
        "in_progress"
    ] * 2
    await asyncio.gather(api.cancel(reloaded), api.cancel(indifferent))
    await viewer
