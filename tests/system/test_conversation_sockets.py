"""A conversation's subscribers, as they come and go."""

import asyncio
import contextlib
import uuid

import pytest

from tests.harness.system import request
from tests.harness.viewers import View, open_socket, receive, send


@pytest.fixture
def name():
    return uuid.uuid4().hex


@pytest.fixture
def subscribed(api, system, name):
    @contextlib.asynccontextmanager
    async def subscribe(can_cancel=False, **fields):
        token = (await api.ok("POST", "/v1/tokens", {"conversation": name, "can_cancel": can_cancel}))[
            "token"
        ]
        async with open_socket(system.socket_url()) as socket, asyncio.timeout(30):
            await send(socket, type="subscribe", conversation=name, token=token, **fields)
            yield socket

    return subscribe


async def next_of(socket, kind):
    while (message := await receive(socket))["type"] != kind:
        pass
    return message


@pytest.mark.parametrize("before", [0, 1])
async def test_a_viewer_who_leaves_before_any_frame_misses_nothing(api, name, subscribed, before):
    made = [await api.run(conversation=name) for _ in range(before)]
    async with subscribed() as socket:
        cursor = (await receive(socket))["cursor"]
    made += [await api.run(conversation=name) for _ in range(3)]
    async with subscribed(after=cursor) as socket:
        for generation in made:
            view = await View().read(socket)
            assert view.frames[0]["id"] == generation["id"] and not view.of("generation.reset")


async def test_a_viewer_is_told_of_a_generation_that_was_deleted_while_it_was_away(api, name, subscribed):
    lost = await api.create(request(holds=[1]), conversation=name)
    async with subscribed() as socket:
        view = await View().read(socket, lambda view: view.text)
    await api.delete(f"/v1/generations/{lost['id']}")
    later = await api.run(conversation=name)
    async with subscribed(after=view.cursor, unfinished=lost["id"]) as socket:
        error = await next_of(socket, "error")
        assert (error["id"], error["conversation"]) == (lost["id"], name)
        assert error["error"]["type"] == "not_found_error"
        (await View().read(socket)).assert_equals(later)


async def test_a_viewer_starts_at_the_live_answer_hears_of_queued_ones_and_can_stop_all(
    api, name, subscribed
):
    await api.run(conversation=name)
    made = [await api.create(request(holds=[1]), conversation=name, on_busy="enqueue") for _ in range(2)]
    async with subscribed(can_cancel=True, announce=True) as socket:
        view = await View().read(socket, lambda view: view.text)
        assert view.frames[0]["id"] == made[0]["id"]
        made.append(await api.create(conversation=name, on_busy="enqueue"))
        assert await next_of(socket, "changed") == {"type": "changed", "conversation": name}
        await send(socket, type="cancel", conversation=name)
        assert [(await api.ended(generation))["status"] for generation in made] == ["cancelled"] * 3
    async with subscribed() as socket:
        await send(socket, type="cancel", conversation=name)
        refusal = await next_of(socket, "error")
        assert (refusal["request"], refusal["error"]["type"]) == ("cancel", "permission_error")


async def test_idle_subscriptions_cost_redis_next_to_nothing(api, system, name):
    async with open_socket(system.socket_url()) as socket:
        for number in range(400):
            access = await api.ok("POST", "/v1/tokens", {"conversation": f"{name}-{number}"})
            await send(socket, type="subscribe", conversation=f"{name}-{number}", token=access["token"])
            await receive(socket)
        await api.run()

        def calls():
            stats = system.redis.client.info("commandstats")
            return sum(stat["calls"] for command, stat in stats.items() if "fcall" in command)

        before = calls()
        await asyncio.sleep(2.5)  # longer than the hub's round of rechecks
        assert calls() - before < 150
