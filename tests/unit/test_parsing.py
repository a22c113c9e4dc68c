"""SSE and JSON, from outside."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.unit.strategies import cuts
from tidewire.protocol.jsonio import MAX_DEPTH, RawObject, dumps, loads, parse
from tidewire.protocol.sse import SseParser

lines = st.text(st.sampled_from("a: é\u2028\u0085🌊\x0b\x0c"), max_size=10)
values = st.recursive(
    st.none() | st.integers() | st.text(st.characters(exclude_categories=["Cs"]), max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text('ab"[', max_size=3), inner, max_size=3)
    ),
)


def read(chunks):
    parser = SseParser()
    return [data for chunk in chunks for data in parser.feed(chunk)]


@given(
    st.lists(st.lists(lines, min_size=1, max_size=3), max_size=5),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.data(),
)
def test_sse_gives_the_same_events_however_it_is_cut(events, newline, data):
    blocks = [
        "".join(f"data: {line}\n: a comment\n" for line in event) + "event: x\ndatum: no\n\n"
        for event in events
    ]
    body = (
        (data.draw(st.sampled_from(["", "\ufeff"])) + "".join(blocks) + "data: unfinished")
        .replace("\n", newline)
        .encode()
    )
    expected = ["\n".join(event).encode() for event in events]
    assert read(data.draw(cuts(body))) == expected
    assert read(body[at : at + 1] for at in range(len(body))) == expected


@given(
    st.lists(st.sampled_from([b"data", b":", b" ", b"\r", b"\n", b"\xef\xbb\xbf", b"\xff", b"x"]))
    .map(b"".join)
    .flatmap(cuts)
)
def test_no_bytes_make_the_sse_parser_depend_on_their_chunking(chunks):
    assert read(chunks) == read([b"".join(chunks)])


@given(st.dictionaries(st.text(max_size=4), values, max_size=4), st.sampled_from([None, 0, 2]))
def test_a_raw_object_reads_and_writes_what_json_does(value, indent):
    raw = RawObject(json.dumps(value, indent=indent))
    assert raw.values == value == json.loads(raw.encode())
    assert RawObject(f' {{"in" : {json.dumps(value, indent=indent)} }} ', "in").inner.encode() == raw.encode()
    raw.extend("list", [1])
    raw.extend("list", [2])
    assert json.loads(raw.encode())["list"] == [1, 2]


@pytest.mark.parametrize(
    "text", ["", "[]", "{", '{"a"}', '{"a":1,}', '{"a":1}x', "{a:1}", '{"a":1 "b":2}', '{"a":NaN}']
)
def test_a_raw_object_refuses_what_is_not_a_json_object(text):
    with pytest.raises(ValueError):
        RawObject(text)


def test_huge_integers_and_lone_surrogates_survive():
    value = {"n": 2**200, "s": "\ud83d"}
    assert loads(dumps(value)) == value


def test_depth_is_limited_but_brackets_in_strings_do_not_count():
    assert parse(json.dumps(['\\"' + "[" * 1000]).encode()) == ['\\"' + "[" * 1000]
    assert parse(b"[" * MAX_DEPTH + b"]" * MAX_DEPTH)
    with pytest.raises(ValueError, match="nested"):
        parse(b"[" * (MAX_DEPTH + 1) + b"]" * (MAX_DEPTH + 1))
    for depth in (MAX_DEPTH + 1, 100_000):
        with pytest.raises(ValueError, match="nested"):
            RawObject.parse(b'{"a":' * depth + b"0" + b"}" * depth, "a")
