"""Whole systems, from an HTTP request to a viewer's socket. Each has a Redis of its own, set up alike."""

import asyncio
import contextlib
import json
import sys
import time
import uuid
from dataclasses import dataclass

import aiohttp
import trustme

from bench.rig.measure import cpu_s, scratch
from bench.rig.sockets import close_all, open_socketio, open_viewer
from tests.harness.processes import ROOT, Process, Redis, clean_env, free_port
from tests.harness.system import KEY, System, request
from tidewire_cli.simulator.answers import words
from tidewire_cli.simulator.streams import STAMP_CHARS

PEERS = ROOT / "bench/peers"


class Tidewire:
    name = "Tidewire"

    def __init__(self, system, http):
        self.system, self.http = system, http
        self.parts = {"api": system.apis[0], "broadcaster": system.broadcasters[0], "redis": system.redis}
        if system.workers:
            self.parts["worker"] = system.workers[0]

    async def call(self, method, path, body=None):
        async with self.http.request(
            method, self.system.url + path, json=body, headers={"x-api-key": KEY}
        ) as response:
            assert response.ok, await response.text()
            return await response.json()

    def create(self, body, **options):
        return self.call("POST", "/v1/generations", {"request": body, **options})

    async def start(self, body):
        return await open_viewer((await self.create(body))["ws_url"])


class Peer:
    def __init__(self, name, system, http):
        self.name, self.http = name, http
        runner, suffix = {"Node": ("node", "js"), "Python": (sys.executable, "py")}[name]
        redis = system.track(Redis(system.folder, name=f"{name}-redis")).wait_ready()
        authority = system.folder / "ca.pem"
        env = clean_env(SSL_CERT_FILE=authority, NODE_EXTRA_CA_CERTS=authority, NODE_ENV="production")
        self.parts = {"redis": redis}
        for part, more in (("sockets", []), ("worker", [system.simulator.url])):
            command = [
                runner,
                PEERS / f"{name.lower()}_{part}.{suffix}",
                port := free_port(),
                redis.url,
                *more,
            ]
            self.parts[part] = system.track(
                Process(command, system.folder, f"{name}-{part}", env, port)
            ).wait_ready()

    async def start(self, body):
        """These keep no log, so the viewer has to be there first."""
        viewer = await open_socketio(self.parts["sockets"].port, room := uuid.uuid4().hex)
        async with self.http.post(
            f"http://127.0.0.1:{self.parts['worker'].port}/", json={"room": room, "request": body}
        ) as response:
            assert response.ok
        return viewer


@contextlib.asynccontextmanager
async def tidewire(*, simulator_flags=(), workers=1, worker_flags=(), **settings):
    """Tidewire on its default settings, reading the simulator over TLS."""
    with scratch() as folder:
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        flags = ["--certificate", folder / "server.pem", *simulator_flags]
        with System(folder, simulator_flags=flags, SSL_CERT_FILE=folder / "ca.pem", **settings) as system:
            async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=False, limit=0)) as http:
                yield Tidewire(system.start(workers=workers, worker_flags=worker_flags), http)
            assert not (crashes := system.crashes()), crashes[:3]


async def upstream_log(ours):
    async with ours.http.get(f"{ours.system.simulator.url}/simulator/requests") as response:
        return await response.json()


@dataclass
class Wave:
    cpu_s: dict
    seconds: float
    viewers: list
    bodies: list

    @property
    def total_cpu_s(self):
        return sum(self.cpu_s.values())

    def check_words(self):
        for viewer, body in zip(self.viewers, self.bodies, strict=True):
            script = body["simulate"]
            expected = script.get("thinking", "") + words(script["words"], f"{script['key']}:0")
            expected += "".join(
                json.dumps(call["input"], separators=(",", ":")) for call in script.get("tools", [[]])[0]
            )
            assert viewer.text == expected, "a viewer's text is wrong, so this run is void"

    def check_stamps(self, log):
        """Each delta is the time of its writing. Returns their delays, in milliseconds."""
        written, delays = {entry["key"]: entry.get("stamps") for entry in log}, []
        for viewer, body in zip(self.viewers, self.bodies, strict=True):
            got = [(int(stamp), at) for text, at in viewer.texts() for stamp in text.split()]
            stamps = [stamp for stamp, _ in got]
            assert stamps == sorted(stamps) and sum(stamps) == written[body["simulate"]["key"]], (
                "text was lost: the run is void"
            )
            delays += [(at * 1e6 % 10**13 - stamp) / 1000 for stamp, at in got]
        return delays


def stamped(deltas, rate):
    return request(text="x" * STAMP_CHARS * deltas, stamp=True, rate=rate)


async def run_wave(stack, bodies, ramp_s=2, midway=None):
    """Start generations evenly over `ramp_s`, a viewer each, and count all CPU until the last has ended."""
    before, started = {name: cpu_s(part) for name, part in stack.parts.items()}, time.monotonic()

    async def one(number, body):
        await asyncio.sleep(ramp_s * number / len(bodies))
        return await stack.start(body)

    viewers = await asyncio.gather(*(one(number, body) for number, body in enumerate(bodies)))
    if midway:
        await midway(viewers)
    await asyncio.wait_for(asyncio.gather(*(viewer.ended for viewer in viewers)), 300)
    seconds = time.monotonic() - started
    close_all(viewers)
    await asyncio.sleep(0.2)
    return Wave(
        {name: cpu_s(part) - before[name] for name, part in stack.parts.items()}, seconds, viewers, bodies
    )
