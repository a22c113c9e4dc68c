"""One socket: the handshake, WebSocket framing, flow control and time limits.

It uses websockets' sans-I/O layer, with no task and no queue, so a socket costs a few kilobytes.
"""

import asyncio
import time
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl

from prometheus_client import Counter
from websockets.frames import CloseCode, Frame, Opcode
from websockets.http11 import Request
from websockets.protocol import Protocol, Side, State
from websockets.server import ServerProtocol

from tidewire.errors import Unavailable
from tidewire_broadcaster.session import Session
from tidewire_core.hub.hub import Hub
from tidewire_core.service.settings import Settings
from tidewire_core.service.tokens import Tokens
from tidewire_core.store import health

MAX_MESSAGE_BYTES = 16 * 1024
MESSAGES_PER_S = 200
MESSAGE_BURST = 2000
_HANDSHAKE_BYTES = 64 * 1024
_CLOSING_BYTES = 1024 * 1024  # what a client may already have on its way when it is told to close
_WRITE_BUFFER_BYTES = 32 * 1024
_CLOSE_WAIT_S = 2

CLOSES = Counter("tidewire_socket_closes", "Sockets that this server closed", ["code"])


@dataclass
class Shared:
    settings: Settings
    hub: Hub
    tokens: Tokens
    connections: set["Connection"] = field(default_factory=set)
    stopping: bool = False


class Connection(asyncio.Protocol):
    __slots__ = (
        "_deadline",
        "_fragments",
        "_heard",
        "_is_text",
        "_messages_left",
        "_pinged",
        "_protocol",
        "_session",
        "_shared",
        "_stalled_since",
        "_stray_bytes_left",
        "_transport",
    )

    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._protocol: Protocol = ServerProtocol()
        self._session: Session | None = None
        self._fragments = b""
        self._is_text = False  # whether the message that is arriving is text
        self._heard = self._pinged = time.monotonic()
        self._deadline: float | None = self._heard + shared.settings.handshake_timeout_s
        self._stalled_since: float | None = None
        self._messages_left: float = MESSAGE_BURST
        # What may arrive before the session begins, or after it ends.
        self._stray_bytes_left = _HANDSHAKE_BYTES

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport
        transport.set_write_buffer_limits(_WRITE_BUFFER_BYTES)
        self._shared.connections.add(self)

    def connection_lost(self, _error: Exception | None) -> None:
        self._shared.connections.discard(self)
        self._end_session()

    def pause_writing(self) -> None:
        self._stalled_since = time.monotonic()
        if self._session:
            self._session.pause()

    def resume_writing(self) -> None:
        self._stalled_since = None
        if self._session:
            self._session.resume()

    def data_received(self, data: bytes) -> None:
        now = time.monotonic()
        if self._session:
            earned = (now - self._heard) * MESSAGES_PER_S
            self._messages_left = min(self._messages_left + earned, MESSAGE_BURST)
        else:
            self._stray_bytes_left -= len(data)
            if self._stray_bytes_left < 0:
                self._transport.abort()
                return
        self._heard = now
        self._protocol.receive_data(data)
        for event in self._protocol.events_received():
            if isinstance(event, Request):
                self._answer(event)
            elif isinstance(event, Frame) and self._session:
                self._take(self._session, event)
        self._flush()

    def _answer(self, request: Request) -> None:
        handshake = self._protocol
        assert isinstance(handshake, ServerProtocol)
        path, _, query = request.path.partition("?")
        if path == "/readyz":
            self._shared.hub.tasks.spawn(self._answer_ready(handshake))
            return
        if path != "/v1/ws":
            status = HTTPStatus.OK if path == "/healthz" else HTTPStatus.NOT_FOUND
            handshake.send_response(handshake.reject(status, f"{status.phrase}\n"))
            return
        handshake.send_response(handshake.accept(request))
        if handshake.state is not State.OPEN:
            return
        self._flush()
        # A fresh protocol, so that the request and its headers can be freed.
        self._protocol = Protocol(Side.SERVER, max_size=MAX_MESSAGE_BYTES)
        self._deadline, self._stray_bytes_left = None, _CLOSING_BYTES
        shared = self._shared
        if shared.stopping or len(shared.connections) > shared.settings.max_viewers:
            self.close(CloseCode.TRY_AGAIN_LATER, "This server is full or stopping.")
            return
        self._session = Session(shared.hub, shared.tokens, self._transport.write, self.close)
        if asked := dict(parse_qsl(query)):
            if "generation" in asked:
                asked["id"] = asked["generation"]
            self._session.handle({**asked, "type": "subscribe"})

    async def _answer_ready(self, handshake: ServerProtocol) -> None:
        status = HTTPStatus.SERVICE_UNAVAILABLE if self._shared.stopping else HTTPStatus.OK
        try:
            await health.ping(self._shared.hub.store)
        except Unavailable:
            status = HTTPStatus.SERVICE_UNAVAILABLE
        if not handshake.eof_sent:
            handshake.send_response(handshake.reject(status, f"{status.phrase}\n"))
            self._flush()

    def _take(self, session: Session, frame: Frame) -> None:
        self._messages_left -= 1
        if self._messages_left < 0:
            self.close(CloseCode.POLICY_VIOLATION, f"More than {MESSAGES_PER_S} messages a second.")
        elif frame.opcode in (Opcode.TEXT, Opcode.BINARY, Opcode.CONT):
            if frame.opcode is not Opcode.CONT:
                self._is_text = frame.opcode is Opcode.TEXT
            self._fragments += frame.data
            if frame.fin:
                message, self._fragments = self._fragments, b""
                self._deliver(session, message)

    def _deliver(self, session: Session, message: bytes) -> None:
        try:
            if self._is_text:
                message.decode()
        except UnicodeDecodeError:
            self.close(CloseCode.INVALID_DATA, "A text message must be UTF-8.")
        else:
            session.receive(message)

    def _flush(self) -> None:
        if self._protocol.close_expected() or self._protocol.state is State.CLOSED:
            self._end_session()  # no frame may follow a close
            self._deadline = self._deadline or time.monotonic() + _CLOSE_WAIT_S
        for data in self._protocol.data_to_send():
            if self._transport.is_closing():
                return
            if data:
                self._transport.write(data)
            else:
                self._transport.write_eof()

    def _end_session(self) -> None:
        if session := self._session:
            self._session = None
            session.close()

    def close(self, code: CloseCode, reason: str) -> None:
        """Say why, and cut the connection if the client hasn't closed it shortly after."""
        if self._protocol.state is State.OPEN:
            CLOSES.labels(code.value).inc()
            self._protocol.send_close(code, reason)
            self._flush()

    def end_revoked(self) -> None:
        if self._session:
            self._session.end_revoked()

    def check(self, now: float, wall_clock: float) -> None:
        """Called about once a second, in place of timers for each socket."""
        settings, session = self._shared.settings, self._session
        if session is None:
            if self._deadline is not None and now > self._deadline:
                self._transport.abort()
            return
        session.check(wall_clock)
        quiet_since = min(self._stalled_since or now, self._heard + settings.keepalive_s)
        if now - quiet_since > settings.stall_timeout_s:
            self.close(CloseCode.TRY_AGAIN_LATER, "The client has stopped reading.")
        elif now - self._pinged >= settings.keepalive_s and self._protocol.state is State.OPEN:
            self._pinged = now
            self._protocol.send_ping(b"")
            self._flush()
