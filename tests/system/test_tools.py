"""Tool loops."""

import json

import pytest

from tests.harness.processes import eventually
from tests.harness.system import OTHER_KEY, request
from tests.harness.tools import call, calls_made, results_in
from tests.harness.viewers import run_watched
from tidewire_core.generation.results import NO_OUTPUT

PICTURE = {"type": "image", "source": {"type": "url", "url": "https://example.com/chart.png"}}


async def test_a_loop_is_one_generation_whose_results_never_reach_viewers(api):
    turns = [[call("lookup", order=1), call("nap", seconds=0)], [call("charge")]]
    body = request(text="Step. ", tools=turns, thinking="", extra={"tool_choice": {"type": "any"}})
    view, done = await run_watched(
        api, body, run_tools=["lookup", "nap", "charge"], customer="c1", metadata={"u": 7}
    )
    assert (done["stop_reason"], done["text"], len(view.fold.messages)) == ("end_turn", "Step. " * 3, 3)
    assert [turn["role"] for turn in done["history"]] == ["assistant", "user"] * 2 + ["assistant"]
    assert json.loads(results_in(done)[0]["content"])["caller"] == ["acme", "c1", {"u": 7}]
    assert "RESULT-ONLY" not in json.dumps(view.events)
    lookups = [
        (event["label"], event["state"]) for event in view.of("generation.tool") if event["name"] == "lookup"
    ]
    assert lookups == [("Looking up your orders…", "running"), ("Looking up your orders…", "done")]
    await api.assert_history_is_accepted(done)

    first, *_, last = [json.loads(seen["body"]) for seen in await api.upstream(done)]
    schema = first["tools"][0]["input_schema"]
    assert first["tools"][0]["description"] == "Find an order." and schema["required"] == ["order"]
    assert (
        schema["properties"]["order"]["description"] == "The order's number."
        and "context" not in schema["properties"]
    )
    assert (first["tool_choice"], last["tool_choice"]) == ({"type": "any"}, {"type": "auto"})


@pytest.mark.parametrize(
    ("bad", "named"),
    [
        (call("explode"), "KeyError"),
        (call("lookup", order="soon"), "order"),
        (call("lookup", order=1, context={"tenant": "other"}), "context: unknown field"),
        ({"name": "lookup", "raw": '{"order": 1'}, "valid JSON"),
        (call("weather", city=3), "city"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_tool_that_goes_wrong_gives_the_model_an_error_without_a_traceback(api, system, bad, named):
    view, done = await run_watched(api, request(tools=[[bad]]), run_tools=[bad["name"]])
    (result,) = results_in(done)
    assert result["is_error"] and named in result["content"] and "Traceback" not in result["content"]
    assert done["stop_reason"] == "end_turn" and view.of("generation.tool")[-1]["state"] == "error"
    assert calls_made(system.folder, done) == []


async def test_calls_run_side_by_side_and_blocking_ones_stall_no_stream(api, system, tmp_path):
    gate = tmp_path / "gate"
    calls = [
        call("charge", gate=str(gate)),
        call("lookup", order=1, gate=str(gate)),
        call("hog", gate=str(gate)),
    ]
    created = await api.create(request(tools=[calls]), run_tools=["charge", "lookup", "hog"])
    await eventually(lambda: len(calls_made(system.folder, created)) == 3)
    assert (await api.run())["status"] == "completed"
    gate.touch()
    assert [result.get("is_error") for result in results_in(await api.ended(created))] == [None] * 3


async def test_an_http_tool_gets_a_signed_call_and_its_body_is_the_result(api, receiver):
    done = await api.run(request(tools=[[call("weather", city="Faro")]]), run_tools=["weather"], metadata=[1])
    (seen,) = receiver.about(done)
    (result,) = results_in(done)
    expected = {
        "name": "weather",
        "input": {"city": "Faro"},
        "tenant": "acme",
        "customer": None,
        "metadata": [1],
    }
    assert seen["payload"] == {**expected, "generation": done["id"], "tool_use_id": result["tool_use_id"]}
    assert result["content"] == "ok"


@pytest.fixture
def weather(receiver, monkeypatch):
    """Set the status, headers and body with which the HTTP tool answers."""
    return lambda *answer: monkeypatch.setattr(receiver, "answer", lambda path, payload: answer)


async def test_http_calls_share_no_cookie_and_no_id_although_the_model_repeats_its_own(
    api, receiver, weather
):
    weather(200, {"set-cookie": "session=first"}, b"ok")
    asked = call("weather", city="Faro") | {"id": "weather:0"}
    done = await api.run(request(tools=[[asked], [asked]]), run_tools=["weather"])
    first, second = receiver.about(done)
    assert first["id"] != second["id"] and "cookie" not in second["headers"]


@pytest.mark.parametrize(
    ("answer", "content"),
    [
        ((204, {}, b""), NO_OUTPUT),
        ((200, {}, b'{"high": 1.50}'), '{"high": 1.50}'),
        ((200, {"content-type": "text/plain; charset=latin-1"}, b"18\xb0"), "18°"),
        ((200, {}, json.dumps([PICTURE]).encode()), [PICTURE]),
        ((500, {}, b"a debug page"), "The tool failed with HTTP 500."),
    ],
)
async def test_any_answer_of_an_http_tool_is_a_result_that_the_api_accepts(api, weather, answer, content):
    weather(*answer)
    done = await api.run(request(tools=[[call("weather", city="Faro")]]), run_tools=["weather"])
    assert (done["stop_reason"], results_in(done)[0]["content"]) == ("end_turn", content)


async def test_blocks_and_empty_results_reach_the_next_request(api):
    done = await api.run(request(tools=[[call("echo", value=[PICTURE]), call("echo")]]), run_tools=["echo"])
    sent = json.loads((await api.upstream(done))[-1]["body"])["messages"][-1]["content"]
    assert [result["content"] for result in sent] == [[PICTURE], NO_OUTPUT]
    assert done["stop_reason"] == "end_turn"


async def test_a_tenant_that_may_not_use_a_tool_fails_before_any_request(api, system):
    async with system.client(OTHER_KEY) as other:
        refused = await other.run(run_tools=["lookup"], customer="c1")
        allowed = await other.run(request(tools=[[call("reserved")]]), run_tools=["reserved"])
    assert "TIDEWIRE_TOOL_TENANTS" in refused["error"]["message"] and await api.upstream(refused) == []
    assert results_in(allowed)[0]["content"] == "for the other tenant"
    assert (await api.run(run_tools=["reserved"]))["error"]["type"] == "permission_error"


async def test_unknown_and_clashing_names_are_clear_errors(api):
    done = await api.run(run_tools=["lookup", "teleport"])
    assert "no tool named teleport" in done["error"]["message"] and done["attempts"] == []
    body = {"request": request(extra={"tools": [{"name": "lookup"}]}), "run_tools": ["lookup"]}
    assert "lookup is also in" in (await api.post("/v1/generations", json=body)).json()["error"]["message"]


async def test_a_call_that_the_worker_does_not_own_is_left_for_the_caller(api):
    done = await api.run(request(tools=[[call("lookup", order=1), call("theirs")]]), run_tools=["lookup"])
    assert (done["status"], done["stop_reason"], len(results_in(done))) == ("completed", "tool_use", 1)
    await api.assert_history_is_accepted(done)


@pytest.mark.parametrize("reason", ["max_tokens", "refusal"])
async def test_a_call_that_was_cut_off_is_never_run(api, system, reason):
    done = await api.run(request(tools=[[call("charge")]], stop_reason=reason), run_tools=["charge"])
    assert done["stop_reason"] == reason and calls_made(system.folder, done) == []
    await api.assert_history_is_accepted(done)


async def test_paused_turns_go_on_by_themselves_under_the_same_cap(api):
    done = await api.run(request(pauses=2, text="On. "))
    assert (done["text"], done["stop_reason"], len(done["history"])) == ("On. " * 3, "end_turn", 1)
    await api.assert_history_is_accepted(done)
    for body in (request(pauses=9), request(tools=[[call("charge")]] * 9)):
        capped = await api.run(body, run_tools=["charge"])
        assert (capped["error"]["type"], len(capped["attempts"])) == ("turn_limit_error", 4)
        await api.assert_history_is_accepted(capped)


async def test_a_break_in_a_later_turn_resets_only_that_turn(api, system):
    body = request(tools=[[call("charge")]], faults=[None, {"kind": "cut", "after_deltas": 2}])
    view, done = await run_watched(api, body, run_tools=["charge"], on_interrupt="restart")
    assert done["status"] == "completed" and view.of("generation.reset") == [
        {"type": "generation.reset", "keep": 1}
    ]
    assert len(calls_made(system.folder, done)) == 1


async def test_cancelling_during_a_tool_leaves_a_history_that_says_so(api, system, tmp_path):
    gate = tmp_path / "gate"
    created = await api.create(request(tools=[[call("charge", gate=str(gate))]]), run_tools=["charge"])
    await eventually(lambda: calls_made(system.folder, created))
    done = created | await api.cancel(created)
    gate.touch()
    assert "unknown" in results_in(done)[0]["content"]
    await api.assert_history_is_accepted(done)
