"""What goes upstream after a break, a tool call or a pause, and what is kept for the next request."""

import json
import uuid

import pytest

from tests.harness.processes import eventually
from tests.harness.system import NEW_MODEL, request
from tests.harness.tools import call, calls_made, results_in
from tests.harness.viewers import run_watched, watch

STORY = (
    "Once upon a time, a keeper lived at the very edge of the sea, and kept its light through every storm."
)
BREAK = {"kind": "cut", "after_deltas": 6}


async def sent(api, generation):
    log = await api.upstream(generation)
    assert [entry.get("error") for entry in log if entry["status"] == 400] == []
    return [json.loads(entry["body"]) for entry in log]


def kinds(message):
    return [block["type"] for block in message["content"]]


@pytest.mark.parametrize("how", ["restart", "preamble", "echo", "no_repeat"])
async def test_a_continuation_that_disobeys_becomes_a_restart(api, how):
    body = request(text=STORY, delta_chars=10, faults=[BREAK], continuation=how)
    view, done = await run_watched(api, body, on_interrupt="continue")
    assert (done["status"], done["text"], done["continued"]) == ("completed", STORY, False)
    assert len(view.of("generation.reset")) == 1 and len((await sent(api, done))[-1]["messages"]) == 1


@pytest.mark.parametrize(
    "script",
    [
        {"extra": {"output_config": {"format": {"type": "json_schema", "schema": {}}}}, "faults": [BREAK]},
        {"searches": 1, "faults": [BREAK]},
        {"pauses": 1, "faults": [None, BREAK]},
    ],
    ids=["an output format", "in a turn with a search", "after a paused search"],
)
async def test_an_answer_that_cannot_be_continued_restarts(api, script):
    view, done = await run_watched(
        api, request(text=STORY, delta_chars=10, **script), on_interrupt="continue"
    )
    assert (done["status"], done["message"]["content"][-1]["text"]) == ("completed", STORY)
    *_, broken, again = await sent(api, done)
    assert again == broken and len(view.of("generation.reset")) == 1
    await api.assert_history_is_accepted(done)


async def test_a_fallback_model_that_refuses_is_set_aside_and_the_first_is_tried_again(api):
    first, second = (f"model-{uuid.uuid4().hex[:8]}" for _ in range(2))
    body = request(model=first, faults=[{"status": 529}, {"status": 400}, {"status": 529}])
    done = await api.run(body, fallback_models=[second])
    assert done["status"] == "completed"
    assert [attempt["model"] for attempt in done["attempts"]] == [first, second, first, first]


async def test_a_fallback_whose_answer_makes_no_sense_is_set_aside_too(api):
    first, second = (f"model-{uuid.uuid4().hex[:8]}" for _ in range(2))
    body = request(model=first, sse="<html>Sign in</html>", faults=[{"status": 529}, None, {"status": 400}])
    done = await api.run(body, fallback_models=[second])
    assert [attempt["model"] for attempt in done["attempts"]] == [first, second, first]


async def test_a_refused_answer_stays_out_of_the_history(api):
    done = await api.run(request(text="Step one:", stop_reason="refusal"))
    assert (done["text"], done["history"]) == ("Step one:", [])


@pytest.mark.parametrize("resumption", [False, True])
async def test_a_declining_models_call_is_not_run_and_goes_back_only_with_resumption(api, system, resumption):
    fallback = {"model": "claude-opus-5", "text": "I will", "calls": [call("charge")]}
    extra = {"resumption": {"type": "enabled"}} if resumption else {}
    body = request(thinking="Hm.", fallback=fallback, tools=[[call("lookup", order=1)]], extra=extra)
    done = await api.run(body, run_tools=["charge", "lookup"])
    assert done["status"] == "completed" and [name for name, _ in calls_made(system.folder, done)] == [
        "lookup"
    ]
    turn = kinds(done["history"][0])
    assert turn[: turn.index("fallback")] == (["thinking", "text", "tool_use"] if resumption else ["text"])
    assert (await sent(api, done))[1]["messages"][1:] == done["history"][:2]


async def test_a_paused_turns_token_is_sent_once_and_its_container_is_kept(api):
    extra = {"resumption": {"type": "enabled"}}
    body = request(pauses=1, tools=[[call("charge")]], containers=["box", None], extra=extra)
    done = await api.run(body, run_tools=["charge"])
    requests = await sent(api, done)
    assert ["token" in each["resumption"] for each in requests] == [False, True, False]
    assert [each.get("container") for each in requests] == [None, "box", "box"]


async def test_a_thread_is_continued_from_its_last_message_and_replayed_if_upstream_loses_it(api):
    lost = {"type": "not_found_error", "message": "Gone.", "details": {"error_code": "thread_not_found"}}
    turns = [[call("charge")], [call("charge")]]
    extra = {"thread": {"type": "create"}, "system": "Be brief."}
    body = request(tools=turns, faults=[None, None, {"status": 404, "error": lost}], extra=extra)
    view, done = await run_watched(api, body, run_tools=["charge"])
    _, second, third, replayed = await sent(api, done)
    assert done["status"] == "completed"
    for each, message in zip((second, third), view.fold.messages, strict=False):
        assert each["thread"] == {"type": "continue", "previous_message_id": message["id"]}
        assert (
            list(map(kinds, each["messages"])) == [["tool_result"]] and not {"system", "tools"} & each.keys()
        )
    assert (replayed["thread"], len(replayed["messages"])) == (extra["thread"], 5)


async def test_a_retry_goes_on_after_the_last_tool_result(api, system):
    body = request(text=STORY, thinking="Hm.", tools=[[call("charge")]], faults=[None, BREAK], delta_chars=10)
    failed = await api.run(body, run_tools=["charge"])
    retry = await api.ok("POST", f"/v1/generations/{failed['id']}/retry")
    view, done = await watch(retry), await api.ended(retry)
    view.assert_equals(done)
    assert (failed["status"], done["status"], done["text"]) == ("failed", "completed", STORY * 2)
    assert len(calls_made(system.folder, failed) + calls_made(system.folder, done)) == 1
    assert done["history"][:2] == failed["history"][:2] and len(done["attempts"]) == 1


async def test_a_retry_does_not_repeat_a_tool_that_was_cut_off(api, system, tmp_path):
    body = request(tools=[[call("charge", gate=str(tmp_path / "gate"))]])
    created = await api.create(body, run_tools=["charge"])
    await eventually(lambda: calls_made(system.folder, created))
    await api.cancel(created)
    (tmp_path / "gate").touch()
    done = await api.ended(await api.ok("POST", f"/v1/generations/{created['id']}/retry"))
    assert "unknown" in results_in(done)[0]["content"] and calls_made(system.folder, done) == []


async def test_a_retry_after_the_limit_on_turns_has_as_many_again(api):
    failed = await api.run(request(tools=[[call("echo", value=1)]] * 5), run_tools=["echo"])
    done = await api.ended(await api.ok("POST", f"/v1/generations/{failed['id']}/retry"))
    assert (failed["error"]["type"], done["status"], len(results_in(done))) == (
        "turn_limit_error",
        "completed",
        5,
    )


async def test_calls_that_share_an_id_each_have_their_own_identity(api, receiver):
    turns = [[{**call("weather", city="Brest"), "id": "orders:0"}]] * 2
    done = await api.run(request(tools=turns), run_tools=["weather"])
    ids = [entry["id"] for entry in receiver.about(done)]
    assert len(ids) == len(set(ids)) == 2


async def test_each_tool_result_is_written_once(api, system):
    def written():
        return system.redis.client.info("stats")["total_net_input_bytes"]

    before, size = written(), 1_000_000
    done = await api.run(request(tools=[[call("echo", value="x", times=size)]] * 3), run_tools=["echo"])
    assert [len(result["content"]) for result in results_in(done)] == [size] * 3
    assert written() - before < 4 * size


async def test_tool_results_count_as_output(api):
    calls = [call("echo", value="x", times=1_000_000)] * 36
    done = await api.run(request(tools=[calls]), run_tools=["echo"])
    assert (done["error"]["type"], len(done["attempts"])) == ("output_limit_error", 1)
    assert sum(len(result["content"]) for result in results_in(done)) <= 32 * 2**20


async def test_hidden_thinking_that_is_cancelled_is_estimated_from_its_duration(api):
    created = await api.create(request(hidden_thinking=0, holds=[-1]))
    await api.until(created, lambda current: current["usage"]["input_tokens"])
    await api.run(request(delay=0.5))
    usage = (await api.cancel(created))["usage"]
    assert usage["estimated"] and usage["output_tokens"] >= 30


async def test_each_iteration_is_metered_under_its_own_model_and_server_tools_are_counted(api):
    customer = uuid.uuid4().hex
    done = await api.run(request(advisor="claude-opus-5", searches=2), customer=customer)
    rows = (await api.ok("GET", "/v1/usage", params={"customer": customer, "group_by": "model"}))["data"]
    own = done["message"]["usage"]["output_tokens"]
    assert {row["model"]: row["output_tokens"] for row in rows} == {"claude-opus-5": 700, NEW_MODEL: own}
    assert done["usage"]["output_tokens"] == own + 700
    assert done["usage"]["server_tool_use"]["web_search_requests"] == 2


async def test_an_attempt_has_its_times_and_its_cost(api):
    done = await api.run(request(faults=[BREAK]), on_interrupt="restart")
    names = ("started_at", "first_token_at", "ended_at")
    times = [attempt[name] for attempt in done["attempts"] for name in names]
    assert times == sorted(times) and len(times) == 6
    costs = [attempt["usage"]["cost_usd"] for attempt in done["attempts"]]
    assert min(costs) > 0 and sum(costs) == pytest.approx(done["usage"]["cost_usd"])
