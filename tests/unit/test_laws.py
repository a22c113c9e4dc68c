"""The laws that let a viewer be served from frames, merged pages or a stored result alike."""

import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness.processes import ROOT
from tests.unit.strategies import cuts, messages, streams
from tidewire.protocol.events import block_delta, merge, paginate
from tidewire.protocol.fold import Draft, Fold, MalformedStream
from tidewire_core.generation.state import State
from tidewire_core.generation.unfold import unfold
from tidewire_core.generation.views import text_events, text_message

VECTORS = json.loads((ROOT / "tests/vectors/fold.json").read_text())


@given(streams().flatmap(cuts))
def test_merging_frames_however_cut_changes_no_fold_and_no_event(frames):
    before = copy.deepcopy(frames)
    merged = [event for frame in frames for event in merge(frame)]
    assert Fold(merged).messages == Fold(event for frame in frames for event in frame).messages
    assert frames == before


@given(streams())
def test_a_message_unfolds_to_events_that_fold_back_to_it(events):
    for message in Fold(events).messages:
        assert Fold(unfold(Draft(message, stopped=True))).messages == [message]


@given(messages(), st.data())
def test_a_stream_can_go_on_after_its_start_has_been_unfolded(events, data):
    at = data.draw(st.integers(1, len(events)))
    assert Fold([*unfold(Fold(events[:at]).drafts[0]), *events[at:]]).messages == Fold(events).messages


@given(streams())
def test_a_stored_state_holds_the_same_messages(events):
    state = State(Fold(events))
    stored = State.load(state.dump(with_turns=True))
    assert stored.fold.messages == state.fold.messages
    assert Fold(stored.replay(None, started=True)).messages == state.fold.messages


@given(streams(), st.integers(100, 400))
def test_pages_fit_their_limit_and_fold_the_same(events, limit):
    pages = paginate(merge(events), limit)
    assert all(len(page) <= limit or len(json.loads(page)) == 1 for page in pages)
    assert Fold(event for page in pages for event in json.loads(page)).messages == Fold(events).messages


@given(streams())
def test_the_text_view_of_events_is_the_text_view_of_their_messages(events):
    assert Fold(text_events(events)).messages == [text_message(message) for message in Fold(events).messages]


def test_a_long_delta_is_cut_to_fit():
    text = "\x01🌊" * 200_000
    pages = paginate([block_delta(0, "text_delta", text)])
    assert max(map(len, pages)) < 256 * 1024
    assert "".join(event["delta"]["text"] for page in pages for event in json.loads(page)) == text


def test_only_plain_deltas_of_one_block_are_joined():
    a, b = block_delta(0, "text_delta", "a"), block_delta(0, "text_delta", "b")
    other, marked = block_delta(1, "text_delta", "c"), {**a, "new_field": 1}
    assert merge([a, b, other, marked, a]) == [block_delta(0, "text_delta", "ab"), other, marked, a]


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["name"])
def test_the_fold_matches_the_vectors_that_the_javascript_one_must_match(vector):
    assert Fold(vector["events"]).messages == vector["messages"]


@pytest.mark.parametrize(
    "event",
    [
        block_delta(7, "text_delta", "x"),
        block_delta(0, "text_delta", 5),
        {"type": "content_block_delta", "index": [], "delta": {}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text"}},
        {"type": "content_block_start", "index": 1, "content_block": None},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": 3},
    ],
)
def test_a_malformed_event_is_refused_and_changes_nothing(event):
    fold = Fold([{"type": "message_start", "message": {"content": [{"type": "text", "text": "kept"}]}}])
    with pytest.raises(MalformedStream):
        fold.apply(event)
    assert fold.messages == [{"content": [{"type": "text", "text": "kept"}]}]
