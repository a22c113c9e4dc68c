"""One seed of the chaos run: its system, and the generations that it is given."""

import asyncio
import random
import re
import time
from collections import Counter
from pathlib import Path

import aiohttp
import psutil

from bench.faults.approvals import TOOL, Approvals
from bench.faults.audit import Audit
from bench.rig.measure import scratch
from tests.conftest import WITH_TOOLS
from tests.harness.postgres import Postgres
from tests.harness.processes import free_port
from tests.harness.receiver import Receiver
from tests.harness.system import NEW_MODEL, OLD_MODEL, System, request


def plan_generation(chance, receiver):
    script = {"words": chance.randint(20, 120), "rate": 20, "delta_chars": None}
    options = {
        "on_interrupt": chance.choice(["fail", "restart", "continue"]),
        "customer": f"c{chance.randrange(5)}",
    }
    if chance.random() < 0.2:
        kinds = chance.choices(["status", "error", "cut", "eof"], k=chance.randint(1, 2))
        script["faults"] = [
            {"kind": kind, "status": chance.choice([500, 500, 529]), "after_deltas": chance.randrange(6)}
            for kind in kinds
        ]
    if chance.random() < 0.15:
        script["tools"] = [
            [{"name": "charge", "input": {"seconds": 0.5}}],
            [{"name": "lookup", "input": {"order": 1}}],
        ]
        options["run_tools"] = ["charge", "lookup"]
    elif chance.random() < 0.15:
        script["tools"] = [[{"name": TOOL, "input": {"order": 1}}, {"name": "lookup", "input": {"order": 1}}]]
        options["run_tools"] = [TOOL, "lookup"]
    if chance.random() < 0.25:
        options["priority"] = "background"
    if chance.random() < 0.3:
        options["webhook_url"] = receiver.url
    return request(model=chance.choice([OLD_MODEL, NEW_MODEL]), **script), options


class Trial:
    """One seed's system: two of each service, on PostgreSQL and the Redis that its disasters are made for."""

    @classmethod
    async def start(cls, stack, seed, disasters, **broadcaster_settings):
        self = cls()
        self.seed, self.chance, self.ends = seed, random.Random(seed), []
        self.receiver = stack.enter_context(Receiver())
        folder = stack.enter_context(scratch())
        postgres = self.postgres = stack.enter_context(Postgres(folder).wait_ready())
        # With short-lived logs, results leave Redis while the faults are still striking.
        settings = {"database_url": postgres.url, "log_retention_s": 30, **WITH_TOOLS}
        system = self.system = stack.enter_context(System(folder, **disasters.SYSTEM, **settings))
        approving = asyncio.Event()
        self.disasters = disasters(system, postgres, approving, random.Random(seed))
        await self.disasters.prepare()
        self.metrics_ports = {}
        for add, settings in (
            (system.add_api, {}),
            (system.add_broadcaster, broadcaster_settings),
            (system.add_worker, {}),
        ):
            for port in (free_port(), free_port()):
                self.metrics_ports[add("--metrics-port", port, **settings)] = port
        system.wait_ready()
        http = await stack.enter_async_context(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))
        apis = [f"http://127.0.0.1:{api.port}" for api in system.apis]
        self.audit = Audit(http, apis, [system.socket_url(0), system.socket_url(1)], random.Random(seed))
        self.approvals = Approvals(self.audit, folder, approving, random.Random(seed))
        for customer in range(5):
            limits = {"max_concurrent": 150, "tokens_per_day": 10**12}
            await self.audit.call("PUT", f"/v1/customers/c{customer}/limits", limits)
        return self

    async def run(self, generations, seconds, strike):
        audit, spans = self.audit, {"create": {}, "cancel": {}, "answer": self.approvals.spans}
        plans = [
            (*plan_generation(self.chance, self.receiver), self.chance.uniform(0, 2))
            for _ in range(generations)
        ]

        async def live(number, body, options, cancel_after):
            await asyncio.sleep(seconds * number / generations)
            since = time.monotonic()
            created = await audit.call("POST", "/v1/generations", {"request": body, **options})
            spans["create"][id := created["id"]] = since, time.monotonic()
            viewers = asyncio.gather(
                *(audit.watch(created, body, restless) for restless in (0.02, 0)[: 1 + (number % 4 == 0)])
            )
            if TOOL in options.get("run_tools", ()):
                viewers = asyncio.gather(viewers, self.approvals.attend(created))
            if number % 33 == 0:
                await asyncio.sleep(cancel_after)
                since = time.monotonic()
                await audit.call("POST", f"/v1/generations/{id}/cancel")
                spans["cancel"][id] = since, time.monotonic()
            await viewers

        def in_a_lost_tail(kind):
            return {
                id
                for id, (since, until) in spans[kind].items()
                if any(since <= end and start <= until for start, end in self.disasters.lost_spans)
            }

        await asyncio.gather(strike(), *(live(number, *plan) for number, plan in enumerate(plans)))
        ends = await audit.compare(spans["create"], in_a_lost_tail("create"), in_a_lost_tail("cancel"))
        self.approvals.check(ends, in_a_lost_tail("answer"))
        self.ends += ends
        return ends

    async def footprint(self):
        """Each measure, for each service."""
        found = {
            "other descriptors": [],
            "connections to one store": [],
            "dead sockets": [],
            "live Python blocks": [],
            "resident MB": [],
        }
        system = self.system
        services = (system.simulator, *system.apis, *system.broadcasters, *system.workers)
        servers = [*system.proxies, *(each for each in system.processes if each not in services)]
        stores = {self.postgres.port, *(server.port for server in servers)}
        for service, port in self.metrics_ports.items():
            process = psutil.Process(service.popen.pid)
            peers = (each.raddr.port for each in process.net_connections() if each.raddr)
            to_stores = Counter(peer for peer in peers if peer in stores)
            # The kernel doesn't list a socket that has been reset.
            sockets = sum(each.is_socket() for each in Path(f"/proc/{process.pid}/fd").iterdir())
            dead = sockets - len({each.fd for each in process.net_connections("all")})
            found["dead sockets"].append(dead)
            found["other descriptors"].append(process.num_fds() - to_stores.total() - dead)
            found["connections to one store"].append(max(to_stores.values()))
            found["resident MB"].append((process.memory_info().rss - process.memory_info().shared) / 2**20)
            async with self.audit.http.get(f"http://127.0.0.1:{port}/metrics") as response:
                blocks = re.search(r"^tidewire_heap_blocks (.+)", await response.text(), re.MULTILINE)
            found["live Python blocks"].append(float(blocks[1]))
        return found
