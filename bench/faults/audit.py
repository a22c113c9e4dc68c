"""Callers and viewers who carry on through any fault, and a count of every broken promise."""

import asyncio
import contextlib
import json
import uuid
from collections import Counter

import aiohttp
from websockets.exceptions import WebSocketException

from tests.harness.system import ENDED, KEY
from tests.harness.viewers import View
from tidewire.protocol.fold import MalformedStream
from tidewire.protocol.sse import SseParser
from tidewire_cli.simulator.answers import words

NETWORK = (OSError, aiohttp.ClientError, WebSocketException, TimeoutError)
FAULTS = (
    "gaps",
    "repeats",
    "viewers without exactly one end",
    "generations without an end",
    "generations lost",
    "folds unlike the record",
)


def expected_text(body):
    script = body["simulate"]
    return "".join(
        words(script["words"], f"{script['key']}:{turn}") for turn in range(len(script.get("tools", ())) + 1)
    )


class Audit:
    def __init__(self, http, apis, sockets, chance):
        self.http, self.apis, self.sockets, self.chance = http, apis, sockets, chance
        self.broken = Counter(dict.fromkeys(FAULTS, 0))
        self.seen = []
        self.told_missing = set()
        self.undone = Counter()  # creates and cancels that were in a lost tail

    async def call(self, method, path, body=None, *, may_conflict=False):
        """Returns None for a 404, or for a 409 if one may come."""
        refusals = (404, 409) if may_conflict else (404,)
        headers = {"x-api-key": KEY, "idempotency-key": uuid.uuid4().hex}
        async with asyncio.timeout(180):
            while True:
                with contextlib.suppress(*NETWORK):
                    url = self.chance.choice(self.apis) + path
                    async with self.http.request(method, url, json=body, headers=headers) as response:
                        if response.status != 503:
                            assert response.ok or response.status in refusals, await response.text()
                            return await response.json() if response.status in (200, 202) else None
                await asyncio.sleep(0.3)

    async def _over_socket(self, created, view):
        async with view.open(created, self.chance.choice(self.sockets)) as socket:
            async for message in socket:
                yield json.loads(message)

    async def _over_sse(self, created, view):
        url = f"{self.chance.choice(self.apis)}/v1/generations/{created['id']}/events"
        async with self.http.get(
            url, params={"token": created["token"], "after": view.cursor or ""}
        ) as response:
            if response.status == 404:
                yield await response.json()
            response.raise_for_status()
            parser = SseParser()
            async for chunk in response.content.iter_any():
                for data in parser.feed(chunk):
                    yield json.loads(data)

    async def watch(self, created, body, restless=0):
        """`restless` is the chance, at each frame, that the viewer drops its connection or stalls."""
        view, expected = View(), expected_text(body)
        try:
            async with asyncio.timeout(240):
                while not view.end:
                    with contextlib.suppress(*NETWORK):
                        source = self.chance.choice([self._over_socket] * 3 + [self._over_sse])
                        if not await self._read(
                            created["id"], source(created, view), view, expected, restless
                        ):
                            return
                    await asyncio.sleep(0 if view.end else self.chance.uniform(0.05, 0.4))
        except (TimeoutError, AssertionError):
            self.broken["viewers without exactly one end"] += 1
        except MalformedStream:
            self.broken["gaps"] += 1
        else:
            self.seen.append((created["id"], view.end, view.fold.messages[-1:], view.text, expected))

    async def _read(self, id, messages, view, expected, restless):
        async with contextlib.aclosing(messages):
            while not view.end or self.chance.random() < 0.5:  # sometimes stay, in case a second end comes
                message = await asyncio.wait_for(anext(messages, None), 0.3 if view.end else None)
                if message is None:
                    break
                if message["type"] == "error":
                    assert message["error"]["type"] == "not_found_error", message
                    self.told_missing.add(id)
                    return False
                if message["type"] == "frame":
                    before = view.text
                    view.take(message)
                    if not expected.startswith(view.text):
                        repeated = view.text.removeprefix(before)[:20] in before
                        self.broken["repeats" if repeated else "gaps"] += 1
                        return False
                if self.chance.random() < restless:
                    if self.chance.random() < 0.7:
                        break
                    await asyncio.sleep(self.chance.uniform(0.5, 3))
        return True

    async def compare(self, ids, lost_creates=(), lost_cancels=()):
        """Check every viewer against the stored generation, and that against the simulator's text.

        A create or cancel whose write Redis was made to lose may be undone, but its viewers must still end.
        """
        found = {id: await self.call("GET", f"/v1/generations/{id}?wait=60") for id in ids}
        stored = {id: done for id, done in found.items() if done}
        missing = (found.keys() - stored.keys()) | self.told_missing
        self.undone["creates"] += len(missing & set(lost_creates))
        self.broken["generations lost"] += len(missing - set(lost_creates))
        self.broken["generations without an end"] += sum(
            done["status"] not in ENDED for done in stored.values()
        )
        for id, end, last, text, expected in self.seen:
            if (done := stored.get(id)) is None:
                continue
            if id in lost_cancels and end["type"] == "generation.cancelled" and done["status"] != "cancelled":
                self.undone["cancels"] += 1
                continue
            same = (end["type"], (last or [None])[0], text) == (
                f"generation.{done['status']}",
                done["message"],
                done["text"],
            )
            if not same:
                self.broken["folds unlike the record"] += 1
                print(f"A viewer got {end} and {last}, but the record is {done}")
            self.broken["gaps"] += done["status"] == "completed" and text != expected
        return list(stored.values())
