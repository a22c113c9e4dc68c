"""The translation to and from Chat Completions, held to OpenAI's own SDK."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from pydantic import ConfigDict, TypeAdapter

from tidewire.protocol.fold import Fold
from tidewire.protocol.sse import SseParser
from tidewire_cli.simulator.checks import check
from tidewire_core.generation.recovery import Failure
from tidewire_worker.upstreams.chat_request import chat_request
from tidewire_worker.upstreams.chat_stream import ChatStream

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
HELLO = {"model": "claude-sonnet-5-6", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
PHOTO = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def said(*blocks):
    return {"messages": [{"role": "user", "content": list(blocks)}]}


def exhausted(value):
    """Pydantic checks the items of an `Iterable` only as they are read."""
    if isinstance(value, dict):
        return {name: exhausted(item) for name, item in value.items()}
    return value if isinstance(value, str | int | float | None) else [exhausted(item) for item in value]


def test_a_whole_request_is_translated_into_what_the_sdk_describes():
    calls = [{"type": "tool_use", "id": id, "name": "tide", "input": {"city": "Faro"}} for id in "ab"]
    results = [
        {"type": "tool_result", "tool_use_id": "a", "content": [text("High"), text("at six")]},
        {"type": "tool_result", "tool_use_id": "b", "content": "No data", "is_error": True},
    ]
    request = HELLO | {
        "system": [text("Be brief."), text("Be kind.", cache_control={"type": "ephemeral"})],
        "messages": [
            {"role": "user", "content": [PHOTO, text("When?")]},
            {
                "role": "assistant",
                "content": [{"type": "thinking", "thinking": "", "signature": "s"}, *calls],
            },
            {"role": "user", "content": [*results, text("Well?")]},
        ],
        "tools": [{"name": "tide", "description": "Tides.", "input_schema": SCHEMA, "strict": True}],
        "tool_choice": {"type": "any", "disable_parallel_tool_use": True},
        "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}, "effort": "low"},
        "stop_sequences": ["END"],
        "temperature": 0,
        "metadata": {"user_id": "u1"},
    }
    function = {"name": "tide", "arguments": '{"city":"Faro"}'}
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    chat = chat_request(request, "small", "max_completion_tokens")
    assert chat == {
        "model": "small",
        "max_completion_tokens": 9,
        "stream": True,
        "stream_options": {"include_usage": True},
        "messages": [
            {"role": "system", "content": "Be brief.\n\nBe kind."},
            {"role": "user", "content": [image, text("When?")]},
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"id": id, "type": "function", "function": function} for id in "ab"],
            },
            {"role": "tool", "tool_call_id": "a", "content": "High\nat six"},
            {"role": "tool", "tool_call_id": "b", "content": "Error: No data"},
            {"role": "user", "content": "Well?"},
        ],
        "tools": [
            {
                "type": "function",
                "function": {"name": "tide", "description": "Tides.", "strict": True, "parameters": SCHEMA},
            }
        ],
        "tool_choice": "required",
        "parallel_tool_calls": False,
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "output", "schema": SCHEMA, "strict": True},
        },
        "reasoning_effort": "low",
        "stop": ["END"],
        "temperature": 0,
        "user": "u1",
    }
    described = TypeAdapter(list[CompletionCreateParamsStreaming], config=ConfigDict(extra="forbid"))
    assert exhausted(described.validate_python([chat])) == [chat]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"top_k": 5}, "top_k"),
        ({"inference_geo": "us"}, "inference_geo"),
        ({"next_years_field": 1}, "next_years_field"),
        ({"mcp_servers": [{"name": "m"}]}, "mcp_servers"),
        ({"thinking": {"type": "adaptive"}}, "thinking"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "web_search_20250305"),
        ({"tools": [{"name": "t", "input_schema": {}, "input_examples": [{"a": 1}]}]}, "input_examples"),
        (said({"type": "document", "source": {}}), "document"),
        (said({"type": "image", "source": {"type": "file", "file_id": "f"}}), "file"),
        (said({"type": "tool_result", "tool_use_id": "a", "content": [PHOTO]}), "image"),
        ({"messages": [*HELLO["messages"], {"role": "assistant", "content": "Once"}]}, "assistant turn"),
        (said(text("Hi", next_years_field=1)), "text.next_years_field"),
        (said(PHOTO | {"next_years_field": 1}), "image.next_years_field"),
        ({"tool_choice": {"type": "any"}}, "tool_choice"),
        ({"output_format": {"type": "json_schema", "schema": {}, "novel": 1}}, "format.novel"),
        (said("not a block"), "valid Messages request"),
    ],
)
def test_what_has_no_faithful_translation_is_refused_by_name(fields, named):
    with pytest.raises(Failure) as raised:
        chat_request(HELLO | fields, "small", "max_tokens")
    assert raised.value.kind == "unfit" and named in raised.value.message


def chunk(delta=None, finish=None, **more):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
    return {
        "id": "c",
        "object": "chat.completion.chunk",
        "created": 1,
        "model": "m",
        "choices": choices,
        **more,
    }


def piece(index, arguments, **opening):
    function = {"arguments": arguments} | ({"name": opening.pop("name")} if opening else {})
    return chunk({"tool_calls": [{"index": index, "function": function, **opening}]})


def sse(chunks, end=b"data: [DONE]\n\n"):
    return b"".join(b"data: %b\r\n\r\n" % json.dumps(each).encode() for each in chunks) + end


def translated(body, size=1000, earlier=()):
    stream = ChatStream({"model": "small", "messages": [{"tool_calls": [{"id": id} for id in earlier]}]})
    out = b"".join(stream.feed(body[at : at + size]) for at in range(0, len(body), size)) + stream.end()
    stream.check()
    events = [event for event in map(json.loads, SseParser().feed(out)) if event["type"] != "ping"]
    return Fold(events).messages[0] | {"stopped": events[-1]["type"] == "message_stop"}


@given(
    st.lists(st.text(max_size=5), max_size=4),
    st.lists(st.dictionaries(st.text(max_size=3), st.integers()), max_size=3),
    st.randoms(),
    st.integers(1, 300),
)
def test_any_stream_gives_the_answer_that_the_sdk_builds(texts, inputs, chance, size):
    chunks = [chunk(), chunk({"role": "assistant"}), *(chunk({"content": words}) for words in texts)]
    chunks += [piece(n, "", id=f"call_{n}", type="function", name=f"tool{n}") for n in range(len(inputs))]
    left = {n: json.dumps(input) for n, input in enumerate(inputs)}
    while left:
        n, cut = chance.choice(list(left)), chance.randint(1, 9)
        chunks.append(piece(n, left[n][:cut]))
        left = {m: rest for m, rest in (left | {n: left[n][cut:]}).items() if rest}
    usage = {"prompt_tokens": 30, "completion_tokens": 7, "total_tokens": 37}
    chunks += [chunk({}, "tool_calls" if inputs else "stop")]
    chunks += [chunk(usage=usage | {"prompt_tokens_details": {"cached_tokens": 20}})]
    state = ChatCompletionStreamState()
    for each in chunks:
        state.handle_chunk(ChatCompletionChunk.model_validate(each))
    theirs, ours = state.get_final_completion().choices[0].message, translated(sse(chunks), size)
    assert "".join(block.get("text", "") for block in ours["content"]) == (theirs.content or "")
    assert [(b["id"], b["name"], b["input"]) for b in ours["content"] if b["type"] == "tool_use"] == [
        (call.id, call.function.name, json.loads(call.function.arguments)) for call in theirs.tool_calls or ()
    ]
    assert ours["stop_reason"] == ("tool_use" if inputs else "end_turn") and ours["stopped"]
    counts = [ours["usage"][name] for name in ("input_tokens", "cache_read_input_tokens", "output_tokens")]
    assert counts == [10, 20, 7]


def test_odd_calls_and_reasoning_become_a_turn_that_claude_takes_back():
    ids = ["functions.tide:0", "call_0", "call_1"]
    calls = [piece(0, {"n": n}, id=id, name="tide") for n, id in enumerate(ids)]
    chunks = [chunk({"reasoning_content": "Hm."}), *calls, chunk({}, "stop")]
    message = translated(sse(chunks, end=b""), earlier=["call_0"])
    assert [block["input"] for block in message["content"]] == [{"n": 0}, {"n": 1}, {"n": 2}]
    assert [block["id"] in ids for block in message["content"]] == [False, False, True]
    assert message["stop_reason"] == "tool_use"
    results = [{"type": "tool_result", "tool_use_id": block["id"]} for block in message["content"]]
    turns = [{"role": "assistant", "content": message["content"]}, {"role": "user", "content": results}]
    check(HELLO | {"messages": HELLO["messages"] + turns})


@pytest.mark.parametrize(
    ("last", "stop_reason"),
    [
        (chunk({}, "length"), "max_tokens"),
        (chunk({}, "model_length"), "max_tokens"),
        (chunk({}, "eos_token"), "end_turn"),
        (chunk({}, "content_filter"), "refusal"),
        (chunk({"refusal": "No."}, "stop"), "refusal"),
        (chunk({"content": " and"}), None),
    ],
)
def test_an_answer_stops_as_it_did_and_one_cut_short_does_not(last, stop_reason):
    message = translated(sse([chunk({"content": "High"}), last]))
    assert (message["stop_reason"], message["stopped"]) == (stop_reason, stop_reason is not None)


@pytest.mark.parametrize(("reason", "retryable"), [("abort", True), ("function_call", False)])
def test_an_answer_that_the_server_gave_up_or_ended_strangely_is_no_success(reason, retryable):
    with pytest.raises(Failure) as raised:
        translated(sse([chunk({"content": "High"}), chunk({}, reason)]))
    assert reason in raised.value.message and raised.value.retryable == retryable


def test_the_last_event_needs_no_blank_line_but_must_be_whole():
    body = sse([chunk({"content": "High"}), chunk({}, "stop")], end=b"").rstrip()
    assert translated(body)["stopped"] and not translated(body[:-2])["stopped"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_an_answer_that_is_not_streamed_is_read_with_each_of_its_calls(encoding):
    calls = [{"function": {"name": "tide", "arguments": json.dumps({"n": n})}} for n in range(2)]
    whole = {"choices": [{"message": {"content": "High", "tool_calls": calls}, "finish_reason": "stop"}]}
    first, *blocks = translated(json.dumps(whole).encode(encoding), 2)["content"]
    assert first == text("High") and [block["input"] for block in blocks] == [{"n": 0}, {"n": 1}]


@pytest.mark.parametrize(
    "body",
    [
        sse([{"error": {"message": "No room."}}]),
        b'{"detail": "No room."}',
        b"event: error\ndata: No room.\n\n",
        b'event: error\ndata: {"message": "No room."}\n\n',
        b"<p>No room.</p>",
    ],
)
def test_an_error_under_a_200_keeps_its_words(body):
    with pytest.raises(Failure) as raised:
        translated(body)
    assert (raised.value.message, raised.value.retryable) == ("No room.", False)
