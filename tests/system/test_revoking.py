"""Revoking viewer tokens, and each token's and tenant's share of a server."""

import asyncio
import contextlib
import time
import uuid

import jwt
import pytest

from tests.harness.system import OTHER_KEY, SECRET, request
from tests.harness.viewers import View, close_code, receive, send, watch
from tidewire_core.service.tokens import mark_of


async def revoke(api, **what):
    assert (await api.post("/v1/tokens/revoke", json=what)).status_code == 204


async def status_with(api, access, generation):
    headers = {"authorization": f"Bearer {access['token']}"}
    return (await api.get(f"/v1/generations/{generation['id']}", headers=headers)).status_code


@pytest.mark.parametrize("by", ["subject", "generation", "conversation"])
async def test_revoking_ends_what_is_open_on_every_server_and_spares_other_tokens(api, system, by):
    name = uuid.uuid4().hex
    options = {"conversation": name, "viewer": {"subject": name, "can_cancel": True}}
    body, once = request(holds=[1]), {"idempotency-key": name}
    created, bystander = await api.create(body, once, **options), await api.run(viewer={"subject": "another"})
    what = {by: created["id"] if by == "generation" else name}
    async with system.client(OTHER_KEY) as other:
        await other.post("/v1/tokens/revoke", json=what)
    async with contextlib.AsyncExitStack() as stack:
        sockets = [
            await stack.enter_async_context(View().open(created, system.socket_url(n))) for n in (0, 1)
        ]
        viewer = await stack.enter_async_context(system.client(created["token"]))
        waiting = asyncio.create_task(viewer.get(f"/v1/generations/{created['id']}?wait=60"))
        events = await stack.enter_async_context(viewer.stream("GET", created["events_url"]))
        for socket in sockets:
            await View().read(socket, lambda view: view.text)

        await revoke(api, **what)
        assert await status_with(api, created, created) == (await waiting).status_code == 401
        assert "revoked" in (await events.aread()).decode()
        for socket in sockets:
            with pytest.raises(AssertionError, match="revoked"):
                await View().read(socket)
        await send(sockets[0], type="cancel", id=created["id"])
        assert (await receive(sockets[0]))["error"]["type"] == "permission_error"
    with pytest.raises(AssertionError, match="revoked"):
        await watch(created)

    minted = await api.ok("POST", "/v1/tokens", {"generation": created["id"], "subject": name})
    repeated = await api.create(body, once, **options)
    await api.release(created)
    for access in (minted, repeated):
        assert (await watch(access)).end["type"] == "generation.completed"
    assert await status_with(api, bystander, bystander) == 200
    await revoke(api, **what)
    assert [await status_with(api, access, created) for access in (minted, repeated)] == [401, 401]


def token_of(generation, **claims):
    claims |= {"aud": "tidewire", "grant": ["acme", generation["id"], None, False, "full"]}
    token = jwt.encode(claims, SECRET)
    return {"token": token, "ws_url": generation["ws_url"].replace(generation["token"], token)}


async def test_a_revocation_that_no_server_remembers_still_holds(api, system):
    done = await api.run()
    hour_ago = int((time.time() - 3600) * 1e6)
    system.redis.client.zadd("tidewire:revoked", {mark_of("acme", "generation", done["id"]): hour_ago})
    for before in (token_of(done), token_of(done, order=hour_ago)):
        assert await status_with(api, before, done) == 401
        with pytest.raises(AssertionError, match="revoked"):
            await watch(before)
    after = token_of(done, order=hour_ago + 1)
    assert await status_with(api, after, done) == 200
    (await watch(after)).assert_equals(done)


async def test_revoking_a_conversation_ends_the_tokens_that_name_only_their_generation(api):
    name = uuid.uuid4().hex
    created = await api.create(request(holds=[1]), conversation=name)
    access = token_of(created)
    async with (
        View().open(access) as socket,
        View().open(created) as renewed,
        api.stream(
            "GET", created["events_url"], headers={"authorization": f"Bearer {access['token']}"}
        ) as sse,
    ):
        await send(renewed, type="subscribe", id=created["id"], token=access["token"])
        await View().read(socket, lambda view: view.text)
        await revoke(api, conversation=name)
        assert await status_with(api, access, created) == 401
        assert "revoked" in (await sse.aread()).decode()
        for each in (socket, renewed):
            with pytest.raises(AssertionError, match="revoked"):
                await View().read(each)
    await api.cancel(created)


async def test_a_revocation_whose_publish_is_lost_still_ends_a_subscription(api, system):
    created = await api.create(request(holds=[1]))
    async with View().open(created) as socket:
        await View().read(socket, lambda view: view.text)
        mark = mark_of("acme", "generation", created["id"])
        system.redis.client.zadd("tidewire:revoked", {mark: int(time.time() * 1e6)})
        with pytest.raises(AssertionError, match="revoked"):
            await View().read(socket)
    await api.cancel(created)


async def test_no_token_outlives_the_time_for_which_revocations_are_kept(api):
    done = await api.run()
    ancient = token_of(done, order=int((time.time() - 401 * 86_400) * 1e6))
    assert await status_with(api, ancient, done) == 401


@pytest.mark.parametrize("what", [{}, {"subject": "a", "conversation": "b"}, {"customer": "a"}])
async def test_a_revocation_names_exactly_one_thing(api, what):
    assert (await api.post("/v1/tokens/revoke", json=what)).status_code == 400


async def test_neither_a_subject_nor_a_tenant_can_fill_a_server(api, system):
    servers = [system.add_api(max_viewers=5), system.add_broadcaster(max_viewers=5)]
    http, socket_url = f"http://127.0.0.1:{servers[0].port}", f"ws://127.0.0.1:{servers[1].port}/v1/ws"
    system.wait_ready()
    async with system.client(OTHER_KEY) as other, contextlib.AsyncExitStack() as stack:
        ours, theirs = await api.create(request(holds=[1])), await other.create(request(holds=[1]))

        async def is_let_in(generation, access):
            url = f"{http}/v1/generations/{generation['id']}/events?token={access['token']}"
            events = await stack.enter_async_context(api.stream("GET", url, headers={"authorization": ""}))
            socket = await stack.enter_async_context(View().open(access, socket_url))
            if events.status_code == 503:
                assert await close_code(socket) == 1013
                await socket.wait_closed()
                return False
            assert (await receive(socket))["type"] == "subscribed"
            return True

        subjects = ["greedy"] * 4 + ["second", "third"]
        tokens = [
            await api.ok("POST", "/v1/tokens", {"generation": ours["id"], "subject": s}) for s in subjects
        ]
        assert [await is_let_in(ours, access) for access in tokens] == [True, True, True, False, True, False]
        assert await is_let_in(theirs, theirs)
        await asyncio.gather(api.cancel(ours), other.cancel(theirs))
    for server in servers:
        server.kill()
