"""Which calls wait for a person, and what viewers and the model are told of them."""

from tests.harness.system import request
from tests.harness.tools import call, calls_made, results_in
from tests.harness.viewers import View, watch

LOCATE = {"tools": [{"name": "locate", "input_schema": {"type": "object"}}]}
TOOLS = {"run_tools": ["refund", "charge"], "client_tools": ["locate"]}


async def start(api, *turns):
    return await api.create(request(tools=list(turns), extra=LOCATE), **TOOLS)


async def pending(api, generation):
    return (await api.until(generation, lambda current: current["status"] == "requires_action"))[
        "pending_calls"
    ]


def answer(api, generation, waiting, **body):
    return api.ok("POST", f"/v1/generations/{generation['id']}/calls/{waiting['tool_use_id']}", body)


def ran(system, generation):
    return [name for name, _ in calls_made(system.folder, generation)]


async def test_in_a_mixed_turn_the_calls_that_need_nobody_run_first_and_results_keep_their_order(api, system):
    created = await start(api, [call("refund", order=7), call("locate"), call("charge")])
    refund, locate = await pending(api, created)
    assert ran(system, created) == ["charge"]
    late = View()
    async with late.open(created) as socket:
        await late.read(socket, until=lambda view: view.of("generation.requires_action"))
    shown = [event for event in late.of("generation.tool") if event["state"] == "waiting"]
    assert [(event["needs"], event["input"]) for event in shown] == [
        ("approval", {"order": 7}),
        ("result", {}),
    ]

    await answer(api, created, refund, approve=True)
    assert await pending(api, created) == [locate] and ran(system, created) == ["charge"]
    await answer(api, created, locate, result="Brest")
    done = await api.ended(created)
    assert [result["content"] for result in results_in(done)] == ["refunded order 7", "Brest", "charged"]
    (await watch(created, view=late)).assert_equals(done)
    states = [e["state"] for e in late.of("generation.tool") if e["tool_use_id"] == refund["tool_use_id"]]
    assert states == ["waiting", "running", "done"]


async def test_nobody_is_asked_about_a_call_that_could_not_run(api, system):
    created = await start(api, [call("refund", order="seven"), {"name": "locate", "raw": '{"a":'}])
    done = await api.fetch(created, wait=60)
    assert done["status"] == "completed" and ran(system, done) == []
    assert [result["is_error"] for result in results_in(done)] == [True, True]


async def test_approving_a_call_again_does_not_approve_a_later_one_with_the_same_id(api, system):
    created = await start(api, *([{**call("refund", order=order), "id": "orders:0"}] for order in (1, 999)))
    (first,) = await pending(api, created)
    await answer(api, created, first, approve=True)
    (second,) = await pending(api, created)
    await answer(api, created, first, approve=True)
    assert await pending(api, created) == [second] and second["input"] == {"order": 999}
    await answer(api, created, second, approve=False)
    assert (await api.ended(created))["status"] == "completed" and ran(system, created) == ["refund"]


async def test_a_retry_keeps_a_denial_and_asks_again_for_an_approval_that_was_never_used(api, system):
    created = await start(api, [call("refund", order=order) for order in (1, 2, 3)])
    denied, approved, unanswered = await pending(api, created)
    await answer(api, created, denied, approve=False)
    await answer(api, created, approved, approve=True)
    await api.cancel(created)
    retry = await api.ok("POST", f"/v1/generations/{created['id']}/retry")
    assert await pending(api, retry) == [approved, unanswered]
    for waiting in (approved, unanswered):
        await answer(api, retry, waiting, approve=True)
    done = await api.ended(retry)
    assert "denied" in results_in(done)[0]["content"]
    assert ran(system, created) + ran(system, done) == ["refund", "refund"]
    (await watch(retry)).assert_equals(done)


async def test_a_retry_asks_again_about_a_call_that_never_ran_and_repeats_none_that_did(api, system):
    created = await start(api, [call("charge"), call("refund", order=1), call("locate")])
    refund, _ = await pending(api, created)
    await answer(api, created, refund, approve=True)
    cancelled = await api.cancel(created)
    assert "not run" in results_in(cancelled)[1]["content"]
    retry = await api.ok("POST", f"/v1/generations/{created['id']}/retry")
    refund, locate = await pending(api, retry)
    await answer(api, retry, refund, approve=True)
    await answer(api, retry, locate, result="Brest")
    assert (await api.ended(retry))["status"] == "completed"
    assert (ran(system, created), ran(system, retry)) == (["charge"], ["refund"])
