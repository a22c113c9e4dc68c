"""Estimates of tokens, for text and for media."""

import base64
import io
import random
import struct

import pypdfium2
import pytest

from tidewire_core.generation import estimates

NOISE = random.Random(0).randbytes(1_200_000)


def tokens_of(*blocks):
    """What these blocks add to a request."""

    def request(content):
        return {"model": "m", "max_tokens": 1, "messages": [{"role": "user", "content": list(content)}]}

    return estimates.of_prompt(request(blocks)).tokens - estimates.of_prompt(request(())).tokens


def media(kind, data):
    return {"type": kind, "source": {"type": "base64", "data": base64.b64encode(data).decode()}}


def png(width, height):
    return b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height) + b"\x08\x02\0\0\0" + NOISE


def pdf(pages):
    with pypdfium2.PdfDocument.new() as document:
        for _ in range(pages):
            document.new_page(595, 842)
        document.new_attachment("scan").set_data(NOISE)
        document.save(saved := io.BytesIO())
    return saved.getvalue()


@pytest.mark.parametrize(("character", "tokens"), [("a", 400), ("ж", 800), ("潮", 1200)])
def test_a_thousand_characters_cost_more_in_scripts_that_take_more_bytes(character, tokens):
    assert tokens_of(character * 1000) == tokens


@pytest.mark.parametrize(("size", "tokens"), [((56, 56), 4), ((960, 540), 700), ((4032, 3024), 4784)])
def test_an_image_costs_by_its_pixels_and_not_its_bytes(size, tokens):
    assert tokens_of(media("image", png(*size))) == tokens


@pytest.mark.parametrize("pages", [1, 40])
def test_a_pdf_costs_by_its_pages_and_not_its_bytes(pages):
    assert tokens_of(media("document", pdf(pages))) == pages * 3000


def test_media_inside_a_tool_result_is_found():
    result = {"type": "tool_result", "content": [media("image", png(960, 540))]}
    assert 700 < tokens_of(result) < 720


@pytest.mark.parametrize(
    "source",
    [
        {"type": "url", "url": "https://example.com/a"},
        {"type": "file", "file_id": "file_1"},
        {"type": "base64", "data": base64.b64encode(NOISE).decode()},
        {"type": "base64", "data": "not base64: é"},
    ],
    ids=["url", "file", "noise", "text"],
)
def test_media_that_cannot_be_measured_gets_a_fixed_estimate(source):
    assert tokens_of({"type": "image", "source": source}) == 4784
    assert tokens_of({"type": "document", "source": source}) == 30_000


def test_a_text_document_counts_as_text():
    assert 4000 < tokens_of({"type": "document", "source": {"type": "text", "data": "a" * 10_000}}) < 4020


def test_the_longest_cache_lifetime_in_a_request_is_reported():
    short, long = ({"cache_control": {"type": "ephemeral", "ttl": ttl}} for ttl in ("5m", "1h"))
    ttls = [estimates.of_prompt({"system": blocks}).cache_ttl for blocks in ([], [short], [long, short])]
    assert ttls == [None, "5m", "1h"]
