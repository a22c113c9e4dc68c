"""Streams as gateways vary them: we build the message that Anthropic's SDK builds, wherever it builds one."""

import json
import random

import anthropic
import httpx2
import pytest

from tests.unit.reading import read
from tidewire.protocol.events import block_delta, block_start, block_stop
from tidewire_core.generation.recovery import Failure

KEEP_ALIVES = [
    ": still here\n\n",
    'event: ping\ndata: {"type": "ping"}\n\n',
    "event: ping\ndata: ping\n\n",
    "event: ping\ndata: {}\n\n",
    "event: keepalive\ndata: {}\n\n",
    "event: heartbeat\n\n",
    "data: keep-alive\n\n",
    "data: {}\n\n",
    "data:\n\n",
    'data: {"type": "heartbeat"}\n\n',
    "retry: 3000\n\n",
]


def words(chance):
    return "".join(chance.choices('ab "\\\n\u2028é潮🌊', k=chance.randint(1, 12)))


def pieces(chance, text):
    points = sorted(chance.choices(range(len(text) + 1), k=3))
    return [text[start:end] for start, end in zip([0, *points], [*points, len(text)], strict=True)]


def a_block(chance, index):
    """Its events, and what they add up to."""
    kind = chance.choice(["text", "thinking", "tool_use"])
    if kind == "tool_use":
        start = {"type": kind, "id": f"toolu_{index}", "name": "f", "input": {}}
        whole = start | {"input": {words(chance): [chance.randint(0, 9), words(chance)]}}
        deltas = [
            block_delta(index, "input_json_delta", p) for p in pieces(chance, json.dumps(whole["input"]))
        ]
    else:
        start = {"type": kind, kind: ""}
        whole = start | {kind: words(chance)}
        deltas = [block_delta(index, f"{kind}_delta", piece) for piece in pieces(chance, whole[kind])]
    if kind == "thinking" and chance.random() < 0.5:
        whole["signature"] = "signed"
        signature = {"type": "signature_delta", "signature": "signed"}
        deltas.append({"type": "content_block_delta", "index": index, "delta": signature})
    return [block_start(index, start), *deltas, block_stop(index)], whole


def a_stream(chance):
    blocks = [a_block(chance, index) for index in range(chance.randint(1, 4))]
    usage = {"input_tokens": 3, "output_tokens": 1}
    start = {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": [],
        "usage": usage,
    }
    reason = chance.choice(["end_turn", "tool_use"])
    events = [
        {"type": "message_start", "message": start},
        *(event for its_events, _ in blocks for event in its_events),
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 9}},
        {"type": "message_stop"},
    ]
    content = [whole for _, whole in blocks]
    return events, start | {"content": content, "stop_reason": reason, "usage": usage | {"output_tokens": 9}}


def without_message_stop(_chance, events):
    return [event for event in events if event["type"] != "message_stop"]


def without_block_stops(_chance, events):
    return [event for event in events if event["type"] != "content_block_stop"]


def without_message_start(_chance, events):
    return [event for event in events if event["type"] != "message_start"]


def with_the_start_twice(_chance, events):
    return [events[0], *events] if events[0]["type"] == "message_start" else events


def with_early_block_stops(chance, events):
    events = list(events)
    for at, event in enumerate(events):
        if event["type"] == "content_block_stop":
            start = next(n for n, e in enumerate(events) if e.get("index") == event["index"])
            events.insert(chance.randint(start + 1, at), events.pop(at))
    return events


def with_an_unknown_event(chance, events):
    at = chance.randint(1, len(events) - 1)
    return [*events[:at], {"type": "novel_event"}, *events[at:]]


VARIATIONS = [
    with_early_block_stops,
    with_the_start_twice,
    with_an_unknown_event,
    without_block_stops,
    without_message_start,
    without_message_stop,
]


def framed(chance, events):
    space, named = chance.choice(["", " "]), chance.random() < 0.9
    parts = []
    for event in events:
        parts += chance.choices(KEEP_ALIVES, k=chance.random() < 0.15)
        data = json.dumps(event, ensure_ascii=chance.random() < 0.5, separators=(",", ":"))
        parts.append(f"event:{space}{event['type']}\n" * named + f"data:{space}{data}\n\n")
    parts += ["data: [DONE]\n\n"] * (chance.random() < 0.3)
    return "".join(parts).replace("\n", chance.choice(["\n", "\n", "\r\n"])).encode()


def chunks(chance, body):
    size = chance.choice([1, 13, 200, len(body)])
    return [body[at : at + size] for at in range(0, len(body), size)]


@pytest.fixture(scope="module")
def built_by_the_sdk():
    bodies = []

    def answer(_request):
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=bodies.pop())

    http = httpx2.Client(transport=httpx2.MockTransport(answer))
    client = anthropic.Anthropic(api_key="made-up", base_url="http://127.0.0.1", http_client=http)

    def build(body):
        bodies.append(body)
        try:
            with client.beta.messages.stream(model="m", max_tokens=9, messages=[]) as stream:
                return stream.get_final_message().to_dict(exclude_none=True, warnings=False)
        except (RuntimeError, AssertionError):  # It saw no message_start.
            return None

    return build


def test_a_varied_stream_gives_the_message_that_was_meant_and_that_the_sdk_builds(built_by_the_sdk):
    compared = 0
    for seed in range(300):
        chance = random.Random(seed)
        events, meant = a_stream(chance)
        for vary in VARIATIONS:
            events = vary(chance, events) if chance.random() < 0.25 else events
        body = framed(chance, events)
        (ours,) = read(chunks(chance, body))
        assert (ours["content"], ours["stop_reason"]) == (meant["content"], meant["stop_reason"]), seed
        if theirs := built_by_the_sdk(body):
            assert ours == theirs, seed
            compared += 1
    assert compared > 150


def test_a_whole_json_message_is_read_however_it_is_cut():
    for seed in range(50):
        chance = random.Random(seed)
        _, message = a_stream(chance)
        body = chance.choice(["", "\ufeff", "\r\n "]) + json.dumps(message, indent=chance.choice([None, 2]))
        assert read(chunks(chance, body.encode())) == [message], seed


def test_a_stream_that_is_cut_before_its_stop_reason_is_never_a_success():
    for seed in range(200):
        chance = random.Random(seed)
        events, _ = a_stream(chance)
        body = framed(chance, events)
        cut = body[: chance.randrange(body.index(b'"stop_reason"'))]
        with pytest.raises(Failure) as raised:
            read(chunks(chance, cut + b" "))
        assert raised.value.retryable, seed
        with pytest.raises(Failure):
            read([framed(chance, events[: chance.randrange(len(events) - 1)]) + b"data: [DONE]\n\n"])
