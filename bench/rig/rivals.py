"""Go with Centrifuge, bare Bun, and the floor of Tidewire's own libraries."""

import asyncio
import json
import subprocess
import sys
import uuid

from bench.rig.sockets import RawViewer, open_viewer
from bench.rig.stacks import PEERS
from tests.harness.processes import Process, Redis, clean_env, free_port

# Bun holds back every request beyond the 256th unless it is told otherwise.
BUN_SETTINGS = {"NODE_ENV": "production", "BUN_CONFIG_MAX_HTTP_REQUESTS": 65_000, "DO_NOT_TRACK": 1}


def bun_command(port, redis_url, *more):
    return [PEERS / "node_modules/.bin/bun", "--no-install", PEERS / "bun_chat.js", port, redis_url, *more]


class Rival:
    """Like a `Peer`, it has a Redis of its own. The viewer comes first, so that it needs no replay."""

    def __init__(self, system, http):
        self.http, self.port = http, free_port()
        redis = system.track(Redis(system.folder, name=f"{self.part}-redis")).wait_ready()
        authority = system.folder / "ca.pem"
        self.env = clean_env(SSL_CERT_FILE=authority, NODE_EXTRA_CA_CERTS=authority, **BUN_SETTINGS)
        server = Process(self.command(system, redis), system.folder, self.part, self.env, self.port)
        self.parts = {"redis": redis, self.part: system.track(server).wait_ready()}

    async def start(self, body):
        viewer = await self.open(room := uuid.uuid4().hex)
        async with self.http.post(
            f"http://127.0.0.1:{self.port}/", json={"room": room, "request": body}
        ) as response:
            assert response.ok
        return viewer


class BareBun(Rival):
    name, part = "Bare Bun", "bun"

    def command(self, system, redis):
        return bun_command(self.port, redis.url, system.simulator.url)

    def open(self, room):
        return open_viewer(f"ws://127.0.0.1:{self.port}/{room}", ready=b" 101 ")


class FloorAlone(Rival):
    name, part = "Python's floor", "alone"

    def command(self, system, redis):
        self.socket_port = free_port()
        self.arguments = [self.port, self.socket_port, redis.url, system.simulator.url]
        return [sys.executable, PEERS / "python_floor.py", self.part, *self.arguments]

    def open(self, room):
        return open_viewer(f"ws://127.0.0.1:{self.socket_port}/{room}", ready=b" 101 ")


class FloorWithCelery(FloorAlone):
    name, part = "Python's floor with Celery", "front"

    def __init__(self, system, http):
        super().__init__(system, http)
        command = [sys.executable, PEERS / "python_floor.py", "worker", *self.arguments]
        self.parts["worker"] = system.track(Process(command, system.folder, "floor-worker", self.env))


class GoCentrifuge(Rival):
    name, part = "Go + Centrifuge", "go"

    def command(self, system, redis):
        program = system.folder / "go_chat"
        debians_packages = clean_env(GO111MODULE="off", GOPATH="/usr/share/gocode")
        subprocess.run(["go", "build", "-o", program, PEERS / "go_chat.go"], env=debians_packages, check=True)
        return [program, self.port, f"127.0.0.1:{redis.port}", system.simulator.url]

    async def open(self, room):
        connect = b'{"id":1,"params":{"token":"%b"}}' % room.encode()
        viewer = CentrifugeViewer(f"ws://127.0.0.1:{self.port}/socket", connect, b'"id":1')
        await asyncio.get_running_loop().create_connection(lambda: viewer, "127.0.0.1", self.port)
        await asyncio.wait_for(viewer.ready, 60)
        return viewer


class CentrifugeViewer(RawViewer):
    def texts(self):
        """A message holds a reply on each line, and one with no id is a publication."""
        for message, at in self.messages():
            for reply in map(json.loads, message.splitlines()):
                if "id" not in reply:
                    yield reply["result"]["data"]["data"]["text"], at
