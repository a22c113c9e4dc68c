"""WebSocket viewers that cost almost nothing: they keep bytes as they come, and parse after the run."""

import asyncio
import json
import time
from urllib.parse import urlsplit

END = b"generation.completed"


def masked(text):
    return bytes((0x81, 0x80 | len(text), 0, 0, 0, 0)) + text


class RawViewer(asyncio.Protocol):
    """`greeting` is sent once the socket is open, and `ready` is the sign that it has subscribed."""

    def __init__(self, url, greeting, ready):
        self.url, self.greeting, self.ready_mark = urlsplit(url), greeting, ready
        self.chunks, self.times = [], []
        loop = asyncio.get_running_loop()
        self.ready, self.ended = loop.create_future(), loop.create_future()

    def connection_made(self, transport):
        self.transport = transport
        target = f"{self.url.path}?{self.url.query}".rstrip("?")
        key = "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13"
        upgrade = "Upgrade: websocket\r\nConnection: Upgrade"
        transport.write(f"GET {target} HTTP/1.1\r\nHost: bench\r\n{upgrade}\r\n{key}\r\n\r\n".encode())

    def data_received(self, data):
        self.chunks.append(data)
        self.times.append(time.monotonic())
        if not self.ready.done():
            if self.greeting:
                self.transport.write(masked(self.greeting))
                self.greeting = None
            if self.ready_mark in data:
                self.ready.set_result(None)
        if len(data) < 40:
            self._answer_ping(data)
        if (
            END in data
            or (len(data) > 1000 and len(self.chunks) > 1 and END in self.chunks[-2][-20:] + data[:20])
        ) and not self.ended.done():
            self.ended.set_result(None)

    def _answer_ping(self, data):
        if data == b"\x81\x012":
            self.transport.write(masked(b"3"))
        elif data == b"\x89\x00":
            self.transport.write(b"\x8a\x80\0\0\0\0")

    def messages(self):
        """Each text message, with the time when its last byte was read."""
        buffer, opened = b"", False
        for data, at in zip(self.chunks, self.times, strict=True):
            buffer += data
            if not opened:
                _, opened, buffer = buffer.partition(b"\r\n\r\n")
            while len(buffer) >= 2:
                start = {126: 4, 127: 10}.get(buffer[1], 2)
                end = start + (int.from_bytes(buffer[2:start]) if start > 2 else buffer[1])
                if len(buffer) < end:
                    break
                if buffer[0] == 0x81:
                    yield buffer[start:end], at
                buffer = buffer[end:]

    def texts(self):
        """The text in each frame, whichever system sent it, and when it came."""
        for message, at in self.messages():
            if message.startswith(b"42"):
                message = message[message.index(b",") + 1 : -1]
            if message.startswith(b"{"):
                frame = json.loads(message)
                deltas = [event["delta"] for event in frame.get("events", ()) if "delta" in event] or [frame]
                yield (
                    "".join(
                        d.get("text") or d.get("partial_json") or d.get("thinking") or "" for d in deltas
                    ),
                    at,
                )

    @property
    def text(self):
        return "".join(text for text, _ in self.texts())


async def open_viewer(url, greeting=None, ready=b"subscribed"):
    address = urlsplit(url)
    _, viewer = await asyncio.get_running_loop().create_connection(
        lambda: RawViewer(url, greeting, ready), address.hostname, address.port
    )
    await asyncio.wait_for(viewer.ready, 60)
    return viewer


def open_socketio(port, room):
    greeting = b'40{"room":"%b"}' % room.encode()
    return open_viewer(f"ws://127.0.0.1:{port}/socket.io/?EIO=4&transport=websocket", greeting, b'40{"sid"')


async def in_batches(work, width=200):
    work, results = list(work), []
    for start in range(0, len(work), width):
        results += await asyncio.gather(*work[start : start + width])
    return results


def close_all(viewers):
    for viewer in viewers:
        viewer.transport.abort()
