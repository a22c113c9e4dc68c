"""Kept conversations over HTTP: following, the transcript, the request, and who sees them."""

import json
import uuid

import pytest

from tests.harness.system import OTHER_KEY, request


def saying(words, **script):
    return request(text=f"Re: {words}", **script) | {"messages": [{"role": "user", "content": words}]}


def texts(messages):
    return [m["content"] if isinstance(m["content"], str) else m["content"][0]["text"] for m in messages]


def ids(generations):
    return [generation["id"] for generation in generations]


@pytest.fixture
def name():
    return f"chat/{uuid.uuid4()} é"


@pytest.fixture
async def chat(api, name):
    return [await api.run(saying(f"ASKED-{n}"), conversation=name, follows="latest") for n in range(3)]


async def page(client, name, **params):
    return await client.ok("GET", f"/v1/conversations/{name}", params=params)


async def test_the_request_route_gives_what_upstream_was_sent(api, chat):
    assert [turn["follows"] for turn in chat] == [None, *ids(chat[:2])]
    shown = await api.ok("GET", f"/v1/generations/{chat[2]['id']}/request")
    assert texts(shown["messages"]) == ["ASKED-0", "Re: ASKED-0", "ASKED-1", "Re: ASKED-1", "ASKED-2"]
    assert json.loads((await api.upstream(chat[2]))[0]["body"]) == shown | {"stream": True}


async def test_a_request_that_was_not_kept_can_be_neither_read_nor_followed(api):
    done = await api.run()
    for response in (
        await api.get(f"/v1/generations/{done['id']}/request"),
        await api.post("/v1/generations", json={"request": request(), "follows": done["id"]}),
    ):
        assert response.status_code == 409 and "keep_request" in response.text


async def test_the_transcript_pages_back_and_leaves_out_a_deleted_turn(api, name, chat):
    newest = await page(api, name, limit=2)
    assert (ids(newest["data"]), newest["has_more"]) == (ids(chat[1:]), True)
    assert [texts(item["input"]) for item in newest["data"]] == [["ASKED-1"], ["ASKED-2"]]
    await api.delete(f"/v1/generations/{chat[1]['id']}")
    oldest = await page(api, name, limit=1, before=chat[1]["id"])
    assert (ids(oldest["data"]), oldest["has_more"]) == (ids(chat[:1]), False)
    assert ids((await page(api, name))["data"]) == ids(chat[::2])


async def test_paging_back_never_leaves_the_conversations_own_branch(api, name, chat):
    """A backend checks that the user owns the chat, and passes `before` on from the browser."""
    stranger = await api.run(conversation=f"{name}-stranger", follows="latest")
    fork = await api.run(conversation=f"{name}-fork", follows=chat[0]["id"])
    deeper = await api.run(conversation=f"{name}-deeper", follows=chat[2]["id"])
    assert ids((await page(api, deeper["conversation"], before=chat[2]["id"]))["data"]) == ids(chat[:2])
    for _ in ("stored", "deleted"):
        assert (await page(api, stranger["conversation"], before=chat[2]["id"]))["data"] == []
        assert ids((await page(api, fork["conversation"], before=chat[2]["id"]))["data"]) == ids(chat[:1])
        await api.delete(f"/v1/generations/{chat[2]['id']}")


async def test_an_edit_or_a_retry_replaces_its_turn(api, name, chat):
    edit = await api.run(saying("edit", faults=[{"status": 400}]), conversation=name, follows=chat[0]["id"])
    assert ids((await page(api, name))["data"]) == ids([chat[0], edit])
    failed = await api.run(saying("next", faults=[{"status": 400}]), conversation=name, follows="latest")
    retried = await api.ended(await api.ok("POST", f"/v1/generations/{failed['id']}/retry"))
    assert (retried["status"], retried["follows"]) == ("completed", edit["id"])
    assert ids((await page(api, name))["data"]) == ids([chat[0], edit, retried])


async def test_only_a_token_with_can_list_reads_the_transcript_and_never_a_request(api, system, name, chat):
    async def client(**rights):
        return system.client((await api.ok("POST", "/v1/tokens", rights))["token"])

    path = f"/v1/conversations/{name}"
    async with await client(conversation=name, can_list=True) as viewer:
        shown = await page(viewer, name, include="events")
        assert [item["text"] for item in shown["data"]] == [turn["text"] for turn in chat]
        assert all(item["events"][-1]["type"] == "generation.completed" for item in shown["data"])
        assert '"ASKED' not in json.dumps(shown) and "cost_usd" not in json.dumps(shown)
        for method, refused in (
            ("GET", f"/v1/generations/{chat[0]['id']}/request"),
            ("GET", f"{path}?format=ai-sdk"),
            ("GET", f"{path}-another"),
            ("DELETE", path),
        ):
            assert (await viewer.request(method, refused)).status_code == 403
    for rights in ({"conversation": name}, {"generation": chat[0]["id"]}):
        async with await client(**rights) as viewer:
            assert (await viewer.get(path)).status_code == 403
    refused = await api.post("/v1/tokens", json={"generation": chat[0]["id"], "can_list": True})
    assert refused.status_code == 400 and "can_list" in refused.text

    fork = await api.run(conversation=f"{name}-fork", follows=chat[1]["id"])
    assert ids((await page(api, f"{name}-fork"))["data"]) == ids([*chat[:2], fork])
    async with await client(conversation=f"{name}-fork", can_list=True) as viewer:
        assert ids((await page(viewer, f"{name}-fork"))["data"]) == [fork["id"]]
        assert (await page(viewer, f"{name}-fork", before=fork["id"]))["data"] == []


async def test_nothing_of_a_conversation_crosses_tenants(api, system, name, chat):
    async with system.client(OTHER_KEY) as other:
        assert await page(other, name) == {"data": [], "has_more": False}
        assert (await other.get(f"/v1/conversations/{name}?before={chat[2]['id']}")).status_code == 400
        assert (await other.get(f"/v1/generations/{chat[0]['id']}/request")).status_code == 404
        following = {"request": request(), "follows": chat[0]["id"]}
        assert (await other.post("/v1/generations", json=following)).status_code == 404
        assert (await other.run(conversation=name, follows="latest"))["follows"] is None
        assert (await other.delete(f"/v1/conversations/{name}")).status_code == 204
    assert ids((await page(api, name))["data"]) == ids(chat)


async def test_deleting_a_conversation_erases_every_branch_and_starts_nothing_queued(api, system, name, chat):
    live = await api.create(request(holds=[1]), conversation=name, follows=chat[0]["id"])
    queued = await api.create(conversation=name, follows="latest", on_busy="enqueue")
    await api.speaking(live)
    assert (await api.delete(f"/v1/conversations/{name}")).status_code == 204
    for generation in (*chat, live, queued):
        assert (await api.get(f"/v1/generations/{generation['id']}")).status_code == 404
    assert (await page(api, name))["data"] == await api.upstream(queued) == []


async def test_a_repeated_create_finds_its_generation_after_the_one_that_it_followed_is_deleted(api):
    first = await api.run(keep_request=True)
    body, once = {"request": request(), "follows": first["id"]}, {"idempotency-key": first["id"]}
    second = await api.ended(await api.ok("POST", "/v1/generations", body, headers=once))
    await api.delete(f"/v1/generations/{first['id']}")
    assert (await api.ok("POST", "/v1/generations", body, headers=once))["id"] == second["id"]
    assert (await api.post("/v1/generations", json=body)).status_code == 404


async def test_a_busy_conversations_409_names_the_live_generation(api, name):
    live = await api.create(request(holds=[1]), conversation=name)
    busy = await api.post("/v1/generations", json={"request": request(), "conversation": name})
    assert (busy.status_code, busy.json()["error"]["generation"]) == (409, live["id"])
    await api.cancel(live)


async def test_a_long_chat_reserves_its_history_too(api, name):
    customer = uuid.uuid4().hex
    options = {"conversation": name, "follows": "latest", "customer": customer}
    first = await api.run(
        request(extra={"max_tokens": 100}) | {"messages": saying("x" * 25_000)["messages"]}, **options
    )
    spent = first["usage"]["input_tokens"]
    await api.ok("PUT", f"/v1/customers/{customer}/limits", {"tokens_per_day": spent + 5000})
    short = {"request": request(extra={"max_tokens": 100})}
    assert (await api.post("/v1/generations", json=short | options)).status_code == 429
    assert (await api.post("/v1/generations", json=short | {"customer": customer})).status_code == 202
