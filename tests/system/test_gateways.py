"""Streams that gateways send, which differ from Claude's own."""

import json

import pytest

from tests.harness.system import request
from tests.harness.tools import call, calls_made, results_in
from tests.harness.viewers import run_watched
from tests.system.streams import END, START, TEXT, sse
from tidewire.protocol.events import block_delta, block_start, block_stop

MESSAGE = {**START["message"], "content": [{"type": "text", "text": "Hello"}], "stop_reason": "end_turn"}
USAGE_ONLY = {"type": "message_delta", "delta": {"stop_reason": None}, "usage": {"output_tokens": 2}}
READABLE = {
    "no message_stop": sse(START, *TEXT, *END[:2]),
    "no message_stop or last blank line": sse(START, *TEXT, *END[:2]).rstrip(),
    "[DONE] for message_stop": sse(START, *TEXT, *END[:2], "[DONE]"),
    "two starts": sse(START, START, *TEXT, *END),
    "no start": sse(*TEXT, *END),
    "no start of the message or its block": sse(TEXT[1], *END),
    "keep-alives": sse(START, TEXT[0], "keep-alive", "{}", TEXT[1]) + "event: ping\ndata: {\n\n" + sse(*END),
    "usage after the stop": sse(START, *TEXT, *END[:2], USAGE_ONLY, END[2]),
    "an index used twice": sse(START, block_start(0, {"type": "thinking"}), block_stop(0), *TEXT, *END),
    "types only as names": "".join(
        f"event: {event['type']}\ndata: {json.dumps({k: v for k, v in event.items() if k != 'type'})}\n\n"
        for event in (START, *TEXT, *END)
    ),
    "one JSON message": json.dumps(MESSAGE),
}


@pytest.mark.parametrize("name", READABLE)
async def test_a_stream_whose_meaning_is_plain_is_read_and_paid_for_once(api, name):
    _, done = await run_watched(api, request(sse=READABLE[name], chunk_bytes=50))
    assert (done["status"], done["text"], done["stop_reason"]) == ("completed", "Hello", "end_turn")
    assert len(done["attempts"]) == 1 and done["usage"]["input_tokens"]
    assert done["usage"]["estimated"] == name.startswith("no start")


async def test_a_connection_that_drops_after_the_stop_reason_has_given_a_whole_answer(api):
    _, done = await run_watched(api, request(text="Hi", faults=[{"kind": "cut", "after_events": 6}]))
    assert (done["status"], done["text"], len(done["attempts"])) == ("completed", "Hi", 1)


async def test_done_before_the_stop_reason_is_no_success(api):
    _, done = await run_watched(api, request(sse=sse(START, *TEXT, "[DONE]")))
    assert (done["status"], done["text"]) == ("failed", "Hello") and "stop_reason" in done["error"]["message"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("<html><body>Sign in to the proxy</body></html>", "Sign in to the proxy"),
        (sse({"choices": [{"delta": {"content": "Hello"}}]}, "[DONE]"), "Messages API"),
        (json.dumps({"choices": [{"message": {"content": "Hello"}}]}), "Messages API"),
        (json.dumps({"error": {"message": "No credit left."}}), "No credit left."),
        (sse(START, {"error": "No credit left."}), "No credit left."),
        ("event: error\ndata: No credit left.\n\n", "No credit left."),
    ],
)
async def test_a_200_that_holds_no_message_fails_once_with_its_cause(api, body, cause):
    done = await api.run(request(sse=body), priority="background")
    assert (done["status"], len(done["attempts"])) == ("failed", 1) and cause in done["error"]["message"]


async def test_unsigned_thinking_goes_back_as_it_came_and_a_whole_call_with_end_turn_runs(api, system):
    body = request(thinking="Hm.", unsigned=True, tools=[[call("charge")]], stop_reason="end_turn")
    done = await api.run(body, run_tools=["charge"])
    assert done["status"] == "completed" and len(calls_made(system.folder, done)) == 1
    sent = json.loads((await api.upstream(done))[1]["body"])["messages"][1]["content"]
    assert [block["type"] for block in sent] == ["thinking", "text", "tool_use"]
    assert sent[0]["thinking"] == "Hm." and not sent[0].get("signature")


@pytest.mark.parametrize("order", ["stop first", "no stop"])
async def test_a_tool_gets_all_of_its_input_wherever_its_blocks_stop_is(api, order):
    start = block_start(0, {"type": "tool_use", "id": "t", "name": "echo", "input": {}})
    stop = [block_stop(0)] if order == "stop first" else []
    ending = {"type": "message_delta", "delta": {"stop_reason": "tool_use"}}
    first = sse(START, start, *stop, block_delta(0, "input_json_delta", '{"value":7}'), ending, END[2])
    _, done = await run_watched(api, request(sse=[first, None]), run_tools=["echo"])
    assert [result["content"] for result in results_in(done)] == ["7"]
