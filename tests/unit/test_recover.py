"""What follows each kind of failure, as one table."""

from dataclasses import replace

import pytest

from tidewire.protocol.events import block_delta, block_start, block_stop
from tidewire.protocol.fold import Draft
from tidewire.protocol.jsonio import dumps
from tidewire_core.generation.recovery import End, Failure, Policy, recover
from tidewire_core.generation.state import State

START = {"type": "message_start", "message": {"content": []}}
TEXT = {"type": "text", "text": "Hello"}
THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
CALL = {"type": "tool_use", "id": "t", "name": "f", "input": {}}
SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "s", "content": []}
MCP = {"type": "mcp_tool_use", "id": "m", "name": "pay", "input": {}}

CUT = Failure("broken", "cut", "Cut.")
BUSY = Failure("refused", "overloaded_error", "Busy.", overload=True)
BAD = Failure("refused", "invalid_request_error", "No.", retryable=False)
GARBLED = Failure("malformed", "garbled", "Garbled.")
UNJOINED = Failure("unjoined", "continuation_error", "Something else.")
CRASH = Failure("crash", "worker_lost_error", "Lost.")
HANDOVER = Failure("handover", "worker_shutdown_error", "Stopping.")
NOW = 1000


def outcome(blocks, failure, on_interrupt, *, policy=None, attempt=None, state=None, how=None):
    """`blocks` is what the attempt wrote, the last of them still open. None means that no attempt is open."""
    state = State(**state or {})
    if blocks is not None:
        begun = state.begin_attempt("m", "primary", NOW)
        for name, value in {"status": 200, **(attempt or {})}.items():
            setattr(begun, name, value)
    if blocks:
        events = [START]
        for index, block in enumerate(blocks):
            events += [block_start(index, block), block_stop(index)]
        for event in events[:-1]:
            state.emit(event)
    state.take_events()
    rules = replace(Policy(on_interrupt, 60, 0, uses_mcp=False, never_reset=False), **policy or {})
    then = recover(state, failure, rules, NOW, **how or {})
    assert state.open_attempt is None
    if isinstance(then, End):
        assert (then.status, state.pending) == ("failed", [])
        return "fail"
    reset = any(event["type"] == "generation.reset" for event in state.pending)
    what = "continue" if state.unfinished else "restart" if reset else "repeat"
    return f"{what} {'later' if then.delay_s else 'now'}"


TABLE = [
    # Before the first text, the policy doesn't matter.
    ([], CUT, "fail", {}, "repeat later"),
    ([], BUSY, "fail", {}, "repeat later"),
    ([], BUSY, "fail", {"how": {"next_route": True}}, "repeat now"),
    ([], BAD, "restart", {}, "fail"),
    ([THOUGHT], CUT, "fail", {}, "restart later"),
    ([THOUGHT], CUT, "continue", {}, "restart later"),
    ([THOUGHT], CUT, "fail", {"policy": {"never_reset": True}}, "fail"),
    # Its time is limited, and so are the tries at a stream that makes no sense.
    ([], CUT, "fail", {"state": {"failures": 3, "retry_until": NOW}}, "fail"),
    ([], replace(BUSY, retry_after=59), "fail", {}, "repeat later"),
    ([], replace(BUSY, retry_after=61), "fail", {}, "fail"),
    ([], GARBLED, "fail", {"state": {"failures": 1, "retry_until": NOW + 9}}, "repeat later"),
    ([], GARBLED, "fail", {"state": {"failures": 2, "retry_until": NOW + 9}}, "fail"),
    # After the first text, the policy decides.
    ([TEXT], CUT, "fail", {}, "fail"),
    ([TEXT], CUT, "restart", {}, "restart later"),
    ([TEXT], CUT, "restart", {"state": {"restarts": 2}}, "fail"),
    ([TEXT], BAD, "continue", {}, "fail"),
    ([TEXT], CUT, "continue", {}, "continue later"),
    ([TEXT], CUT, "continue", {"state": {"continuations": 5}}, "fail"),
    ([THOUGHT, TEXT, CALL], CUT, "continue", {}, "continue later"),
    ([TEXT, SEARCH, FOUND], CUT, "continue", {}, "continue later"),
    # What can't be continued restarts, and counts as a restart.
    ([SEARCH, FOUND, TEXT], CUT, "continue", {}, "restart later"),
    ([TEXT], CUT, "continue", {"attempt": {"continuable": False}}, "restart later"),
    ([TEXT], UNJOINED, "continue", {"attempt": {"kept_chars": 5}}, "restart now"),
    ([TEXT], UNJOINED, "continue", {"attempt": {"kept_chars": 5}, "state": {"restarts": 2}}, "fail"),
    # A continuation that added nothing uses none up.
    (
        [TEXT],
        BUSY,
        "continue",
        {"attempt": {"kept_chars": 5}, "state": {"continuations": 5}},
        "continue later",
    ),
    # An MCP tool is never called twice.
    ([MCP], BUSY, "restart", {}, "fail"),
    ([], CUT, "restart", {"policy": {"uses_mcp": True}}, "fail"),
    ([], CUT, "restart", {"policy": {"uses_mcp": True}, "attempt": {"status": None}}, "repeat later"),
    ([], CRASH, "restart", {"policy": {"uses_mcp": True}, "attempt": {"status": None}}, "fail"),
    ([], BUSY, "restart", {"policy": {"uses_mcp": True}}, "repeat later"),
    # A worker's death or shutdown is no fault of upstream's, so there is no backoff and no limit on restarts.
    (None, CRASH, "fail", {}, "repeat now"),
    ([TEXT], CRASH, "fail", {}, "fail"),
    ([TEXT], CRASH, "restart", {"state": {"restarts": 2}}, "restart now"),
    ([TEXT], HANDOVER, "continue", {"state": {"continuations": 5, "crashes": 3}}, "continue now"),
    (None, CRASH, "restart", {"state": {"crashes": 2}}, "repeat now"),
    (None, CRASH, "restart", {"state": {"crashes": 2}, "how": {"alone": True}}, "fail"),
    (None, CRASH, "restart", {"state": {"crashes": 3}}, "fail"),
]


@pytest.mark.parametrize(("blocks", "failure", "on_interrupt", "given", "expected"), TABLE)
def test_each_failure_leads_to_its_outcome(blocks, failure, on_interrupt, given, expected):
    assert outcome(blocks, failure, on_interrupt, **given) == expected


def test_upstreams_details_and_wait_are_stored_with_its_error():
    state = State()
    state.begin_attempt("m", "primary", NOW)
    failure = replace(BAD, details={"error_code": "thread_not_found"}, retry_after=2)
    then = recover(state, failure, Policy("fail", 60, 0, False, False), NOW)
    assert then.error == state.attempts[0].error
    assert (then.error["details"], then.error["retry_after"]) == (failure.details, 2)


@pytest.mark.parametrize(("shown", "tokens"), [("", 180), ("x" * 100, 180), ("x" * 1000, 400)])
def test_thinking_that_is_cut_short_counts_as_its_time_or_its_text_whichever_is_more(shown, tokens):
    state = State()
    tally = state.begin_attempt("m", "primary", NOW).tally
    tally.report({"input_tokens": 9, "output_tokens": 1}, final=False)
    tally.start_thinking(NOW)
    for event in (
        START,
        block_start(0, {**THOUGHT, "thinking": ""}),
        block_delta(0, "thinking_delta", shown),
    ):
        state.emit(event)
    state = State.load(state.dump(with_turns=True))
    recover(state, CRASH, Policy("fail", 60, 0, False, False), NOW + 3)
    assert (state.usage["input_tokens"], state.usage["output_tokens"], state.usage["estimated"]) == (
        9,
        tokens,
        True,
    )


def test_a_running_generation_of_format_1_is_taken_over_with_its_tokens_and_its_results():
    counts = {
        "input_tokens": 7,
        "output_tokens": 1,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": 0,
    }
    attempt = {"model": "m", "upstream": "primary", "request_id": "r", "status": 200}
    call = {"turn": 0, "tool_use_id": "t", "name": "f", "label": "Working"}
    stored = {
        "attempts": [
            {**attempt, "turn": 0, "outcome": "completed", "usage": {**counts, "estimated": False}},
            {
                **attempt,
                "turn": 1,
                "outcome": None,
                "usage": {**counts, "estimated": False},
                "uncounted_from": 0,
            },
        ],
        "calls": [{**call, "result": {"type": "tool_result", "tool_use_id": "t", "content": "Done."}}],
    }
    state = State.load(dumps(stored))
    state.fold.drafts = [
        Draft({"content": [CALL], "stop_reason": "tool_use"}, stopped=True),
        Draft({"content": [TEXT]}),
    ]
    recover(state, CRASH, Policy("restart", 60, 0, False, False), NOW)
    assert [attempt.turn for attempt in state.take_closed()] == [1]
    state = State.load(state.dump(with_turns=True), state.take_parts())
    assert (state.usage["input_tokens"], state.usage["output_tokens"], state.cost_usd) == (14, 3, None)
    assert state.history(completed=True)[1]["content"] == [stored["calls"][0]["result"]]
