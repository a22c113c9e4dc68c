"""A generation that waits for a person: answering it, seeing it, and every other way for the wait to end."""

import asyncio
import json
import uuid

import pytest

from tests.harness.system import OTHER_KEY, request
from tests.harness.viewers import View, watch

LOCATE = {"name": "locate", "description": "Where the user is.", "input_schema": {"type": "object"}}
REFUND_CALL = {"name": "refund", "input": {"order": 424242}}
LOCATE_CALL = {"name": "locate", "input": {"precision": "street"}}


async def waiting(api, *calls, **options):
    body = request(tools=[list(calls or [REFUND_CALL])], extra={"tools": [LOCATE], "max_tokens": 1000})
    created = await api.create(body, run_tools=["refund"], client_tools=["locate"], **options)
    paused = created | await api.fetch(created, wait=60)
    assert paused["status"] == "requires_action", paused
    return paused


def answer(client, generation, number=0, **body):
    call = generation["pending_calls"][number]["tool_use_id"]
    return client.post(f"/v1/generations/{generation['id']}/calls/{call}", json=body)


def results(generation):
    return generation["history"][1]["content"]


async def test_the_first_answer_wins_also_after_the_end(api):
    paused = await waiting(api)
    (call,) = paused["pending_calls"]
    assert call == REFUND_CALL | {
        "tool_use_id": call["tool_use_id"],
        "label": "Refunding…",
        "needs": "approval",
    }
    choices = [True, False] * 5
    replies = await asyncio.gather(*(answer(api, paused, approve=choice) for choice in choices))
    (won,) = {choice for choice, reply in zip(choices, replies, strict=True) if reply.status_code == 200}
    assert sorted(reply.status_code for reply in replies) == [200] * 5 + [409] * 5
    done = await api.ended(paused)
    assert (done["status"], done["pending_calls"]) == ("completed", [])
    assert ("refunded order" in json.dumps(results(done))) == won
    assert [(await answer(api, paused, approve=choice)).status_code for choice in (won, not won)] == [
        200,
        409,
    ]


async def test_a_turn_goes_on_when_all_its_calls_are_answered(api):
    paused = await waiting(api, REFUND_CALL, LOCATE_CALL)
    partly = (await answer(api, paused, 1, result={"city": "Brest"})).json()
    assert (partly["status"], partly["pending_calls"]) == ("requires_action", paused["pending_calls"][:1])
    await answer(api, paused, 0, approve=False, reason="It has shipped.")
    done = await api.ended(paused)
    denial, place = results(done)
    assert denial["is_error"] and "It has shipped." in json.dumps(denial) and "Brest" in json.dumps(place)
    (await watch(paused)).assert_equals(done)


async def test_a_bad_answer_is_refused_and_the_call_goes_on_waiting(api):
    paused = await waiting(api, REFUND_CALL, LOCATE_CALL)
    for number, body, named in (
        (0, {"result": "refunded"}, "approv"),
        (1, {"approve": True}, "result"),
        (0, {}, "approve"),
        (0, {"approve": "yes"}, "approve"),
        (0, {"approve": True, "result": 1}, "approve"),
        (0, {"approve": True, "input": {"order": 1}}, "input"),
        (1, {"result": "x" * (2**20 + 1)}, "result"),
    ):
        refused = await answer(api, paused, number, **body)
        assert refused.status_code == 400 and named in refused.text, refused.text
    unknown = await api.post(f"/v1/generations/{paused['id']}/calls/toolu_x", json={"approve": True})
    assert unknown.status_code == 404
    assert (await api.fetch(paused))["pending_calls"] == paused["pending_calls"]
    assert (await answer(api, paused, 1, result=None)).status_code == 200
    await api.cancel(paused)


async def test_only_a_token_that_may_respond_answers_and_sees_the_input_under_the_text_view(api, system):
    paused = await waiting(api, viewer={"view": "text", "can_respond": True})
    onlooker = await api.ok("POST", "/v1/tokens", {"generation": paused["id"], "view": "text"})

    async def seen_with(access):
        async with system.client(access["token"]) as viewer, View().open(access) as socket:
            view = await View().read(socket, lambda view: view.of("generation.requires_action"))
            return (await viewer.fetch(paused, wait=60))["pending_calls"], view.of("generation.tool")

    for seen in await seen_with(paused):
        assert seen[0].items() >= REFUND_CALL.items()
    for seen in await seen_with(onlooker):
        assert seen[0]["needs"] == "approval" and not seen[0].keys() & {"name", "input"}
    for key, status in ((onlooker["token"], 403), (OTHER_KEY, 404), (paused["token"], 200)):
        async with system.client(key) as client:
            reply = await answer(client, paused, approve=True)
            assert reply.status_code == status and "424242" not in reply.text
    assert (await api.ended(paused))["status"] == "completed"


async def test_a_wait_after_an_answer_holds_until_the_next_call_waits(api):
    body = request(tools=[[LOCATE_CALL], [LOCATE_CALL]], delay=0.3, extra={"tools": [LOCATE]})
    created = await api.create(body, client_tools=["locate"])
    seen = []
    for status in ("requires_action", "requires_action", "completed"):
        current = await api.fetch(created, wait=60)
        assert current["status"] == status
        seen += current["pending_calls"]
        if current["pending_calls"]:
            await answer(api, current, result="Brest")
    assert seen[0]["tool_use_id"] != seen[1]["tool_use_id"]


@pytest.mark.parametrize("how", ["cancel", "cancel_previous", "group", "action_timeout", "on_unwatched"])
async def test_a_wait_that_ends_unanswered_leaves_a_valid_history_and_takes_no_answer(api, system, how):
    name = uuid.uuid4().hex
    options = {"action_timeout": {how: 1}, "on_unwatched": {how: "cancel"}}.get(how, {})
    paused = await waiting(api, conversation=name, group=name, **options)
    if how == "cancel":
        await api.cancel(paused)
    elif how == "cancel_previous":
        following = await api.run(conversation=name, on_busy="cancel_previous")
        assert following["status"] == "completed"
    elif how == "group":
        assert (await api.ok("GET", f"/v1/groups/{name}"))["counts"]["requires_action"] == 1
        counts = (await api.ok("POST", f"/v1/groups/{name}/cancel"))["counts"]
        assert (counts["requires_action"], counts["cancelled"]) == (0, 1)
    elif how == "on_unwatched":  # its ten seconds are brought forward
        assert system.redis.client.zadd("tidewire:unwatched", {paused["id"]: 1}, xx=True, ch=True)
    done = paused | await api.until(paused, lambda current: current["ended_at"])
    if how == "action_timeout":
        assert (done["status"], done["error"]["type"]) == ("failed", "timeout_error")
    else:
        assert done["status"] == "cancelled"
    assert (await answer(api, paused, approve=True)).status_code == 409
    assert done["pending_calls"] == [] and "refunded order" not in json.dumps(done)
    assert done["usage"] == paused["usage"]
    await api.assert_history_is_accepted(done)


async def test_deleting_a_waiting_generation_tells_its_viewer_and_frees_its_conversation(api):
    name = uuid.uuid4().hex
    paused = await waiting(api, conversation=name)
    async with View().open(paused) as socket:
        view = await View().read(socket, lambda view: view.of("generation.requires_action"))
        assert (await api.delete(f"/v1/generations/{paused['id']}")).status_code == 204
        assert (await view.read(socket)).end["type"] == "generation.cancelled"
    assert (await answer(api, paused, approve=True)).status_code == 404
    assert (await api.run(conversation=name))["status"] == "completed"


async def test_a_waiting_generation_keeps_its_conversation_busy(api):
    name = uuid.uuid4().hex
    paused = await waiting(api, conversation=name)
    assert (
        await api.post("/v1/generations", json={"request": request(), "conversation": name})
    ).status_code == 409
    behind = await api.create(conversation=name, on_busy="enqueue")
    await api.run()
    assert (await api.fetch(behind))["status"] == "queued"
    await answer(api, paused, approve=True)
    assert (await api.ended(behind))["ended_at"] >= (await api.fetch(paused))["ended_at"]


async def test_waiting_holds_neither_a_customers_slot_nor_its_reservation(api):
    customer = uuid.uuid4().hex
    limits = {"max_concurrent": 1, "tokens_per_day": 2000}
    await api.ok("PUT", f"/v1/customers/{customer}/limits", limits)
    paused = await waiting(api, customer=customer)
    assert (await api.run(request(extra={"max_tokens": 1000}), customer=customer))["status"] == "completed"
    await api.ok("PUT", f"/v1/customers/{customer}/limits", {"tokens_per_day": 1})
    await answer(api, paused, approve=True)
    assert (await api.ended(paused))["error"]["type"] == "budget_limit_error"


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"client_tools": ["elsewhere"]}, "client_tools: elsewhere"),
        ({"priority": "batch", "client_tools": ["locate"]}, "client_tools"),
        ({"priority": "batch", "action_timeout": 5}, "action_timeout"),
        ({"priority": "batch", "viewer": {"can_respond": True}}, "can_respond"),
    ],
)
async def test_options_that_cannot_work_are_refused_by_name(api, options, named):
    refused = await api.post(
        "/v1/generations", json={"request": request(extra={"tools": [LOCATE]}), **options}
    )
    assert refused.status_code == 400 and named in refused.text
