"""The promise, for viewers on WebSocket and SSE."""

import asyncio
import json
import random

import pytest
from websockets.exceptions import ConnectionClosed

from tests.harness.processes import eventually
from tests.harness.system import request
from tests.harness.viewers import View, narrow_socket, open_socket, receive, send, watch, watch_sse

PACED = {"words": 400, "rate": 100}


async def test_viewers_who_attach_before_during_and_after_all_get_everything(api, system):
    created = await api.create(request(**PACED, thinking="Let me see.", delay=0.2), display={"q": "Tides?"})

    async def after(seconds, number):
        await asyncio.sleep(seconds)
        return await (
            watch_sse(api, created) if number % 3 == 2 else watch(created, system.socket_url(number % 3))
        )

    views = await asyncio.gather(*(after(number * 0.07, number) for number in range(24)))
    done = await api.ended(created)
    late = await watch(created)
    for view in (*views, late):
        view.assert_equals(done)
        assert view.events[:2] == [
            {"type": "generation.queued", "display": {"q": "Tides?"}},
            {"type": "generation.started"},
        ]
        assert not view.of("ping") and not view.of("generation.reset")
    assert len(late.frames) == 1 and len(late.of("content_block_delta")) == 3


async def test_deltas_are_joined_into_windows_after_a_first_that_goes_alone(api, system):
    created = await api.create(request(text="x" * 300, delta_chars=1, rate=200, thinking="hm", holds=[1]))
    await api.speaking(created)
    await api.release(created)
    await api.ended(created)
    entries = [
        fields[b"e"].split(b" ", 2)[2]
        for _, fields in system.redis.client.xrange(f"tidewire:log:{created['id']}")
    ]
    texts = [
        e["delta"]["text"] for entry in entries for e in json.loads(entry) if "text" in e.get("delta", {})
    ]
    assert texts[0] == "x" and "".join(texts) == "x" * 300
    assert len(texts) <= 25


def grows(view):
    had = len(view.text)
    return lambda view: view.end or len(view.text) > had


async def test_resuming_ten_times_on_alternating_servers_repeats_and_loses_nothing(api, system):
    created, view = await api.create(request(words=500, rate=100)), View()
    old = []
    for number in range(10):
        old.append(await view.open(created, system.socket_url(number % 2)))
        await view.read(old[-1], grows(view))
        if number % 3 == 0 and not view.end:
            await watch_sse(api, created, view, grows(view))
    await watch(created, view=view)
    view.assert_equals(await api.ended(created))
    assert not view.of("generation.reset")
    await asyncio.gather(*(socket.close() for socket in old))


@pytest.mark.parametrize("cursor", ["nonsense", "1.999.abc", "1.end", "1.p3"])
async def test_a_cursor_that_cannot_be_honoured_gets_a_reset_and_everything(api, cursor):
    done = await api.run()
    for read in (lambda view: watch(done, view=view), lambda view: watch_sse(api, done, view)):
        view = View()
        view.cursor = cursor
        (await read(view)).assert_equals(done)
        assert view.events[0] == {"type": "generation.reset", "keep": 0}


async def test_once_the_log_is_gone_the_result_stands_in_for_it(api, system):
    created, partway = (
        await api.create(
            request(**PACED, holds=[5], thinking="Hm.", tools=[[{"name": "f", "input": {"a": 1}}]])
        ),
        View(),
    )
    async with partway.open(created) as socket:
        await partway.read(socket, lambda view: view.text)
    await api.release(created)
    done = await api.ended(created)
    system.redis.client.delete(f"tidewire:log:{created['id']}")
    fresh = await watch(created)
    fresh.assert_equals(done)
    (await watch(created, view=partway)).assert_equals(done)
    assert len(partway.of("generation.reset")) == 1 and not fresh.of("generation.reset")

    resumed = await api.get(
        created["events_url"] + "&after=nonsense", headers={"last-event-id": fresh.cursor}
    )
    assert resumed.status_code == 204
    async with fresh.open(created) as socket:
        assert (await receive(socket))["type"] == "subscribed"
        await send(socket, type="ping")
        assert await receive(socket) == {"type": "pong"}
    await api.delete(f"/v1/generations/{created['id']}")
    with pytest.raises(AssertionError, match="not_found_error"):
        await watch(created)


async def test_a_5_mb_backlog_is_paged_from_the_log_and_from_the_result(api, system):
    done = await api.run(request(words=900_000, delta_chars=20_000, extra={"max_tokens": 10**7}))
    assert len(done["text"]) > 5_000_000
    for _ in ("log", "result"):
        for view in (await watch(done), await watch_sse(api, done)):
            view.assert_equals(done)
            assert (
                max(
                    len(json.dumps(frame, ensure_ascii=False, separators=(",", ":")).encode())
                    for frame in view.frames
                )
                <= 256 * 1024
            )
        system.redis.client.delete(f"tidewire:log:{done['id']}")


async def test_a_viewer_who_stops_reading_holds_nobody_up_and_then_catches_up(api):
    created = await api.create(
        request(words=500_000, delta_chars=20_000, rate=100, extra={"max_tokens": 10**7})
    )
    slow = View()
    async with slow.open(created, sock=narrow_socket(created["ws_url"]), max_queue=1) as socket:
        prompt = await watch(created)
        await slow.read(socket)
    done = await api.ended(created)
    prompt.assert_equals(done)
    slow.assert_equals(done)


async def test_one_socket_carries_many_subscriptions_and_an_error_ends_only_one(api, system):
    created = [await api.create(request(words=100, rate=100, holds=[9])) for _ in range(20)]
    views, errors = {generation["id"]: View() for generation in created}, []
    async with open_socket(system.socket_url()) as socket:
        await send(socket, type="subscribe", id="gen_x", token="bad")
        await send(socket, type="subscribe", id=created[0]["id"], token=created[1]["token"])
        for generation in [*created, created[0]]:
            await send(socket, type="subscribe", id=generation["id"], token=generation["token"])
        await send(socket, type="ping")
        while not all(view.end for view in views.values()):
            message = await receive(socket)
            if message["type"] == "pong":
                await api.release(*created)
            elif message["type"] == "frame":
                views[message["id"]].take(message)
            elif message["type"] == "error":
                errors.append((message["id"], message["error"]["type"]))
    assert errors == [("gen_x", "authentication_error"), (created[0]["id"], "permission_error")]
    for generation in created:
        views[generation["id"]].assert_equals(await api.ended(generation))


async def test_unsubscribing_stops_the_frames_and_frees_the_channel(api, system):
    created = await api.create(request(words=5000, rate=50))
    async with View().open(created) as socket:
        await View().read(socket, lambda view: view.text)
        await send(socket, type="unsubscribe", id=created["id"])
        await eventually(lambda: not system.redis.client.pubsub_channels(f"*{created['id']}"))
        await send(socket, type="ping")
        while (await receive(socket))["type"] != "pong":
            pass
        await api.cancel(created)
        await send(socket, type="ping")
        assert await receive(socket) == {"type": "pong"}


async def test_a_subscription_ends_with_an_error_when_its_token_expires(api):
    created = await api.create(request(words=5000, rate=50))
    brief = await api.ok("POST", "/v1/tokens", {"generation": created["id"], "ttl": 1.5})
    over_sse = asyncio.create_task(api.get(brief["events_url"], headers={"authorization": ""}))
    with pytest.raises(AssertionError, match="expired"):
        await watch(brief)
    assert "expired" in (await over_sse).text.strip().rpartition("\n")[2]
    assert (await api.cancel(created))["status"] == "cancelled"


async def test_random_socket_messages_get_errors_and_disturb_nobody(api, system):
    created = await api.create(request(**PACED))
    bystander = asyncio.create_task(watch(created))
    chance = random.Random(1)
    odd = [None, 1, "", "\ud800", [], {}, "gen_x", created["id"], created["token"], "1.1.a"]
    async with open_socket(system.socket_url()) as socket:
        for message in ("{", "[]", b"\xff", "[" * 5000, '{"type": []}'):
            await socket.send(message)
            assert (await receive(socket))["error"]["type"] == "invalid_request_error"
        for _ in range(600):
            fields = {
                name: chance.choice(odd)
                for name in ("id", "conversation", "token", "after")
                if chance.random() < 0.6
            }
            await send(
                socket, type=chance.choice(["subscribe", "subscribe", "unsubscribe", "cancel", "x"]), **fields
            )
        await socket.send(['{"type":', '"ping"}'])
        while (await receive(socket))["type"] != "pong":
            pass
        await socket.send("x" * 20_000)
        with pytest.raises(ConnectionClosed, match="1009"):
            while True:
                await socket.recv()
    (await bystander).assert_equals(await api.ended(created))


async def test_a_text_view_shows_no_thinking_or_tool_data_live_or_replayed(api, system):
    calls = [[{"name": "lookup", "input": {"order": 424242}}]]
    body = request(words=30, rate=100, thinking="THOUGHT", tools=calls, delay=0.2)
    created = await api.create(body, run_tools=["lookup"], viewer={"view": "text"})
    views = [await watch(created), await watch_sse(api, created)]
    system.redis.client.delete(f"tidewire:log:{created['id']}")
    views.append(await watch(created))
    shown = await api.ok(
        "GET", f"/v1/generations/{created['id']}", headers={"authorization": f"Bearer {created['token']}"}
    )
    for view in views:
        view.assert_equals(shown)
        assert view.of("generation.tool")[-1]["label"] == "Looking up your orders…"
    seen = json.dumps([shown, *(view.events for view in views)])
    assert shown["text"] == (await api.ended(created))["text"]
    assert not [
        word
        for word in ("THOUGHT", "thinking", "signature", "424242", "lookup", "RESULT-ONLY")
        if word in seen
    ]


async def test_random_bytes_on_a_socket_only_end_that_socket(api, system):
    chance = random.Random(2)
    created = await api.create(request(**PACED))
    bystander = asyncio.create_task(watch(created))
    for _ in range(150):
        async with open_socket(created["ws_url"]) as socket:
            for _ in range(3):
                size = chance.randrange(20)
                opening = chance.choice(
                    [0x00, 0x01, 0x80, 0x81, 0x82, 0x88, 0x89, 0x8A, chance.randrange(256)]
                )
                socket.transport.write(bytes((opening, 0x80 | size, 0, 0, 0, 0)) + chance.randbytes(size))
            socket.transport.write(chance.randbytes(chance.randrange(2) * 9))
            await asyncio.sleep(0.002)
            socket.transport.abort()
    (await bystander).assert_equals(await api.ended(created))
    assert system.crashes() == []
