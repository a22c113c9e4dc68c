"""Answers that end, pause or go on in unusual ways: what counts as whole, what is metered, what runs."""

import pytest

from tests.unit.reading import feed, read
from tidewire.protocol.events import block_delta, block_start, block_stop
from tidewire.protocol.fold import Draft
from tidewire_cli.simulator.streams import encode
from tidewire_core.generation.calls import Result
from tidewire_core.generation.recovery import End, Failure, Policy, recover
from tidewire_core.generation.state import State

STOP = {"type": "message_stop"}
TEXT = [block_start(0, {"type": "text", "text": ""}), block_delta(0, "text_delta", "x" * 250)]
CALL = {"type": "tool_use", "id": "t", "name": "f", "input": {}}
RESTART = Policy("restart", 60, 77, uses_mcp=False, never_reset=False)


def start(**fields):
    usage = {"input_tokens": 3, "output_tokens": 1}
    return {"type": "message_start", "message": {"content": [], "usage": usage, **fields}}


def ending(stop_reason, tokens=9):
    return {
        "type": "message_delta",
        "delta": {"stop_reason": stop_reason},
        "usage": {"output_tokens": tokens},
    }


def wire(events):
    return [event if isinstance(event, bytes) else encode(event) for event in events]


def after_failing(events):
    state = State()
    with pytest.raises(Failure) as raised:
        feed(state, wire(events))
    state.attempts[0].status = 200
    return state, recover(state, raised.value, RESTART, 1)


@pytest.mark.parametrize(
    "events",
    [
        [start(), *TEXT, STOP],
        [start(), *TEXT, ending(None, 2), STOP],
        [start(stop_reason="end_turn"), *TEXT],
        [start(stop_reason="end_turn"), *TEXT, block_stop(0)],
        [start(), STOP],
    ],
)
def test_an_answer_that_a_gateway_cut_and_then_closed_is_an_interruption(events):
    state, then = after_failing(events)
    assert state.attempts[0].error["type"] == "upstream_connection_error" and not isinstance(then, End)


@pytest.mark.parametrize(
    ("events", "stop_reason"),
    [
        ([start(), *TEXT, block_stop(0), STOP], None),
        ([start(), *TEXT, block_stop(0), STOP, ending("end_turn")], "end_turn"),
        ([start(stop_reason="end_turn"), *TEXT, ending("max_tokens")], "max_tokens"),
        (
            [start(), *TEXT, b'data: {"choices":[{"delta":{"content":""}}]}\n\n', ending("end_turn")],
            "end_turn",
        ),
    ],
)
def test_an_answer_that_upstream_finished_in_its_own_way_is_read(events, stop_reason):
    (message,) = read(wire(events))
    assert (message["content"][0]["text"], message.get("stop_reason")) == ("x" * 250, stop_reason)


@pytest.mark.parametrize(
    "events",
    [
        [start(), block_delta(4, "text_delta", "x")],
        [start(), b"event: content_block_start\ndata: oops\n\n"],
        [start(), *TEXT, block_delta(4, "text_delta", "x")],
        [b"No such route: /v1/messages\n"],
    ],
)
def test_a_stream_that_makes_no_sense_is_paid_for_once(events):
    _, then = after_failing(events)
    assert isinstance(then, End) and then.error["type"] == "upstream_protocol_error"


@pytest.mark.parametrize("opening", [[start(), ending(None, 2)], [start(stop_reason="end_turn")]])
def test_text_that_follows_an_early_count_is_metered(opening):
    state, _ = after_failing([*opening, *TEXT])
    assert (state.usage["output_tokens"], state.usage["estimated"]) == (100, True)


def test_an_uncounted_prompt_is_metered_if_its_answer_ends_in_an_error():
    state, _ = after_failing([*TEXT, {"type": "error", "error": {"type": "api_error", "message": "Oops."}}])
    assert state.usage["input_tokens"] == RESTART.prompt_tokens


def turn(stop_reason, *content):
    return Draft({"content": list(content), "stop_reason": stop_reason}, stopped=True)


def test_a_call_in_a_paused_turn_is_sent_back_and_is_made_once_the_turn_has_ended():
    state, second = State(resumption=True), CALL | {"id": "u"}
    state.fold.drafts = [turn("pause_turn", CALL)]
    assert state.last_calls() == [] and state.history(completed=False) == []
    assert state.history(completed=True) == [{"role": "assistant", "content": [CALL]}]
    state.fold.drafts.append(turn("tool_use", second))
    for position, (block, _) in enumerate(state.last_calls()):
        state.add_call(position, block, "Working", 0).output = Result("Done.")
    asked, answered = state.history(completed=True)
    assert asked["content"] == [CALL, second]
    assert [result["tool_use_id"] for result in answered["content"]] == ["t", "u"]


def test_a_retry_goes_on_after_a_finished_turn_that_called_an_mcp_tool():
    state = State()
    paid = {"type": "mcp_tool_result", "tool_use_id": "t", "content": []}
    state.fold.drafts = [turn("pause_turn", CALL | {"type": "mcp_tool_use"}, paid), Draft({})]
    assert state.for_retry("first").fold.drafts == state.fold.drafts[:1]


@pytest.mark.parametrize("kind", ["text", "thinking"])
def test_a_first_block_whose_start_was_lost_with_the_messages_is_read(kind):
    (message,) = read(wire([block_delta(0, f"{kind}_delta", "🌊"), block_stop(0), ending("end_turn")]))
    assert message["content"] == [{"type": kind, kind: "🌊"}]
