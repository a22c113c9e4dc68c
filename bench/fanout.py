"""The broadcaster alone: CPU for each delivered frame, and memory for each socket.

This process stands in for the workers, and publishes the same text to each system in its own way.
"""

import asyncio
import contextlib
import json
import sys
import time

from bench.rig.measure import cpu_s, memory_kb, report, spread
from bench.rig.rivals import BUN_SETTINGS, bun_command
from bench.rig.sockets import close_all, in_batches, open_socketio, open_viewer
from bench.rig.stacks import PEERS, tidewire
from tests.harness.processes import Process, clean_env, free_port
from tests.harness.system import request
from tidewire.protocol.events import block_delta
from tidewire.protocol.jsonio import dumps
from tidewire_core.generation import cursors
from tidewire_core.service.settings import Settings
from tidewire_core.store.life import logs
from tidewire_core.store.store import Store

TICKS_PER_S = 40
# Streams, sockets, and frames a second for each stream.
SHAPES = {"4,000 streams, a viewer each": (4000, 4000, 5), "5,000 viewers on 5 streams": (5, 5000, 8)}


def text_of(number):
    return f"{number:04} the tide turns twice a day, and the harbour follows. "


def frame_of(number):
    """About as long as one of Tidewire's, so that every system moves the same bytes."""
    return {
        "id": "gen_" + "x" * 24,
        "cursor": "x" * 30,
        "events": [block_delta(0, "text_delta", text_of(number))],
    }


class Ours:
    name = "Tidewire"

    def __init__(self, ours):
        self.ours, self.process = ours, ours.parts["broadcaster"]
        self.store = Store(Settings.model_construct(redis_url=ours.system.redis.url))

    async def prepare(self, streams):
        self.made = await in_batches(self.ours.create(request(), deadline=3600) for _ in range(streams))
        redis, keys = self.ours.system.redis.client, [f"tidewire:gen:{made['id']}" for made in self.made]
        with redis.pipeline() as pipeline:
            for key in keys:
                pipeline.hset(key, "token", "0").hget(key, "order")
            self.orders = [int(order) for order in pipeline.execute()[1::2]]

    def open(self, stream):
        return open_viewer(self.made[stream]["ws_url"])

    async def publish(self, streams, number):
        frames, events = [], dumps(frame_of(number)["events"])
        for stream in streams:
            previous, cursor = (cursors.of_frame(self.orders[stream], number + n, b"0") for n in (1, 2))
            frames.append((self.made[stream]["id"], "0", number + 2, b" ".join((previous, cursor, events))))
        assert not await logs.append(self.store.shards[0], frames)


class SocketIo(Ours):
    name = "Socket.IO"

    def __init__(self, ours):
        super().__init__(ours)
        command = ["node", PEERS / "node_sockets.js", port := free_port(), ours.system.redis.url]
        self.process = ours.system.track(
            Process(command, ours.system.folder, "socketio", port=port)
        ).wait_ready()

    async def prepare(self, streams):
        pass

    def open(self, stream):
        return open_socketio(self.process.port, f"room{stream}")

    async def publish(self, streams, number):
        import msgpack  # Only this peer needs it.

        packet = {"type": 2, "data": ["frame", frame_of(number)], "nsp": "/"}
        messages = (
            (f"room{s}", msgpack.packb(["emitter", packet, {"rooms": [f"room{s}"], "flags": {}}]))
            for s in streams
        )
        await asyncio.gather(
            *(
                self.store.shards[0].link.call("PUBLISH", f"socket.io#/#{room}#", message)
                for room, message in messages
            )
        )


class Bun(SocketIo):
    name = "Bun's pub/sub"

    def __init__(self, ours):
        Ours.__init__(self, ours)
        system, port = ours.system, free_port()
        command = bun_command(port, system.redis.url)
        self.process = system.track(Process(command, system.folder, "bun", clean_env(**BUN_SETTINGS), port))
        self.process.wait_ready()

    def open(self, stream):
        return open_viewer(f"ws://127.0.0.1:{self.process.port}/room{stream}", ready=b" 101 ")

    async def publish(self, streams, number):
        frame, link = dumps(frame_of(number)), self.store.shards[0].link
        await asyncio.gather(*(link.call("PUBLISH", "frames", b"room%d %b" % (s, frame)) for s in streams))


class Nchan:
    name = "Nchan"

    def __init__(self, ours):
        folder, port = ours.system.folder, free_port()
        (folder / "nchan.conf").write_text((PEERS / "nchan.conf").read_text().replace("PORT", str(port)))
        command = ["nginx", "-p", folder, "-c", folder / "nchan.conf"]
        self.process = ours.system.track(Process(command, folder, "nchan", port=port)).wait_ready()
        self.writer = None

    async def prepare(self, streams):
        pass

    def open(self, stream):
        return open_viewer(f"ws://127.0.0.1:{self.process.port}/sub/{stream}", ready=b" 101 ")

    async def publish(self, streams, number):
        if self.writer is None:
            self.reader, self.writer = await asyncio.open_connection("127.0.0.1", self.process.port)
        body = dumps(frame_of(number))
        self.writer.write(
            b"".join(
                b"POST /pub/%d HTTP/1.1\r\nHost: b\r\nContent-Length: %d\r\n\r\n%b" % (s, len(body), body)
                for s in streams
            )
        )
        for _ in streams:
            await self.reader.readuntil(b"last message id")


class Floor(Nchan):
    name = "Bare send()"

    def __init__(self, ours):
        command = [sys.executable, PEERS / "floor.py", port := free_port()]
        self.process = ours.system.track(
            Process(command, ours.system.folder, "floor", port=port)
        ).wait_ready()
        self.writer = None

    def open(self, stream):
        return open_viewer(f"ws://127.0.0.1:{self.process.port}/{stream}", ready=b" 101 ")

    async def publish(self, streams, number):
        if self.writer is None:
            reader, self.writer = await asyncio.open_connection("127.0.0.1", self.process.port)
            self.writer.write(b"control")
            await reader.readline()
        self.writer.write(
            b"".join(b"%d %b\n" % (stream, json.dumps(frame_of(number)).encode()) for stream in streams)
        )


@contextlib.asynccontextmanager
async def watched(kind, streams, sockets, **how):
    async with tidewire(workers=0, **how) as ours:
        server = kind(ours)
        await server.prepare(streams)
        idle_kb = memory_kb(server.process)
        viewers = await in_batches(server.open(number % streams) for number in range(sockets))
        yield server, viewers, idle_kb
        close_all(viewers)


async def publish_rounds(server, viewers, streams, numbers, rounds_per_s):
    """Each round gives every stream a frame, spread over the round as a worker's ticks would be."""
    slices, due = min(TICKS_PER_S // rounds_per_s, streams), time.monotonic()
    for number in numbers:
        for first in range(slices):
            await server.publish(range(first, streams, slices), number)
            due += 1 / rounds_per_s / slices
            await asyncio.sleep(max(due - time.monotonic(), 0))
    last = text_of(numbers[-1]).encode()
    async with asyncio.timeout(120):
        for viewer in viewers:
            while last not in b"".join(viewer.chunks[-3:]):
                await asyncio.sleep(0.02)


async def cost_of_rounds(server, viewers, streams, numbers, rounds_per_s):
    """CPU microseconds for each delivered frame."""
    before = cpu_s(server.process)
    await publish_rounds(server, viewers, streams, numbers, rounds_per_s)
    return (cpu_s(server.process) - before) * 1e6 / len(viewers) / len(numbers)


def check_text(viewers, rounds):
    expected = "".join(map(text_of, range(rounds)))
    assert all(viewer.text == expected for viewer in viewers), "text was lost: the run is void"


async def cpu_per_frame(kind, streams, sockets, rounds_per_s):
    warm, rounds = rounds_per_s * 2, rounds_per_s * 7
    async with watched(kind, streams, sockets) as (server, viewers, _):
        await publish_rounds(server, viewers, streams, range(warm), rounds_per_s)
        cost = await cost_of_rounds(server, viewers, streams, range(warm, rounds), rounds_per_s)
        check_text(viewers, rounds)
    return cost


async def memory_per_socket(kind, streams):
    async with watched(kind, streams, 15_000) as (server, viewers, idle_kb):
        await publish_rounds(server, viewers, streams, range(2), 1)
        return (memory_kb(server.process) - idle_kb) / len(viewers)


async def main(runs):
    everyone = (Ours, SocketIo, Bun, Nchan, Floor)
    measures = {
        **{
            f"{name}: CPU µs a frame": (everyone, lambda kind, shape=shape: cpu_per_frame(kind, *shape))
            for name, shape in SHAPES.items()
        },
        "15,000 sockets on 1,500 streams: KB a socket": (
            everyone[:-1],
            lambda kind: memory_per_socket(kind, 1500),
        ),
    }
    charts = {}
    for title, (kinds, measure) in measures.items():
        found = charts[title] = {kind.name: [] for kind in kinds}
        for _ in range(runs):
            for kind in kinds:
                found[kind.name].append(await measure(kind))
        for name, values in found.items():
            report(f"{title}, {name}", spread(values, 2))
    return charts
