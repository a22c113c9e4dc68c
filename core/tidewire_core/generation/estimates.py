"""Token counts that upstream hasn't given: for a reservation, and for an attempt that broke off."""

import base64
import io
import math
from dataclasses import dataclass
from typing import Any

from tidewire.protocol.jsonio import Json

# Current models average 2.5 characters of English a token. Other scripts take more tokens a character,
# roughly as they take more bytes of UTF-8, so counting bytes serves them too.
BYTES_PER_TOKEN = 2.5
THINKING_TOKENS_PER_SECOND = 60
MOST_INPUT_TOKENS = 1_000_000  # the largest context window

# Claude reads an image in square patches, a token each, and scales down one that has too many.
_PATCH_PIXELS = 28
MOST_IMAGE_TOKENS = 4784
_IMAGE_HEAD_CHARS = 512 * 1024  # enough base64 to get past a photo's metadata to its dimensions

PAGE_TOKENS = 3000  # a page of a PDF is sent both as text and as an image
UNSEEN_PDF_PAGES = 10  # for a PDF that is given by URL or file id, or can't be opened


@dataclass(frozen=True)
class Prompt:
    tokens: int
    cache_ttl: str | None  # the longest for which it asks to be cached: "5m" or "1h"


def tokens_of_bytes(size: int) -> int:
    """The tokens in this much UTF-8 text."""
    return math.ceil(max(size, 0) / BYTES_PER_TOKEN)


def thinking_tokens(seconds: float) -> int:
    """The tokens that a model spends in thinking for this long without showing it."""
    return math.ceil(max(seconds, 0) * THINKING_TOKENS_PER_SECOND)


def of_prompt(request: Json) -> Prompt:
    """What a Messages body will cost as input. Any JSON is accepted, since upstream judges its form."""
    text_bytes, media_tokens, ttls = 0, 0, set()
    unread: list[Any] = [request]
    while unread:
        value = unread.pop()
        if isinstance(value, str):
            text_bytes += len(value) if value.isascii() else len(value.encode(errors="replace"))
        elif isinstance(value, list):
            unread += value
        elif isinstance(value, dict):
            if isinstance(caching := value.get("cache_control"), dict):
                ttls.add("1h" if caching.get("ttl") == "1h" else "5m")
            if "source" in value and (tokens := _media_tokens(value)) is not None:
                media_tokens += tokens
            else:
                text_bytes += sum(map(len, value))
                unread += value.values()
        else:
            text_bytes += 4  # a number, a boolean or null
    tokens = min(tokens_of_bytes(text_bytes) + media_tokens, MOST_INPUT_TOKENS)
    return Prompt(tokens, "1h" if "1h" in ttls else "5m" if ttls else None)


def _media_tokens(block: Json) -> int | None:
    """None for any block but an image or a PDF. Their cost has little to do with their bytes."""
    match block:
        case {"type": "image", "source": {"type": "base64", "data": str(data)}}:
            return _image_tokens(data)
        case {"type": "image", "source": {"type": "url" | "file"}}:
            return MOST_IMAGE_TOKENS
        case {"type": "document", "source": {"type": "base64", "data": str(data)}}:
            return _pdf_pages(data) * PAGE_TOKENS
        case {"type": "document", "source": {"type": "url" | "file"}}:
            return UNSEEN_PDF_PAGES * PAGE_TOKENS
    return None


def _image_tokens(data: str) -> int:
    import imagesize

    try:
        width, height = imagesize.get(io.BytesIO(base64.b64decode(data[:_IMAGE_HEAD_CHARS])))
    except ValueError:
        return MOST_IMAGE_TOKENS
    if width <= 0 or height <= 0:
        return MOST_IMAGE_TOKENS
    return min(math.ceil(width / _PATCH_PIXELS) * math.ceil(height / _PATCH_PIXELS), MOST_IMAGE_TOKENS)


def _pdf_pages(data: str) -> int:
    import pypdfium2

    try:
        with pypdfium2.PdfDocument(base64.b64decode(data)) as document:
            return len(document)
    except (ValueError, pypdfium2.PdfiumError):
        return UNSEEN_PDF_PAGES
