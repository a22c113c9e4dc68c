"""The client's side of one TLS session. No I/O."""

import ssl

import httpx

from tidewire.errors import SetupError

# No record holds more than this, so each read takes a whole one and leaves nothing behind in OpenSSL.
_RECORD_BYTES = 16 * 1024
# OpenSSL's buffer keeps the size of its largest write for as long as the connection lasts: a prompt of
# 24 KB, written whole, leaves 32 KB there. So it is emptied after each record, and most records are short.
_SHORT_RECORD_BYTES, _USUAL_REQUEST_BYTES = 2048, 64 * 1024


def make_context() -> ssl.SSLContext:
    """Trusts what httpx would: SSL_CERT_FILE, or else SSL_CERT_DIR, or else certifi's authorities."""
    try:
        context = httpx.create_ssl_context()
    except OSError as error:
        raise SetupError(f"SSL_CERT_FILE: {error}") from None
    context.set_alpn_protocols(["http/1.1"])
    context.options |= ssl.OP_NO_RENEGOTIATION
    return context


class Sessions:
    """One server's latest session. Resuming it spares a new connection the cost of the certificates."""

    def __init__(self) -> None:
        self.latest: ssl.SSLSession | None = None


class Tls:
    def __init__(self, context: ssl.SSLContext, host: str, sessions: Sessions) -> None:
        self.ended = False
        self.error: OSError | None = None
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._ssl = context.wrap_bio(
            self._incoming, self._outgoing, server_hostname=host.rstrip("."), session=sessions.latest
        )
        self._sessions = sessions
        self._has_data = False

    def shake_hands(self, received: bytes) -> bytes | None:
        """Returns what to send next, or None once done. The last message goes out with the first request."""
        self._incoming.write(received)
        try:
            self._ssl.do_handshake()
        except ssl.SSLWantReadError:
            return self._outgoing.read()
        return None

    def encrypt(self, data: bytes | memoryview) -> bytes:
        step = _SHORT_RECORD_BYTES if len(data) <= _USUAL_REQUEST_BYTES else _RECORD_BYTES
        records = []
        for start in range(0, len(data), step):
            self._ssl.write(data[start : start + step])
            records.append(self._outgoing.read())
        return b"".join(records)

    def decrypt(self, received: bytes) -> bytes:
        """Returns all that came before the session's end or an error, which are noted and not raised."""
        incoming, read = self._incoming, self._ssl.read
        incoming.write(received)
        records = []
        try:
            while incoming.pending:
                if not (record := read(_RECORD_BYTES)):
                    self.ended = True
                    break
                records.append(record)
        except ssl.SSLWantReadError:
            pass  # The rest of this record is still on its way.
        except ssl.SSLError as error:
            self.ended, self.error = True, error.with_traceback(None)
        if records and not self._has_data:
            # A server sends its session ticket after the handshake, and before any data.
            self._has_data = True
            if not self._ssl.session_reused:
                self._sessions.latest = self._ssl.session
        return b"".join(records)
