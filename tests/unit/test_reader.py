"""Reading a response: however it is cut, and whatever it holds."""

import json
import random

from hypothesis import given
from hypothesis import strategies as st

from tests.unit.reading import feed, read
from tests.unit.strategies import cuts, messages
from tidewire.protocol.fold import Fold
from tidewire_api.ai_sdk.stream import UiStream
from tidewire_cli.simulator.streams import encode
from tidewire_core.generation.history import history
from tidewire_core.generation.recovery import Failure, Policy, Retry, recover
from tidewire_core.generation.state import State
from tidewire_core.generation.views import text_events


@given(messages(), st.data())
def test_a_response_gives_the_same_message_however_it_is_cut(events, data):
    if not any(event["type"] == "message_delta" for event in events):
        events.append({"type": "message_delta", "delta": {"stop_reason": "max_tokens"}})
    if events[-1]["type"] != "message_stop":
        events.append({"type": "message_stop"})
    encoded = [encode(event) for event in events]
    expected = Fold(events).messages
    assert read(encoded) == expected
    assert read(b"".join(group) for group in data.draw(cuts(encoded))) == expected
    assert read(data.draw(cuts(b"".join(encoded)))) == expected


ODD = [None, True, 0, 1, -1, 1.5, "", "text", "tool_use", "text_delta", [], [1], {}, {"type": "text"}]


def mutate(value, chance):
    if chance.random() < 0.02:
        return chance.choice(ODD)
    if isinstance(value, dict):
        return {name: mutate(item, chance) for name, item in value.items() if chance.random() > 0.01}
    return value


@given(messages(), st.integers())
def test_a_mangled_response_can_only_fail_its_attempt_and_breaks_nothing_downstream(events, seed):
    chance = random.Random(seed)
    for _ in range(10):
        state = State()
        for _ in range(2):
            try:
                feed(
                    state, [b"data: %b\n\n" % json.dumps(mutate(event, chance)).encode() for event in events]
                )
                failure = Failure("broken", "cut", "Cut.")
            except Failure as raised:
                failure = raised
            if state.turns_finished or not isinstance(
                recover(state, failure, Policy("continue", 9, 0, False, False), 0), Retry
            ):
                break
        stored = State.load(state.dump(with_turns=True))
        assert (
            Fold(state.pending).messages
            == stored.fold.messages
            == Fold(stored.replay(None, started=True)).messages
        )
        assert Fold(text_events(state.pending)).text == state.fold.text
        assert all(turn["content"] for turn in history(stored.fold.drafts, [], completed=False))
        ui = UiStream("id", (), {})
        assert all("type" in chunk for event in state.pending for chunk in ui.translate(event))
