"""Viewers that check the promise as they read."""

import asyncio
import json
import socket
from urllib.parse import urlsplit

from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from tidewire.protocol.events import END_TYPES
from tidewire.protocol.fold import Fold


class View:
    """What one viewer holds of one generation."""

    def __init__(self):
        self.frames, self.events, self.fold, self.cursor = [], [], Fold(), None

    def take(self, frame):
        self.frames.append(frame)
        self.cursor = frame["cursor"]
        for event in frame["events"]:
            assert not self.end, f"{event} came after the end"
            self.events.append(event)
            self.fold.apply(event)

    @property
    def end(self):
        return self.events[-1] if self.events and self.events[-1]["type"] in END_TYPES else None

    @property
    def text(self):
        return self.fold.text

    def of(self, kind):
        return [event for event in self.events if event["type"] == kind]

    def assert_equals(self, generation):
        assert self.end["type"] == f"generation.{generation['status']}"
        assert self.text == generation["text"]
        assert (self.fold.messages or [None])[-1] == generation["message"]
        assert self.end["usage"] == {name: n for name, n in generation["usage"].items() if name != "cost_usd"}
        assert self.end.get("error", {}).get("type") == (generation["error"] or {}).get("type")

    async def read(self, connection, until=lambda view: view.end):
        async with asyncio.timeout(100):
            while not until(self):
                message = await receive(connection)
                assert message["type"] != "error", message
                if message["type"] == "frame":
                    self.take(message)
        return self

    def open(self, generation, url=None, **how):
        """A socket that is subscribed from this viewer's cursor."""
        base, _, query = generation["ws_url"].partition("?")
        return open_socket(f"{url or base}?{query}" + (f"&after={self.cursor}" if self.cursor else ""), **how)


def open_socket(url, **how):
    return connect(
        url, **{"max_size": 1 << 20, "proxy": None, "close_timeout": 0.2, "open_timeout": 30, **how}
    )


def narrow_socket(url):
    """A connected socket with little room, so that a reader who stops soon holds the sender up."""
    sock = socket.socket()
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8192)
    sock.connect(("127.0.0.1", urlsplit(url).port))
    return sock


async def receive(connection):
    return json.loads(await connection.recv())


async def send(connection, **message):
    await connection.send(json.dumps(message))


async def close_code(socket):
    try:
        async with asyncio.timeout(20):
            while True:
                await socket.recv()
    except ConnectionClosed as closed:
        return closed.rcvd.code


async def watch(generation, url=None, view=None):
    view = view or View()
    async with view.open(generation, url) as connection:
        return await view.read(connection)


async def run_watched(api, body, **options):
    created = await api.create(body, **options)
    view, done = await watch(created), created | await api.ended(created)
    view.assert_equals(done)
    return view, done


async def watch_sse(api, generation, view=None, until=lambda view: view.end, headers=None):
    view = view or View()
    resume = {"last-event-id": view.cursor} if view.cursor else {}
    async with api.stream(
        "GET", generation["events_url"], headers={"authorization": "", **resume, **(headers or {})}
    ) as response:
        assert response.status_code == 200
        buffer = b""
        async for chunk in response.aiter_bytes():
            *whole, buffer = (buffer + chunk).split(b"\n\n")
            for event in whole:
                fields = dict(line.split(": ", 1) for line in event.decode().split("\n"))
                if "id" in fields:
                    view.take(json.loads(fields["data"]))
                    assert fields["id"] == view.cursor
            if until(view):
                break
    return view
