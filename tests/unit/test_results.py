"""Whatever a tool gives becomes content that the Messages API accepts."""

import base64
import json
import struct
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tidewire.errors import InvalidRequest
from tidewire_cli.simulator.checks import check
from tidewire_core.generation.attachments import block_of_file
from tidewire_core.generation.results import MAX_RESULT_BYTES, NO_OUTPUT, as_content

PDF = b"%PDF-1.4\n%%EOF\n"


def png(width=1, height=1):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress(bytes((width + 1) * height))
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(pixels) + chunk(b"IEND")


def attached(kind, data, media_type):
    source = {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}
    return {"type": kind, "source": source}


def text(words):
    return {"type": "text", "text": words}


IMAGE, DOCUMENT = attached("image", png(), "image/png"), attached("document", PDF, "application/pdf")
FOUND = {"type": "search_result", "source": "kb:1", "title": "Tides", "content": [text("High at six.")]}


@pytest.mark.parametrize(
    ("value", "content"),
    [
        ([text("Look:"), IMAGE, DOCUMENT], [text("Look:"), IMAGE, DOCUMENT]),
        ([FOUND], [FOUND]),
        (block_of_file(png()), [IMAGE]),
        (block_of_file(PDF), [DOCUMENT]),
        (["A chart", {"rows": 2}, IMAGE], [text("A chart"), text('{"rows":2}'), IMAGE]),
        (attached("image", png(), "image/jpg"), [IMAGE]),
        ([text(" "), {**text("a"), "cache_control": {"type": "ephemeral"}, "citations": None}], [text("a")]),
        ([text("")], NO_OUTPUT),
    ],
)
def test_blocks_go_as_blocks(value, content):
    assert as_content(value) == content


@pytest.mark.parametrize(
    "data",
    [[{**text("Hi"), "author": "Ann"}], {"type": "image", "source": "camera"}, [{"type": []}], [1, "a"]],
)
def test_data_that_only_resembles_blocks_stays_json(data):
    assert json.loads(as_content(data)) == data


@pytest.mark.parametrize(
    ("block", "cause"),
    [
        (attached("image", b"<svg/>", "image/svg+xml"), "readable"),
        (attached("image", png()[:12], "image/png"), "readable"),
        (attached("image", png(height=8001), "image/png"), "8000 pixels"),
        (attached("document", PDF[:9], "application/pdf"), "whole PDF"),
        ({"type": "image", "source": {"type": "base64", "data": "é"}}, "base64"),
        ({"type": "image", "source": {"type": "url", "url": "chart.png"}}, "HTTP URL"),
    ],
)
def test_a_block_that_the_api_would_refuse_becomes_a_note(block, cause):
    kept, note = as_content([text("Here."), block])
    assert kept == text("Here.") and "left out" in note["text"] and cause in note["text"]


def test_a_result_may_fill_the_limit_but_not_pass_it():
    assert len(as_content("é" * (MAX_RESULT_BYTES // 2))) == MAX_RESULT_BYTES // 2
    with pytest.raises(InvalidRequest, match=str(MAX_RESULT_BYTES)):
        as_content("é" * (MAX_RESULT_BYTES // 2) + "!")


scalars = st.none() | st.integers() | st.sampled_from(["", " \n", "word", "\ud800", "https://example.com/a"])
values = st.recursive(
    scalars | st.sampled_from([IMAGE, DOCUMENT, FOUND]) | st.builds(text, scalars),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.fixed_dictionaries(
            {
                "type": st.sampled_from(
                    ["text", "image", "document", "search_result", "content", "url", "base64"]
                )
            },
            optional=dict.fromkeys(["source", "content", "title", "data", "url", "cache_control"], inner),
        )
    ),
    max_leaves=12,
)


@given(values, st.booleans())
def test_any_value_makes_a_request_that_the_api_accepts(value, is_error):
    content = as_content(value, is_error=is_error)
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": content, "is_error": is_error}
    messages = [
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "toolu_1", "name": "f", "input": {}}]},
        {"role": "user", "content": [result]},
    ]
    check({"model": "claude-sonnet-5-6", "max_tokens": 1, "messages": messages})
    assert content and json.dumps(content, ensure_ascii=False).encode()
    assert as_content(content, is_error=is_error) == content
