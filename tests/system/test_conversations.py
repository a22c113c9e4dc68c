import asyncio
import uuid

from tests.harness.system import OTHER_KEY, request
from tests.harness.viewers import View, open_socket, receive, send, watch

SLOW = {"words": 20_000, "rate": 50}


async def follow(socket, views, until):
    cursor = None
    while not (until["id"] in views and views[until["id"]].end):
        message = await receive(socket)
        assert message["type"] != "error", message
        if message["type"] == "frame":
            assert all(view.end for id, view in views.items() if id != message["id"])
            views.setdefault(message["id"], View()).take(message)
            cursor = message["cursor"]
    return cursor


async def test_a_viewer_gets_the_latest_generation_and_every_one_that_it_missed(api):
    name = f"chat/{uuid.uuid4()} é"
    access = await api.ok("POST", "/v1/tokens", {"conversation": name})
    views = {}
    async with open_socket(access["ws_url"]) as socket:
        assert await receive(socket) == {"type": "subscribed", "conversation": name, "cursor": "0.end"}
        made = [await api.run(conversation=name)]
        cursor = await follow(socket, views, made[0])
    made += [await api.run(conversation=name) for _ in range(3)]
    made.append(await api.create(request(words=100, rate=100), conversation=name))
    async with open_socket(f"{access['ws_url']}&after={cursor}") as socket:
        await follow(socket, views, made[-1])
    assert list(views) == [generation["id"] for generation in made]
    for generation in made:
        views[generation["id"]].assert_equals(await api.ended(generation))

    fresh = {}
    async with open_socket(access["ws_url"]) as socket:
        await follow(socket, fresh, made[-1])
    assert list(fresh) == [made[-1]["id"]]


async def test_two_tabs_cannot_start_overlapping_answers(api):
    body = {"request": request(**SLOW), "conversation": uuid.uuid4().hex}
    replies = await asyncio.gather(*(api.post("/v1/generations", json=body) for _ in range(8)))
    assert sorted(reply.status_code for reply in replies) == [202] + [409] * 7
    first = next(reply.json() for reply in replies if reply.is_success)
    await api.speaking(first)
    second = await api.run(conversation=body["conversation"], on_busy="cancel_previous")
    assert ((await api.fetch(first))["status"], second["status"]) == ("cancelled", "completed")


async def test_a_conversation_token_covers_its_own_generations_only(api, system):
    name = uuid.uuid4().hex
    token = (await api.ok("POST", "/v1/tokens", {"conversation": name, "can_cancel": True}))["token"]
    inside, outside = await api.create(request(**SLOW), conversation=name), await api.run()
    async with system.client(OTHER_KEY) as other:
        foreign = await other.run(conversation=name)
    async with open_socket(system.socket_url()) as socket, system.client(token) as viewer:
        for hidden in (outside, foreign):
            await send(socket, type="subscribe", id=hidden["id"], token=token)
            assert (await receive(socket))["error"]["type"] == "not_found_error"
            assert (await viewer.get(f"/v1/generations/{hidden['id']}")).status_code == 404
        await send(socket, type="subscribe", conversation=name, token=token)
        await send(socket, type="cancel", id=inside["id"])
        view = await View().read(socket)
        view.assert_equals(await viewer.fetch(inside))
        assert view.end["type"] == "generation.cancelled" and view.frames[0]["conversation"] == name
    assert (await watch(inside)).end == view.end
