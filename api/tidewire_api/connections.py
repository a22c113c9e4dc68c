"""Limits on a request's headers. uvicorn waits for them for ever, and takes any amount of them."""

import asyncio
import contextlib
from typing import Any, cast

import httptools
from uvicorn.protocols.http.auto import AutoHTTPProtocol

MAX_HEADER_BYTES = 64 * 1024


def limited_protocol(header_timeout_s: float) -> type[asyncio.Protocol]:
    """A class for uvicorn's `http` option."""

    class Configured(_Limited):
        timeout_s = header_timeout_s

    return Configured


class _Limited(asyncio.Protocol):
    """Hands a connection to uvicorn, and cuts it when a request's headers are too slow or too large.

    uvicorn doesn't say where a request's headers begin and end, so a second parser reads the same bytes.
    It has no callback for a header or a body, and so copies nothing.
    """

    timeout_s: float

    def __init__(self, **uvicorn_arguments: Any) -> None:
        self._uvicorn = AutoHTTPProtocol(**uvicorn_arguments)
        self._parser: httptools.HttpRequestParser | None = httptools.HttpRequestParser(self)
        self._deadline: asyncio.TimerHandle | None = None  # set while headers are expected
        self._header_bytes = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._uvicorn.connection_made(transport)
        self._expect_headers()

    def connection_lost(self, error: Exception | None) -> None:
        self._stop_expecting()
        self._parser = None  # it refers back to this object
        self._uvicorn.connection_lost(error)

    def data_received(self, data: bytes) -> None:
        if self._parser:
            # uvicorn meets the same error in these bytes, and answers it.
            with contextlib.suppress(httptools.HttpParserError, httptools.HttpParserUpgrade):
                self._parser.feed_data(data)
        self._uvicorn.data_received(data)
        if self._deadline:
            self._header_bytes += len(data)
            if self._header_bytes > MAX_HEADER_BYTES:
                self._transport.abort()

    def eof_received(self) -> bool | None:
        return self._uvicorn.eof_received()

    def pause_writing(self) -> None:
        self._uvicorn.pause_writing()

    def resume_writing(self) -> None:
        self._uvicorn.resume_writing()

    def on_message_begin(self) -> None:
        self._expect_headers()

    def on_headers_complete(self) -> None:
        self._stop_expecting()

    def _expect_headers(self) -> None:
        if self._deadline is None:
            self._header_bytes = 0
            self._deadline = asyncio.get_running_loop().call_later(self.timeout_s, self._transport.abort)

    def _stop_expecting(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None
