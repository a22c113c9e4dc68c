"""Loopback servers for testing an HTTP client: one that sends whatever bytes a test writes, and a proxy."""

import asyncio
import contextlib
import re
import socket
import struct
from dataclasses import dataclass

CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
LAST_CHUNK = b"0\r\n\r\n"


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def whole(body=b"ok", *headers, status=200):
    lines = [b"HTTP/1.1 %d X" % status, b"content-length: %d" % len(body), *headers]
    return b"\r\n".join([*lines, b"", body])


def reset(writer):
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    writer.transport.abort()


@dataclass
class Seen:
    head: bytes
    body: bytes
    writer: asyncio.StreamWriter

    @property
    def resumed(self):
        return self.writer.get_extra_info("ssl_object").session_reused


class Scripted:
    """Answers each request with `reply`. With none, the test writes to the request's `writer` itself."""

    def __init__(self, reply=None, *, host="127.0.0.1", tls=None, reads_bodies=True):
        self.reply, self.seen, self.writers = reply, [], []
        self._host, self._tls, self._reads_bodies = host, tls, reads_bodies

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._accept, self._host, 0, ssl=self._tls)
        self.port = self._server.sockets[0].getsockname()[1]
        host = f"[{self._host}]" if ":" in self._host else self._host
        self.url = f"{'https' if self._tls else 'http'}://{host}:{self.port}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for writer in self.writers:
            writer.transport.abort()
        await asyncio.sleep(0.01)

    async def _accept(self, reader, writer):
        self.writers.append(writer)
        with contextlib.suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            await self.serve(reader, writer)
        if self._reads_bodies:
            writer.close()

    async def serve(self, reader, writer):
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"content-length: (\d+)", head)
            body = await reader.readexactly(int(length[1])) if length and self._reads_bodies else b""
            self.seen.append(Seen(head, body, writer))
            if self.reply:
                writer.write(self.reply)
            if not self._reads_bodies:
                return


class Tunnel(Scripted):
    """A proxy that takes CONNECT, and joins every caller to this one port on loopback."""

    def __init__(self, target_port, **how):
        super().__init__(**how)
        self._target_port = target_port

    async def serve(self, reader, writer):
        self.seen.append(Seen(await reader.readuntil(b"\r\n\r\n"), b"", writer))
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._target_port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(_copy(reader, to_server), _copy(from_server, writer))


async def _copy(source, sink):
    with contextlib.suppress(OSError), contextlib.closing(sink):
        while data := await source.read(65536):
            sink.write(data)
