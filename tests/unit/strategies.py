"""Random event streams that are well formed, though they may stop anywhere."""

import json

from hypothesis import strategies as st

from tidewire.protocol.events import block_delta, block_start, block_stop

texts = st.text(st.sampled_from('ab "\\\n\u2028é潮🌊'), max_size=12)
inputs = st.dictionaries(texts, st.integers() | texts | st.lists(st.booleans(), max_size=2), max_size=3)


def raw_delta(index, **delta):
    return {"type": "content_block_delta", "index": index, "delta": delta}


@st.composite
def cuts(draw, sequence):
    points = sorted(draw(st.lists(st.integers(0, len(sequence)), max_size=8)))
    return [sequence[start:end] for start, end in zip([0, *points], [*points, len(sequence)], strict=True)]


@st.composite
def blocks(draw, index):
    kind = draw(st.sampled_from(["text", "thinking", "tool_use", "broken_tool", "compaction", "novel"]))
    pieces = draw(st.lists(texts, max_size=4))
    if kind == "text":
        start, deltas = (
            {"type": "text", "text": draw(texts)},
            [block_delta(index, "text_delta", p) for p in pieces],
        )
        if draw(st.booleans()):
            deltas.insert(len(deltas) // 2, raw_delta(index, type="citations_delta", citation={"url": "u"}))
    elif kind == "thinking":
        start = {"type": "thinking", "thinking": "", "signature": ""}
        deltas = [block_delta(index, "thinking_delta", p) for p in pieces]
        deltas += [raw_delta(index, type="signature_delta", signature=p) for p in pieces[:2]]
    elif kind == "compaction":
        start, deltas = (
            {"type": kind, "content": None},
            [raw_delta(index, type="compaction_delta", content=p) for p in pieces],
        )
    elif kind == "novel":
        start, deltas = {"type": kind, "x": 1}, [raw_delta(index, type="novel_delta", text=p) for p in pieces]
    else:
        start = {"type": "tool_use", "id": f"toolu_{index}", "name": "t", "input": {}}
        raw = json.dumps(draw(inputs)) + ("," if kind == "broken_tool" else "")
        deltas = [block_delta(index, "input_json_delta", p) for p in draw(cuts(raw))]
    return [block_start(index, start), *deltas, block_stop(index)]


@st.composite
def messages(draw):
    queues = [draw(blocks(index)) for index in range(draw(st.integers(0, 4)))]
    start = {"id": "msg", "model": "m", "content": [], "stop_reason": None, "usage": {"input_tokens": 3}}
    events, overlap = [{"type": "message_start", "message": start}], draw(st.booleans())
    while queues := [queue for queue in queues if queue]:
        events.append((draw(st.sampled_from(queues)) if overlap else queues[0]).pop(0))
    ending = {
        "type": "message_delta",
        "delta": {"stop_reason": "end_turn"},
        "usage": {"output_tokens": 9, "input_tokens": None},
    }
    events += [ending, {"type": "novel_event"}, {"type": "message_stop"}]
    return events[: draw(st.integers(1, len(events) * 2))]


@st.composite
def streams(draw):
    events = []
    for number in range(draw(st.integers(1, 3))):
        events += draw(messages())
        if draw(st.integers(0, 3)) == 0:
            events.append({"type": "generation.reset", "keep": draw(st.integers(0, number))})
    return events
