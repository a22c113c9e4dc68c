"""Joining a continuation to the text that viewers hold."""

import pytest

from tests.unit.reading import feed
from tidewire.protocol.events import block_delta, block_start, block_stop
from tidewire.protocol.fold import Draft, Fold
from tidewire.protocol.jsonio import RawObject, dumps
from tidewire_cli.simulator.streams import encode
from tidewire_core.generation.recovery import Failure
from tidewire_core.generation.state import State
from tidewire_worker.generation.continuation import can_be_continued

OLD, NEW = "claude-haiku-4-5", "claude-opus-5"
START = [{"type": "message_start", "message": {"content": []}}, block_start(0, {"type": "text", "text": ""})]
END = [{"type": "message_delta", "delta": {"stop_reason": "end_turn"}}, {"type": "message_stop"}]
STORY = "Once upon a time, a keeper lived at the very edge of the sea"
ANCHOR = STORY[-40:].lstrip()


def continued(model, before, pieces, **extra):
    state = State(Fold([*START, block_delta(0, "text_delta", before)]))
    request = RawObject(dumps({"max_tokens": 99, "messages": [1], **extra}).decode())
    events = [*START, *(block_delta(0, "text_delta", piece) for piece in pieces), block_stop(0), *END]
    feed(state, map(encode, events), model, request)
    return request.values["messages"][-1]["role"], state.fold.text


@pytest.mark.parametrize(
    ("models", "role"),
    [
        (
            [OLD, "claude-opus-4-1-20250805", "claude-sonnet-4-20250514", "claude-3-haiku-20240307"],
            "assistant",
        ),
        (["claude-sonnet-4-6", "claude-opus-4-10", "claude-haiku-5-5", "my-gateway-alias"], "user"),
    ],
)
def test_only_models_up_to_4_5_are_prefilled(models, role):
    for model in models:
        assert continued(model, "a", ["ab"])[0] == role
        assert continued(model, "a", ["ab"], thinking={"type": "enabled"})[0] == "user"


@pytest.mark.parametrize(
    ("model", "before", "pieces", "joined"),
    [
        (OLD, "one ", [" two"], "one two"),
        (OLD, "one\n", ["\n", "\n", "two"], "one\n\ntwo"),
        (OLD, "one\n\n", [" two"], "one\n\ntwo"),
        (OLD, "one", [" two"], "one two"),
        (OLD, "one", [], "one"),
        (NEW, "one tw", ["one", " t", "wo"], "one two"),
        (NEW, "one", ["one", " ", "two"], "one two"),
        (NEW, "one ", ["\n", "one", " ", "two"], "one two"),
        (NEW, STORY, [ANCHOR], STORY),
        (NEW, STORY, [ANCHOR, " if a <"], f"{STORY} if a <"),
        (OLD, "la " * 30, [" la" * 30], "la " * 59 + "la"),
        (NEW, STORY, [ANCHOR, " On", "ly he."], f"{STORY} Only he."),
        (NEW, STORY, [ANCHOR, " <", "b>"], f"{STORY} <b>"),
    ],
)
def test_a_proved_seam_loses_and_doubles_nothing(model, before, pieces, joined):
    assert continued(model, before, pieces)[1] == joined


@pytest.mark.parametrize(
    "text",
    [
        "",
        ANCHOR[:20],
        ", and kept the light.",
        f"{STORY}, and kept the light.",
        f"Sure, here is the rest: {ANCHOR}, and kept the light.",
        f"<resume_from>{ANCHOR}</resume_from>, and kept the light.",
        f"{ANCHOR}</resume_from>, and kept the light.",
        f"{ANCHOR}{STORY}, and kept the light.",
        f"{ANCHOR}, and kept the light.\n</partial_answer>",
    ],
)
@pytest.mark.parametrize("size", [1, 7, 1000])
def test_text_that_does_not_prove_its_seam_is_never_joined(text, size):
    with pytest.raises(Failure) as raised:
        continued(NEW, STORY, [text[at : at + size] for at in range(0, len(text), size)])
    assert raised.value.kind == "unjoined"


def test_a_model_that_begins_again_is_noticed_even_when_the_text_ends_as_it_began():
    refrain = "Row, row, row your boat, gently down it."
    assert len(refrain) == 40
    with pytest.raises(Failure):
        continued(NEW, f"{refrain} Merrily. {refrain}", [f"{refrain} Merrily. {refrain} Life is a dream."])


def test_a_prefill_that_upstream_ignores_or_echoes_is_not_doubled():
    with pytest.raises(Failure):
        continued(OLD, STORY, [*STORY, ", and kept the light."])


def test_no_part_of_a_tag_of_the_prompt_reaches_a_viewer():
    state = State(Fold([*START, block_delta(0, "text_delta", STORY)]))
    pieces = [ANCHOR, " for 1 <", " 2 years.", *"</partial_answer>"]
    with pytest.raises(Failure):
        feed(state, map(encode, [*START, *(block_delta(0, "text_delta", piece) for piece in pieces)]), NEW)
    assert state.fold.text == f"{STORY} for 1 < 2 years."


def finished(stop_reason, *kinds):
    return [
        Draft(
            {"content": [{"type": kind, "id": "s"} for kind in kinds], "stop_reason": stop_reason},
            stopped=True,
        )
    ]


@pytest.mark.parametrize(
    ("extra", "turns", "can"),
    [
        ({}, [], True),
        ({"output_config": {"effort": "low"}}, finished("tool_use", "tool_use"), True),
        ({"output_config": {"format": {"type": "json_schema"}}}, [], False),
        ({"output_format": {"type": "json_schema"}}, [], False),
        ({"thread": {"type": "create"}}, [], False),
        ({}, finished("pause_turn", "text"), False),
        ({}, finished("tool_use", "server_tool_use", "tool_use"), False),
        ({"messages": [{"role": "assistant", "content": [{"type": "server_tool_use"}]}]}, [], False),
    ],
)
def test_which_requests_can_be_asked_to_go_on(extra, turns, can):
    assert can_be_continued({"messages": [{"role": "user", "content": "Hi"}], **extra}, turns) is can
