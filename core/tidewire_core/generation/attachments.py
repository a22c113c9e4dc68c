"""Check the images and PDFs in a tool's result against what the Messages API can read. No I/O."""

import base64
import contextlib
import io
import re

from tidewire.protocol.jsonio import Json

MAX_IMAGE_SIDE = 8000

_PDF = "application/pdf"
_STARTS = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    _PDF: rb"%PDF-",
}
_URL = re.compile(r"https?://[^\s\ud800-\udfff]+")
_FILE_ID = re.compile(r"[\w-]+", re.ASCII)


class Unusable(Exception):
    """The API would refuse this block. The text completes the sentence "It was left out: …"."""


def check_source(kind: str, source: Json) -> Json:
    """The source of an `image` or `document` block, with only the fields that the API knows."""
    match source:
        case {"type": "url", "url": str(url)} if _URL.fullmatch(url.strip()):
            return {"type": "url", "url": url.strip()}
        case {"type": "file", "file_id": str(id)} if _FILE_ID.fullmatch(id):
            return {"type": "file", "file_id": id}
        case {"type": "base64", "data": str(encoded)}:
            try:
                data = base64.b64decode(encoded.rpartition(",")[2])  # the data may be a whole `data:` URL
            except ValueError:
                raise Unusable("its data isn't base64") from None
            return _base64_source(_check_image(data) if kind == "image" else _check_pdf(data), data)
    raise Unusable("its source isn't base64 data, an HTTP URL or a file id")


def block_of_file(data: bytes) -> Json | None:
    """A block for these bytes, if they are an image or a PDF."""
    if media_type := _media_type(data):
        return {
            "type": "document" if media_type == _PDF else "image",
            "source": _base64_source(media_type, data),
        }
    return None


def _base64_source(media_type: str, data: bytes) -> Json:
    return {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}


def _media_type(data: bytes) -> str | None:
    """The type that the bytes really have. The API refuses a file that is labelled as another."""
    return next((name for name, start in _STARTS.items() if re.match(start, data, re.DOTALL)), None)


def _check_pdf(data: bytes) -> str:
    if _media_type(data) != _PDF or b"%%EOF" not in data:
        raise Unusable("it isn't a whole PDF")
    if re.search(rb"/Encrypt\s*(\d|<<)", data):
        raise Unusable("it is encrypted")
    return _PDF


def _check_image(data: bytes) -> str:
    import imagesize  # most processes never meet an image

    media_type, sides = _media_type(data), (0, 0)
    if media_type and media_type != _PDF:
        with contextlib.suppress(ValueError):
            sides = imagesize.get(io.BytesIO(data))
    if not media_type or min(sides) <= 0:
        raise Unusable("it isn't a readable PNG, JPEG, GIF or WebP image")
    if max(sides) > MAX_IMAGE_SIDE:
        raise Unusable(f"it is over {MAX_IMAGE_SIDE} pixels wide or high")
    return media_type
