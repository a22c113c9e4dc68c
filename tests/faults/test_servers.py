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


async def test_stopping_servers_send_their_viewers_to_the_others(own):
    system, api = own(broadcasters=2)
    second = system.add_api().wait_ready()
    created, over_socket, over_sse = (
        await api.create(request(words=300, rate=80, holds=[100])),
        View(),
        View(),
    )
    leaving = asyncio.create_task(watch_sse(api, created, over_sse))
    async with over_socket.open(created) as socket:
        await over_socket.read(socket, lambda view: view.text and over_sse.text)
        system.apis[0].terminate()
        system.broadcasters[0].terminate()
        with pytest.raises(ConnectionClosed, match="1012"):
            await over_socket.read(socket)
    assert not (await leaving).end
    assert [await process.exited() for process in (system.apis[0], system.broadcasters[0])] == [0, 0]
    await api.release(created)
    created["events_url"] = created["events_url"].replace(str(system.apis[0].port), str(second.port), 1)
    async with system.client(url=f"http://127.0.0.1:{second.port}") as api:
        views = await asyncio.gather(
            watch(created, system.socket_url(1), over_socket), watch_sse(api, created, over_sse)
        )
        for view in views:
            view.assert_equals(await api.ended(created))


async def test_each_limit_on_a_socket_is_enforced(own):
    limits = {"max_viewers": 3, "max_subscriptions": 2, "handshake_timeout_s": 1.5, "token_timeout_s": 0.5}
    system, api = own(workers=0, **limits)
    made = [await api.create() for _ in range(3)]
    for server in (system.apis[0], system.broadcasters[0]):
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        writer.write(b"GET /v1/ws HTTP/1.1\r\nHost: unfinished")
        with contextlib.suppress(ConnectionResetError):
            assert await asyncio.wait_for(reader.read(), 10) == b""
        writer.close()
    async with open_socket(system.socket_url()) as socket:
        assert await close_code(socket) == 1008
    async with contextlib.AsyncExitStack() as stack:
        first, second, *_, extra = [await stack.enter_async_context(View().open(made[0])) for _ in range(4)]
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


async def test_quiet_streams_are_kept_alive_and_a_stalled_viewer_is_dropped(own):
    system, api = own(keepalive_s=0.3, stall_timeout_s=5)
    quiet = await api.create(request(faults=[STALL]))
    async with api.stream("GET", quiet["events_url"]) as response:
        assert response.headers["x-accel-buffering"] == "no"
        assert await anext(line async for line in response.aiter_lines() if line.startswith(":"))

    broadcaster = psutil.Process(system.broadcasters[0].popen.pid)

    def sockets():
        return sum(
            c.laddr.port == system.broadcasters[0].port and bool(c.raddr)
            for c in broadcaster.net_connections()
        )

    big = await api.create(request(words=500_000, delta_chars=20_000, extra={"max_tokens": 10**7}))
    async with (
        View().open(quiet, ping_interval=None) as idle,
        View().open(big, sock=narrow_socket(big["ws_url"]), max_queue=1),
    ):
        assert sockets() == 2
        await eventually(lambda: sockets() == 1)
        await api.cancel(quiet)
        assert (await View().read(idle)).end["type"] == "generation.cancelled"


async def test_on_unwatched_cancels_after_the_last_viewer_even_if_its_broadcaster_died(own):
    system, api = own(broadcasters=2)
    made = [
        await api.create(request(faults=[STALL]), on_unwatched=choice)
        for choice in ("cancel", "cancel", "cancel", "continue")
    ]
    reloaded, left, orphaned, indifferent = made
    async with View().open(orphaned, system.socket_url(1)) as doomed:
        await View().read(doomed, lambda view: view.text)
        for generation in (reloaded, left):
            async with View().open(generation) as socket:
                await View().read(socket, lambda view: view.text)
        system.broadcasters[1].freeze()
        await asyncio.sleep(2)
        viewer = asyncio.create_task(watch_sse(api, reloaded))
        assert (await api.fetch(left))["status"] == "in_progress"
        for generation in (left, orphaned):
            await api.until(generation, lambda current: current["status"] == "cancelled")
    await asyncio.sleep(1.5)
    assert [(await api.fetch(generation))["status"] for generation in (reloaded, indifferent)] == [
        "in_progress"
    ] * 2
    await api.cancel(reloaded)
    await viewer
