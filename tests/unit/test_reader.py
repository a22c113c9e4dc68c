"""The worker's shortcut for runs of plain deltas must change nothing."""

from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from tests.unit.strategies import cuts, messages
from tidewire.fold import Fold
from tidewire.state import State
from tidewire_cli.simulator.streams import encode
from tidewire_worker.reader import Reader


def ignore(*_, **__):
    pass


def read(chunks):
    state = State()
    box = SimpleNamespace(state=state, push=ignore, save_soon=ignore)
    reader = Reader(
        box, state.begin_attempt("m", "primary"), SimpleNamespace(doze=ignore), 10**9, None, ignore
    )
    for chunk in filter(None, chunks):
        reader.feed(chunk)
    assert Fold(state.pending).messages == state.fold.messages
    return state.fold.messages


@given(messages(), st.data())
def test_a_response_gives_the_same_message_however_it_is_cut(events, data):
    if events[-1]["type"] != "message_stop":
        events.append({"type": "message_stop"})
    encoded = [encode(event) for event in events]
    expected = Fold(events).messages
    assert read(encoded) == expected
    assert read(b"".join(group) for group in data.draw(cuts(encoded))) == expected
    assert read(data.draw(cuts(b"".join(encoded)))) == expected
