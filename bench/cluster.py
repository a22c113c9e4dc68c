"""Redis, 2 APIs, 2 broadcasters and 3 workers, each in a network namespace of its own. Needs root.

The run makes a namespace for itself too. The bridge and all addresses exist only inside it.
"""

import asyncio
import random
import subprocess
import sys
from collections import Counter

import aiohttp
import redis
import uvloop

from bench.faults.audit import Audit
from bench.rig.measure import report, scratch
from tests.harness.processes import ROOT, TIDEWIRE, Process, clean_env, eventually, run, wait_until
from tests.harness.system import KEY, SECRET, request

SUBNET, SLOTS = "10.77.0", 60


def ip(*words, inside=()):
    subprocess.run([*inside, "ip", *words], check=True)


class Network:
    def __init__(self, folder):
        self.folder, self.processes, self.hosts = folder, [], 1
        ip("link", "set", "lo", "up")
        ip("link", "add", "bridge0", "type", "bridge")
        ip("addr", "add", f"{SUBNET}.1/24", "dev", "bridge0")
        ip("link", "set", "bridge0", "up")

    def start(self, name, command, ready, env=None):
        self.hosts += 1
        keeper = Process(
            ["unshare", "--net", "sh", "-c", "echo made; exec sleep 900"],
            self.folder,
            f"host-{self.hosts}",
            ready="made",
        )
        self.processes.append(keeper.wait_ready())
        inside, link, address = (
            ["nsenter", "-t", str(keeper.popen.pid), "-n"],
            f"veth{self.hosts}",
            f"{SUBNET}.{self.hosts}",
        )
        ip("link", "add", link, "type", "veth", "peer", "name", "eth0", "netns", str(keeper.popen.pid))
        ip("link", "set", link, "master", "bridge0", "up")
        ip("addr", "add", f"{address}/24", "dev", "eth0", inside=inside)
        ip("link", "set", "eth0", "up", inside=inside)
        process = Process([*inside, *command], self.folder, f"{name}-{self.hosts}", env, ready=ready)
        process.link, process.address = link, address
        self.processes.append(process)
        return process


async def exercise(network):
    flags = ["--protected-mode", "no", "--appendonly", "yes", "--appendfsync", "always", "--save", ""]
    store = network.start("redis", ["redis-server", *flags], "Ready to accept").wait_ready()
    simulator = network.start(
        "simulator", [*TIDEWIRE, "simulate", "--host", "0.0.0.0"], "Simulating"
    ).wait_ready()
    settings = {
        "REDIS_URL": f"redis://{store.address}",
        "UPSTREAM_URL": f"http://{simulator.address}:8002",
        "API_KEYS": f"acme:{KEY}",
        "SECRET": SECRET,
    }
    env = clean_env(**{f"TIDEWIRE_{name}": value for name, value in settings.items()})

    def add(service, *flags):
        return network.start(
            service, [*TIDEWIRE, service, "--host", "0.0.0.0", *flags], f"{service} ready", env
        )

    async def restart(process):
        process.terminate()
        await process.exited(60)
        await eventually(process.start().is_ready)

    apis, broadcasters = ([add(service) for _ in range(2)] for service in ("api", "broadcaster"))
    workers = [add("worker", "--concurrency", SLOTS)]
    wait_until(lambda: all(process.is_ready() for process in (*apis, *broadcasters, *workers)))

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        addresses = (
            [f"http://{api.address}:8000" for api in apis],
            [f"ws://{b.address}:8001/v1/ws" for b in broadcasters],
        )
        audit, ids, going = Audit(http, *addresses, random.Random(1)), [], True

        async def user():
            while going:
                body = request(words=audit.chance.randint(80, 160), rate=15)
                created = await audit.call(
                    "POST", "/v1/generations", {"request": body, "on_interrupt": "continue"}
                )
                ids.append(created["id"])
                await audit.watch(created, body)

        async def show_slots():
            await asyncio.sleep(4)
            report(
                f"slots in use with {len(workers)} worker(s) of {SLOTS}",
                redis.Redis(store.address, protocol=2).zcard("tidewire:leases"),
            )

        users = asyncio.gather(*(user() for _ in range(SLOTS * 4)))
        await show_slots()
        for _ in range(2):
            workers.append(add("worker", "--concurrency", SLOTS))
            await eventually(workers[-1].is_ready)
            await show_slots()
        for process in (*apis, *broadcasters, *workers, store):
            await restart(process)
        await asyncio.sleep(3)
        ip("link", "set", workers[0].link, "down")
        await asyncio.sleep(12)
        ip("link", "set", workers[0].link, "up")
        (leaving := workers.pop()).terminate()
        await leaving.exited(60)
        await show_slots()
        going = False
        await users
        ends = await audit.compare(ids)

    report(
        "ends; continued after the cut",
        f"{dict(Counter(done['status'] for done in ends))}; {sum(done['continued'] for done in ends)}",
    )
    report("promises broken", dict(+audit.broken) or 0)
    assert not +audit.broken and {done["status"] for done in ends} == {"completed"}


async def main(runs):
    result = await run("unshare", "--net", sys.executable, "-m", "bench.cluster", cwd=ROOT, timeout=600)
    print(result.stdout, end="")
    assert result.returncode == 0, result.stderr


if __name__ == "__main__":
    links = subprocess.run(["ip", "-o", "link", "show", "up"], capture_output=True, check=True).stdout
    assert not links, "run this through `python -m bench cluster`, which gives it an empty namespace"
    with scratch() as folder:
        network = Network(folder)
        try:
            uvloop.run(exercise(network))
        finally:
            for process in network.processes:
                process.kill()
