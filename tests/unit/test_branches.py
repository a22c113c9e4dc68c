"""A branch's request is one that the API accepts, however its earlier turns ended."""

import itertools
import json
import random

import pytest

from tidewire.protocol.fold import Draft
from tidewire.protocol.jsonio import dumps, loads
from tidewire_cli.simulator.checks import check, signature
from tidewire_core.generation.branches import Branch, Turn
from tidewire_core.generation.calls import Approval, Result
from tidewire_core.generation.state import State
from tidewire_core.generation.unfold import unfold
from tidewire_worker.generation.next_request import next_request

PHOTO = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
BAD_INPUT = {"type": "invalid_request_error", "message": "messages.0: text content blocks must be non-empty"}
ids = itertools.count()


def prompt_of(content):
    return dumps({"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": content}]})


def assembled(turns, prompt):
    """None stands for a deleted turn."""
    branch = Branch(prompt)
    for turn in turns:
        branch.add(turn) if turn else branch.skip_deleted()
    return branch.request()


def an_input(chance, previous):
    """It may answer all, some or none of the calls before it, and may do so after they were settled."""
    calls = previous.state.last_calls() if previous else []
    share = chance.choice([0, 0.5, 1])
    content = [
        {"type": "tool_result", "tool_use_id": block["id"], "content": chance.choice(["Yes.", [PHOTO]])}
        for block, _ in calls
        if chance.random() < share
    ]
    if not content or chance.random() < 0.3:
        text = {"type": "text", "text": f"Question {next(ids)}", "cache_control": {"type": "ephemeral"}}
        content += chance.choice([[text], [PHOTO, text]])
    return prompt_of(content if chance.random() < 0.8 else f"Question {next(ids)}")


def open_server_calls(sent):
    blocks = [
        block for message in sent if isinstance(message["content"], list) for block in message["content"]
    ]
    with_result = {block.get("tool_use_id") for block in blocks}
    return [b["id"] for b in blocks if b["type"] == "server_tool_use" and b["id"] not in with_result]


def a_message(chance, sent):
    """What a model might answer to the messages that it was `sent`."""
    results = open_server_calls(sent)
    content = [{"type": "web_search_tool_result", "tool_use_id": id, "content": []} for id in results]

    def call(kind="tool_use"):
        return {"type": kind, "id": f"id_{next(ids)}", "name": "f", "input": chance.choice([{"n": 1}, {}])}

    if sent[-1]["role"] == "user" and chance.random() < 0.6:
        content.append({"type": "thinking", "thinking": "Hm.", "signature": signature("Hm.", sent)})
    if chance.random() < 0.15:
        content += [{"type": "text", "text": "I"}, call(), {"type": "fallback", "to": {"model": "n"}}]
    content.append({"type": "text", "text": chance.choice(["An answer.", "An answer. ", "\n"])})
    reason = chance.choice(
        ["end_turn", "end_turn", "tool_use", "tool_use", "pause_turn", "refusal", "max_tokens"]
    )
    if reason == "tool_use" or chance.random() < 0.2:
        content += [call() for _ in range(chance.randint(1, 3))]
    if reason == "pause_turn" or (reason == "tool_use" and chance.random() < 0.2):
        content.append(call("server_tool_use"))
    return Draft({"content": content, "stop_reason": reason}, stopped=True)


def see_calls_through(chance, state):
    for position, (block, _) in enumerate(state.last_calls()):
        fate = chance.choice(
            ["ran", "ran", "ran", "ran", "denied", "answered", "waiting", "running", "the caller's"]
        )
        if fate == "the caller's":
            continue
        needs = {"denied": "approval", "waiting": "approval", "answered": "result"}.get(fate)
        call = state.add_call(position, block, "Working", 0, needs)
        call.started = fate in ("ran", "running")
        call.output = Result("Done.") if fate == "ran" else None
        call.answer = {"denied": Approval(False), "answered": Result([PHOTO])}.get(fate)


def a_turn(chance, prompt, request):
    """Run a generation as a worker would, checking each request that it makes."""
    state, completed = State(), False
    while True:
        body = loads(next_request(request, state))
        check(body)
        events = unfold(a_message(chance, body["messages"]))
        if chance.random() < 0.25:
            events = events[: chance.randrange(len(events))]
        for event in events:
            state.emit(event)
        if not events or events[-1]["type"] != "message_stop":
            break
        see_calls_through(chance, state)
        calls = [call for _, call in state.last_calls()]
        paused = state.fold.drafts[-1].fields["stop_reason"] == "pause_turn"
        if not (paused or (calls and all(call and call.result for call in calls))):
            completed = all(call.result for call in calls if call)
            break
        if chance.random() < 0.2:
            break
    stored = State.load(state.dump(with_turns=True), state.take_parts())
    return Turn(prompt=prompt, state=stored, completed=completed, error=None)


def messages_text(request):
    """The bytes of its messages, less the cache marks, which are no part of what is cached."""
    return request.partition(b'"messages":')[2][:-2].replace(b',"cache_control":{"type":"ephemeral"}', b"")


def test_each_request_of_a_conversation_is_valid_and_begins_with_the_one_before():
    for seed in range(150):
        chance, turns, before = random.Random(seed), [], b""
        for _ in range(8):
            prompt = an_input(chance, turns[-1] if turns else None)
            if turns and chance.random() < 0.1:
                turns[chance.randrange(len(turns))], before = None, b""
            request = assembled(turns, prompt)
            assert messages_text(request).startswith(before), seed
            # A server call that is still open must be taken out again if its result never comes.
            before = b"" if open_server_calls(loads(request)["messages"]) else messages_text(request)
            try:
                turns.append(a_turn(chance, prompt, request))
            except Exception as error:
                raise AssertionError(seed) from error


def said(text, *, error=None):
    state = State()
    if not error:
        state.fold.drafts = [Draft({"content": [{"type": "text", "text": "Yes."}]}, stopped=True)]
    return Turn(prompt=prompt_of(text), state=state, completed=not error, error=error)


@pytest.mark.parametrize(
    ("error", "kept"),
    [
        (BAD_INPUT, False),
        ({"type": "invalid_request_error", "message": "prompt is too long: 9 tokens > 8 maximum"}, False),
        ({"type": "invalid_request_error", "message": "Input is too long for requested model."}, False),
        ({"type": "invalid_request_error", "message": "The maximum context length is 8 tokens."}, False),
        ({"type": "invalid_request_error", "message": "Gateway: invalid 'messages[2].content'"}, False),
        ({"type": "invalid_request_error", "message": "tools.0.description: too long for an image"}, True),
        ({"type": "request_too_large", "message": "Too large."}, False),
        ({"type": "invalid_request_error", "message": "max_tokens: too large"}, True),
        ({"type": "overloaded_error", "message": "Busy."}, True),
    ],
)
def test_a_failed_turns_question_stays_unless_it_is_what_upstream_rejected(error, kept):
    assert (b"Second" in assembled([said("First"), said("Second", error=error)], prompt_of("Third"))) is kept


def test_citations_are_left_out_once_the_documents_that_they_count_may_be_gone():
    citing = said("Second")
    citing.state.fold.drafts[0].blocks[0].fields["citations"] = [{"document_index": 0}]
    assert b"citations" in assembled([said("First"), citing], prompt_of("Third"))
    assert b"citations" not in assembled([None, citing], prompt_of("Third"))


def test_the_callers_own_json_is_passed_on_exactly():
    messages = '[ {"role": "user", "content": "Hi", "n": 1.10000000000000000001e400} ]'
    earlier = Turn(prompt=f'{{"messages": {messages}}}'.encode(), state=State(), completed=False, error=None)
    request = assembled([earlier], prompt_of("Again"))
    assert messages[1:-1].strip().encode() in request and len(json.loads(request)["messages"]) == 2


def test_its_own_thinking_is_left_out_once_a_deletion_has_changed_what_it_was_signed_for():
    first, prompt, state = said("First"), prompt_of("Second"), State()
    request = assembled([first], prompt)
    state.note_prompt(len(request))
    thought = {"type": "thinking", "thinking": "", "signature": signature("", loads(request)["messages"])}
    call = {"type": "tool_use", "id": "t", "name": "f", "input": {}}
    state.fold.drafts = [Draft({"content": [thought, call], "stop_reason": "tool_use"}, stopped=True)]
    state.add_call(0, call, "Working", 0).output = Result("Done.")
    assert b"signature" in next_request(request, state)
    request = assembled([None], prompt)
    state.note_prompt(len(request))
    check(loads(next_request(request, state)))
