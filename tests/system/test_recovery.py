"""What follows when upstream fails."""

import json
import uuid

import pytest

from tests.harness.processes import eventually
from tests.harness.system import NEW_MODEL, OLD_MODEL, request
from tests.harness.viewers import run_watched
from tests.system.streams import END, START, TEXT, side_by_side, sse
from tidewire.protocol.events import block_start, block_stop

BREAK = {"kind": "cut", "after_deltas": 3}


def own_model():
    """Overloads slow a model for everyone, so these tests use models of their own."""
    return f"model-{uuid.uuid4().hex[:8]}"


async def test_failures_before_the_first_text_are_retried_with_nothing_to_take_back(api):
    faults = [
        {"status": 502, "body": "<html>", "headers": {"retry-after-ms": "50"}},
        {"kind": "error"},
        {"kind": "eof", "after_events": 2},
    ]
    view, done = await run_watched(api, request(faults=faults, model=own_model()))
    assert done["status"] == "completed" and not view.of("generation.reset")
    notices = view.of("generation.retrying")
    assert [(n["attempt"], n["error"]["type"]) for n in notices] == [
        (2, "api_error"),
        (3, "overloaded_error"),
        (4, "upstream_connection_error"),
    ]
    assert 50 <= notices[0]["delay_ms"] <= 60
    assert [attempt["outcome"] for attempt in done["attempts"]] == ["failed"] * 3 + ["completed"]
    assert done["usage"]["input_tokens"] == 3 * done["message"]["usage"]["input_tokens"]


async def test_thinking_that_has_gone_out_is_reset_before_a_retry(api):
    view, done = await run_watched(api, request(thinking="Half a thought.", faults=[{"kind": "cut"}]))
    assert done["status"] == "completed" and view.of("generation.reset") == [
        {"type": "generation.reset", "keep": 0}
    ]


async def test_an_overload_that_outlasts_the_budget_fails_with_upstreams_own_message(api):
    error = {"type": "overloaded_error", "message": "Busy today."}
    _, done = await run_watched(
        api, request(faults=[{"error": error}] * 50, model=own_model()), priority="background"
    )
    assert done["error"] == error and len(done["attempts"]) > 1 and done["history"] == []


SPEND_LIMIT = {
    "type": "rate_limit_error",
    "message": "Spent.",
    "details": {"error_code": "enforced_spend_limit_reached"},
}


@pytest.mark.parametrize(
    "fault",
    [
        {"status": 400},
        {"status": 401},
        {"status": 413, "body": "Too large"},
        {"status": 429, "error": SPEND_LIMIT},
        {"status": 429, "headers": {"retry-after": "3600"}},
        {"kind": "error", "error": {"type": "invalid_request_error", "message": "No."}},
    ],
    ids=str,
)
async def test_an_error_that_cannot_clear_in_time_fails_at_once(api, fault):
    done = await api.run(request(faults=[fault], model=own_model()), on_interrupt="restart")
    assert done["status"] == "failed" and len(done["attempts"]) == 1


async def test_after_300_refused_requests_later_ones_still_start(api):
    refused = await side_by_side((api.run(request(faults=[{"status": 400}])) for _ in range(300)), 40)
    assert {generation["status"] for generation in refused} == {"failed"}
    assert (await api.run())["status"] == "completed"


async def test_fail_keeps_the_partial_text_and_retry_starts_afresh(api):
    _, failed = await run_watched(api, request(faults=[BREAK]), metadata="m", group="again")
    assert failed["status"] == "failed" and failed["usage"]["estimated"]
    kept, note = failed["history"][0]["content"]
    assert kept["text"] == failed["text"] != "" and "interrupted" in note["text"]
    again = await api.ended(await api.ok("POST", f"/v1/generations/{failed['id']}/retry"))
    assert (again["status"], again["retry_of"], again["metadata"]) == ("completed", failed["id"], "m")
    assert (await api.post(f"/v1/generations/{again['id']}/retry")).status_code == 409


async def test_restart_resets_at_most_twice_and_keeps_what_it_dropped(api):
    view, done = await run_watched(api, request(faults=[BREAK] * 2), on_interrupt="restart")
    assert done["status"] == "completed" and len(view.of("generation.reset")) == 2
    assert done["text"].startswith(done["attempts"][0]["dropped"][0]["text"])
    assert done["usage"]["output_tokens"] == sum(
        attempt["usage"]["output_tokens"] for attempt in done["attempts"]
    )
    _, spent = await run_watched(api, request(faults=[BREAK] * 3), on_interrupt="restart")
    assert (spent["status"], len(spent["attempts"])) == ("failed", 3) and spent["text"]


@pytest.mark.parametrize(("model", "role"), [(OLD_MODEL, "assistant"), (NEW_MODEL, "user")])
async def test_continue_gives_one_message_in_the_way_that_the_model_accepts(api, model, role):
    text = "The tide turns twice a day, and \n\n the harbour follows it. " * 4
    faults = [{"kind": "cut", "after_deltas": 11}, {"status": 500}, {"kind": "eof", "after_deltas": 20}]
    view, done = await run_watched(
        api, request(text=text, delta_chars=3, faults=faults, model=model), on_interrupt="continue"
    )
    assert (done["text"], done["continued"], len(done["message"]["content"])) == (text, True, 1)
    assert len(view.of("message_start")) == len(view.of("content_block_start")) == 1
    assert json.loads((await api.upstream(done))[1]["body"])["messages"][-1]["role"] == role


async def test_a_continuations_thinking_stays_out_of_the_history(api):
    body = request(faults=[BREAK], extra={"thinking": {"type": "adaptive"}})
    _, done = await run_watched(api, body, on_interrupt="continue")
    assert [block["type"] for block in done["history"][0]["content"]] == ["thinking", "text"]
    await api.assert_history_is_accepted(done)


async def test_an_attempt_that_may_have_called_an_mcp_tool_is_not_repeated(api):
    call = [
        block_start(1, {"type": "mcp_tool_use", "id": "mcptoolu_1", "name": "pay", "input": {}}),
        block_stop(1),
    ]
    seen = await api.run(request(sse=sse(START, *TEXT, END[0], *call)), on_interrupt="restart")
    servers = {"mcp_servers": [{"name": "shop"}]}
    unseen = await api.run(request(faults=[{"kind": "cut"}], extra=servers))
    for done in (seen, unseen):
        assert len(done["attempts"]) == 1 and "MCP" in done["error"]["message"]
    assert (await api.run(request(faults=[{"status": 500}], extra=servers)))["status"] == "completed"


async def test_an_overload_moves_through_fallback_models_and_then_the_second_upstream(own):
    system, api = own(workers=0)
    second = system.add_simulator()
    system.add_worker(fallback_upstream_url=second.url)
    system.wait_ready()
    done = await api.run(request(model="a", overloaded_models=["a", "b"]), fallback_models=["b", "c"])
    assert [attempt["model"] for attempt in done["attempts"]] == ["a", "b", "c"] and done["message"][
        "model"
    ] == "c"
    system.simulator.kill()
    done = await api.run(request(model="d"), fallback_models=["e"])
    assert [(a["upstream"], a["model"], a["outcome"]) for a in done["attempts"]] == [
        ("primary", "d", "failed"),
        ("fallback", "d", "completed"),
    ]


async def test_silence_total_time_and_output_have_their_own_limits_and_a_backoff_holds_no_slot(own):
    limits = {"silence_timeout_s": 2.5, "attempt_timeout_s": 6, "max_output_bytes": 100_000}
    _, api = own(worker_flags=["--concurrency", "1"], **limits)
    waiting = await api.create(request(faults=[{"headers": {"retry-after": "40"}}]))
    await eventually(lambda: api.upstream(waiting))
    for script, named in (
        ({"faults": [{"kind": "stall", "after_deltas": 2}]}, "sent nothing"),
        ({"words": 5000, "rate": 20}, "ran past"),
        ({"words": 100_000, "delta_chars": 10_000, "rate": 100}, "MAX_OUTPUT_BYTES"),
    ):
        _, done = await run_watched(api, request(**script))
        assert named in done["error"]["message"] and 0 < len(done["text"]) <= 100_000
    assert (await api.fetch(waiting))["status"] == "in_progress"


async def test_work_that_no_worker_takes_can_be_cancelled_and_fails_at_its_deadline(own):
    system, api = own(workers=0)
    queued = await api.create()
    assert (await api.cancel(queued))["status"] == "cancelled"
    _, done = await run_watched(api, request(), deadline=0.5)
    assert (done["error"]["type"], done["message"]) == ("timeout_error", None)
    assert system.busy_keys() == []


@pytest.mark.parametrize(
    ("model", "content", "named"),
    [
        (NEW_MODEL, "Prefilled", "prefill"),
        (OLD_MODEL, "Prefilled ", "whitespace"),
        (OLD_MODEL, [{"type": "text", "text": ""}], "non-empty"),
        (
            OLD_MODEL,
            [{"type": "thinking", "thinking": "x", "signature": "y"}, {"type": "text", "text": "a"}],
            "signature",
        ),
        (OLD_MODEL, [{"type": "tool_use", "id": "t", "name": "f", "input": {}}], "tool_result"),
    ],
)
async def test_the_simulator_refuses_what_the_api_refuses(api, model, content, named):
    body = request(model=model)
    body["messages"].append({"role": "assistant", "content": content})
    assert named in (await api.run(body))["error"]["message"]
