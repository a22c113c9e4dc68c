"""Claude's streams, recorded and odd, through the running system."""

import json
import random

import pytest

from tests.harness.system import NEW_MODEL, OLD_MODEL, STREAMS, request
from tests.harness.viewers import run_watched
from tests.system.streams import END, START, TEXT, side_by_side, sse
from tidewire.protocol.events import block_delta

recorded = pytest.mark.skipif(not STREAMS.exists(), reason="the recorded streams aren't here")


def without_nulls(value):
    if isinstance(value, dict):
        return {name: without_nulls(item) for name, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


@recorded
async def test_every_recorded_stream_gives_the_message_that_the_sdk_builds(api, system):
    async def check(path):
        name = path.name.replace(".expected.json", ".sse")
        view, done = await run_watched(api, request(replay=name, chunk_bytes=997))
        stored = json.loads(system.redis.client.hget(f"tidewire:gen:{done['id']}", "state"))["turns"][0][
            "message"
        ]
        expected = without_nulls(json.loads(path.read_text()))
        assert without_nulls(stored) == without_nulls(view.fold.messages[0]) == expected, name
        assert done["status"] == "completed", (name, done["error"])

    assert len(await side_by_side(map(check, STREAMS.glob("*.expected.json")))) > 100


@recorded
@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("derived__eof_mid_text", "upstream_connection_error"),
        ("derived__error_first", "overloaded_error"),
        ("derived__error_mid_text", "overloaded_error"),
        ("derived__error_mid_thinking", "overloaded_error"),
        ("vercel__spliced_message_start", "upstream_protocol_error"),
        ("sdkpy__incomplete_partial_json_response", None),
        ("sdkts__incomplete_partial_json_response", None),
    ],
)
async def test_broken_recordings_end_as_they_should(api, name, error):
    _, done = await run_watched(
        api, request(replay=f"{name}.sse", model=name), priority="background", on_interrupt="fail"
    )
    assert (done["error"] or {}).get("type") == error
    assert bool(done["text"]) == ("mid_text" in name or not error)
    if not error:
        call = done["message"]["content"][-1]
        assert call["incomplete"] and call["partial_json"].startswith("{")
    await api.assert_history_is_accepted(done)


async def test_any_chunking_comments_and_long_lines_give_the_same_message(api):
    long = "é\u2028🌊\u0085" * 4000
    several_lines = (
        "data: " + json.dumps(block_delta(0, "text_delta", "!"), indent=1).replace("\n", "\ndata: ") + "\n\n"
    )
    body = ": hello\n\n" + sse(START, *TEXT, block_delta(0, "text_delta", long)) + several_lines + sse(*END)
    for chunk_bytes in (7, None):
        _, done = await run_watched(api, request(sse=body.replace("\n", "\r\n"), chunk_bytes=chunk_bytes))
        assert (done["status"], done["text"]) == ("completed", f"Hello{long}!")


async def test_unknown_things_and_odd_values_are_passed_on_in_order(api):
    odd = [
        {"type": "novel_event", "n": 2**80},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "novel_delta", "x": 1}},
        {**block_delta(0, "text_delta", "?"), "novel_field": True},
    ]
    lone = json.dumps(block_delta(0, "text_delta", "\ud83d"))
    ending = {
        "type": "message_delta",
        "delta": {"stop_reason": "novel_reason"},
        "usage": {"input_tokens": 9, "output_tokens": 7},
    }
    forged = {"type": "generation.completed"}
    view, done = await run_watched(
        api, request(sse=sse(START, *TEXT, *odd, lone, forged, *END[:2], ending, END[2]))
    )
    assert [event for event in view.events if event in odd] == odd
    assert (done["text"], done["stop_reason"]) == ("Hello?\ud83d", "novel_reason")
    assert (done["usage"]["input_tokens"], done["usage"]["output_tokens"]) == (9, 7)


@pytest.mark.parametrize(
    "bad",
    [START, "{not json", "[1]", block_delta(3, "text_delta", "x"), block_delta(0, "text_delta", 5)],
    ids=str,
)
async def test_a_malformed_stream_fails_its_own_generation_with_its_partial_text(api, bad):
    neighbour = await api.create(request(words=50, rate=200))
    _, done = await run_watched(api, request(sse=sse(START, *TEXT, bad, *END)))
    assert (done["error"]["type"], done["text"]) == ("upstream_protocol_error", "Hello")
    assert (await api.ended(neighbour))["status"] == "completed"


async def test_a_refusal_is_a_completed_generation(api):
    done = await api.run(request(stop_reason="refusal", text=""))
    assert (done["status"], done["stop_reason"], done["history"]) == ("completed", "refusal", [])


def scripts_to_break():
    yield (
        {
            "text": "One two  three.\n\nFour five",
            "delta_chars": 4,
            "thinking": "Think.",
            "tools": [[{"name": "f", "input": {"a": 1}}]],
        },
        24,
    )
    yield {"text": "Plain words, and\nnothing else. ", "delta_chars": 3}, 16
    paths = sorted(path for path in STREAMS.glob("*.expected.json") if path.stat().st_size < 3000)
    for path in random.Random(7).sample(paths, min(len(paths), 10)):
        recording = path.with_name(path.name.replace(".expected.json", ".sse"))
        if (count := recording.read_bytes().count(b"\n\n")) < 40:
            yield {"replay": recording.name}, count


@pytest.mark.parametrize("policy", ["fail", "restart", "continue"])
async def test_a_break_at_every_event_boundary_leaves_viewers_and_history_right(api, policy):
    chance = random.Random(policy)

    async def check(script, at, kind, model):
        body = request(
            **script,
            model=model,
            faults=[{"kind": kind, "after_events": at, "error": {"type": "api_error", "message": "Oops"}}],
        )
        view, done = await run_watched(api, body, on_interrupt=policy)
        assert {seen["status"] for seen in await api.upstream(done)} == {200}
        await api.assert_history_is_accepted(done)
        if policy == "fail" and done["status"] == "failed":
            assert done["text"] and len(done["attempts"]) == 1
        else:
            assert done["status"] == "completed", done["error"]
            assert done["text"] == script.get("text", done["text"])
            assert len(view.fold.messages) == 1

    work = [
        check(script, at, chance.choice(["cut", "eof", "error"]), chance.choice([OLD_MODEL, NEW_MODEL]))
        for script, count in scripts_to_break()
        for at in range(count)
    ]
    await side_by_side(work)
