"""Send one request on a connection, and read as far as the end of the response's headers."""

import os
import ssl

import httpx

from tidewire_worker.http.connection import Connection
from tidewire_worker.http.messages import ResponseParser

# A large body is encrypted a slice at a time, so that it is never in memory twice.
_SLICE_BYTES = 256 * 1024


async def exchange(connection: Connection, head: bytes, body: bytes = b"") -> ResponseParser:
    """The caller closes the parser that this returns."""
    response = ResponseParser()
    try:
        sent = await _send(connection, head, body, response)
        while not response.status:
            if response.problem:
                raise httpx.RemoteProtocolError(response.problem)
            if not (data := await connection.receive()):
                raise cut_short(connection)
            response.feed(data)
    except BaseException:
        response.close()
        raise
    response.reusable &= sent
    return response


async def _send(connection: Connection, head: bytes, body: bytes, response: ResponseParser) -> bool:
    """Returns whether it all went. A server may refuse a request, and stop reading, before its end."""
    view = memoryview(body)
    try:
        for start in range(0, len(body) or 1, _SLICE_BYTES):
            piece = view[start : start + _SLICE_BYTES]
            connection.write(piece if start else head + piece)
            while not connection.flush():
                await connection.wait(to_write=True)
                response.feed(connection.read() or b"")
                if response.status or response.problem or connection.ended:
                    return False
    except OSError:
        return False  # Reading will find either the server's answer or the connection's end.
    return True


def cut_short(connection: Connection) -> httpx.TransportError:
    """The error for a connection that ended before its response did."""
    if connection.error is None:
        return httpx.RemoteProtocolError("The server closed the connection before the end of its response.")
    error = httpx.ReadError(f"The connection broke: {describe(connection.error)}.")
    error.__cause__ = connection.error
    return error


def describe(error: OSError) -> str:
    """The cause in a few words, without the addresses that the error's own text may hold."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"the server's certificate isn't trusted ({error.verify_message.rstrip('.')})"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason})"
    if error.errno and error.errno > 0:
        return os.strerror(error.errno).lower()
    return (error.strerror or "no address took the connection").lower()
