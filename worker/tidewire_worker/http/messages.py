"""HTTP/1.1 as bytes: a request's head going out, and a response coming in. No I/O."""

import base64
import zlib
from collections.abc import Iterable, Iterator

import httptools
import httpx

Header = tuple[bytes, bytes]

MAX_HEAD_BYTES = 256 * 1024
MAX_INFLATED_BYTES = 256 * 1024
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_INFLATABLE = ("gzip", "x-gzip", "deflate")
_COMPRESSIONS = (*_INFLATABLE, "br", "zstd", "compress")


def encode_head(method: str, target: bytes, headers: Iterable[Header]) -> bytes:
    lines = [b"%b %b HTTP/1.1" % (method.encode(), target), *map(b": ".join, headers), b"", b""]
    head = b"\r\n".join(lines)
    if not head.count(b"\r") == head.count(b"\n") == len(lines) - 1:
        raise httpx.LocalProtocolError("A header of the request holds a line break.")
    return head


def basic_credentials(url: httpx.URL) -> bytes:
    return b"Basic " + base64.b64encode(f"{url.username}:{url.password}".encode())


class ResponseParser:
    """One response. Its `on_` methods are httptools' callbacks."""

    def __init__(self) -> None:
        self.status = 0  # until the headers are complete
        self.headers: list[Header] = []
        self.pieces: list[bytes] = []  # of the body; whoever takes them clears the list
        self.complete = False
        self.problem: str | None = None
        self.reusable = False  # whether the connection can carry another request once this is complete
        self.on_body = self.pieces.append  # This is called for each delta, and so runs no Python.
        self._head_bytes = 0
        self._parser = httptools.HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(  # They endanger only a server that passes requests on.
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )

    def feed(self, data: bytes) -> None:
        """A problem is noted and not raised, so that the bytes before it can still be used."""
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.reusable = False
            if not self.complete:
                self.problem = "The response isn't valid HTTP."
        if not self.status:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES:
                self.problem = f"The response's headers are longer than {MAX_HEAD_BYTES} bytes."

    def ends_at_close(self) -> bool:
        """Whether the response gave no length, so that closing the connection is how it ends."""
        headers = httpx.Headers(self.headers)
        return (
            "content-length" not in headers and "chunked" not in headers.get("transfer-encoding", "").lower()
        )

    def close(self) -> None:
        """httptools refers back to this object, and that cycle would wait for the garbage collector."""
        del self._parser

    def on_message_begin(self) -> None:
        if self.complete:
            raise ValueError("a second response to one request")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers.append((name, value.rstrip()))

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status, self.reusable = status, self._parser.should_keep_alive()
        else:
            self.headers.clear()  # The real response follows this interim one.

    def on_message_complete(self) -> None:
        self.complete = self.status != 0


class Inflater:
    """Decompresses in slices, since a few kilobytes can stand for many megabytes."""

    def __init__(self, compression: str) -> None:
        self._compression = compression
        self._zlib = zlib.decompressobj(_GZIP_OR_ZLIB)

    @classmethod
    def for_headers(cls, headers: httpx.Headers) -> "Inflater | None":
        compression = headers.get("content-encoding", "").lower()
        return cls(compression) if compression in _COMPRESSIONS else None

    def inflate(self, data: bytes) -> Iterator[bytes]:
        if self._compression not in _INFLATABLE:
            raise httpx.DecodingError(f"The response is compressed with {self._compression}, unasked.")
        more = bool(data)
        while more:
            if self._zlib.eof:  # Some gateways compress each chunk by itself.
                self._zlib = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                inflated = self._zlib.decompress(data, MAX_INFLATED_BYTES)
            except zlib.error as error:
                raise httpx.DecodingError(f"The response isn't valid {self._compression}.") from error
            if inflated:
                yield inflated
            data = self._zlib.unused_data if self._zlib.eof else self._zlib.unconsumed_tail
            more = bool(data) or len(inflated) == MAX_INFLATED_BYTES
