"""2,000 generations for each seed, through every fault, two at a time, with every viewer checked."""

import asyncio
import contextlib
import math
import random
import re
import time
from collections import Counter

import aiohttp
import psutil

from bench.audit import Audit
from bench.disasters import Disasters
from bench.measure import report, scratch
from tests.conftest import WITH_TOOLS
from tests.harness.processes import ROOT, eventually, free_port
from tests.harness.receiver import Receiver
from tests.harness.sentinel import Failover
from tests.harness.system import NEW_MODEL, OLD_MODEL, System, request
from tests.harness.tools import calls_made
from tidewire.usage import TOKEN_FIELDS

GENERATIONS, SECONDS = 2000, 80
# Results and idle connections are kept for up to a minute, and memory is given back every half minute.
SETTLE_S = 95
# What one service may gain: connections and code that only a fault brings into use. Resident memory is
# reported and not judged, since Python keeps the pages of its busiest moment for the next.
SPARE = {"descriptors": 3, "live Python blocks": 8000, "resident MB": math.inf}
LASTING_KEYS = {
    b"usage",
    b"spent",
    b"limits",
    b"clock",
    b"pace",
    b"workers",
    b"worker",
    b"servers",
    b"viewers",
    b"failures",
    b"celery",
}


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
    if chance.random() < 0.25:
        options["priority"] = "background"
    if chance.random() < 0.3:
        options["webhook_url"] = receiver.url
    return request(model=chance.choice([OLD_MODEL, NEW_MODEL]), **script), options


class Trial:
    """One seed's system: two of each service, on a Redis with a replica and a Sentinel."""

    @classmethod
    async def start(cls, stack, seed, **broadcaster_settings):
        self = cls()
        self.seed, self.chance, self.ends = seed, random.Random(seed), []
        self.receiver = stack.enter_context(Receiver())
        system = self.system = stack.enter_context(
            System(stack.enter_context(scratch()), proxied=True, **WITH_TOOLS)
        )
        self.disasters = Disasters(system, await Failover(system).start(), random.Random(seed))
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
        for customer in range(5):
            limits = {"max_concurrent": 150, "tokens_per_day": 10**12}
            await self.audit.call("PUT", f"/v1/customers/c{customer}/limits", limits)
        return self

    async def run(self, generations, seconds, strike):
        audit, spans = self.audit, {"create": {}, "cancel": {}}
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
        self.ends += ends
        return ends

    async def footprint(self):
        """Each measure, for each service."""
        found = {"descriptors": [], "live Python blocks": [], "resident MB": []}
        for service, port in self.metrics_ports.items():
            process = psutil.Process(service.popen.pid)
            found["descriptors"].append(process.num_fds())
            found["resident MB"].append((process.memory_info().rss - process.memory_info().shared) / 2**20)
            async with self.audit.http.get(f"http://127.0.0.1:{port}/metrics") as response:
                blocks = re.search(r"^tidewire_heap_blocks (.+)", await response.text(), re.MULTILINE)
            found["live Python blocks"].append(float(blocks[1]))
        return found


async def check_books(system, receiver, audit, ends):
    """Usage, tools and webhooks must add up too, and then everything must be given back."""
    usage = await audit.call("GET", "/v1/usage")
    attempts = [attempt for done in ends for attempt in done["attempts"]]
    audit.broken["usage unlike the attempts"] = sum(
        usage[name] != sum(a["usage"][name] for a in attempts) for name in TOKEN_FIELDS
    )
    charges = Counter(
        call
        for done in ends
        if done["run_tools"]
        for call in calls_made(system.folder, done)
        if call[0] == "charge"
    )
    audit.broken["unmarked tools run twice"] = sum(count > 1 for count in charges.values())
    await eventually(lambda: not system.redis.client.exists("tidewire:webhooks"), 120)
    delivered = {
        (seen["payload"]["data"]["id"], seen["payload"]["data"]["status"]) for seen in receiver.received
    }
    audit.broken["webhooks missing"] = sum(
        (done["id"], done["status"]) not in delivered for done in ends if done["webhook_url"]
    )
    audit.broken["slots or reservations leaked"] = len(system.busy_keys())

    for done in ends:
        await audit.call("DELETE", f"/v1/generations/{done['id']}")
    await eventually(lambda: not system.redis.client.pubsub_channels("tidewire:frames:*"))
    audit.broken["keys left"] = sum(
        key.split(b":")[1] not in LASTING_KEYS for key in system.redis.client.scan_iter()
    )
    audit.broken["tracebacks"] = len(system.crashes())
    for crash in system.crashes()[:3]:
        print(crash)


async def calm():
    pass


async def put_through_chaos(trial):
    system, audit, seed = trial.system, trial.audit, trial.seed
    audit.seen.clear()
    ends = await trial.run(GENERATIONS, SECONDS, trial.disasters.strike_all)
    await check_books(system, trial.receiver, audit, trial.ends)
    async with audit.http.get(f"{system.simulator.url}/simulator/requests") as response:
        calls = len(await response.json())
    scripted = sum(
        a["outcome"] in ("completed", "failed", "cancelled") for done in trial.ends for a in done["attempts"]
    )
    report(f"seed {seed}: ends", dict(Counter(done["status"] for done in ends)))
    report(f"seed {seed}: viewers checked; promises broken", f"{len(audit.seen)}; {dict(+audit.broken) or 0}")
    report(f"seed {seed}: undone with the lost tail", dict(+audit.undone) or 0)
    for how, times in trial.disasters.recoveries.items():
        report(f"seed {seed}: recovery from a lost worker, {how}, s", ", ".join(f"{s:.1f}" for s in times))
    report(f"seed {seed}: upstream calls; extra ones from our faults", f"{calls}; {calls - scripted}")


def compare_footprints(trial, before, after):
    for name, slack in SPARE.items():
        old, new = before[name], after[name]
        most = max(now - then for then, now in zip(old, new, strict=True))
        report(
            f"seed {trial.seed}: {name} before; after; most that one service gained",
            f"{sum(old):.0f}; {sum(new):.0f}; {most:.0f}",
        )
        trial.audit.broken[f"{name} not given back"] = int(most > slack)


async def main(runs):
    """The baseline is a system that has done a little work and gone idle. All seeds wait for it together."""
    async with contextlib.AsyncExitStack() as stack:
        trials = [await Trial.start(stack, seed) for seed in range(1, runs + 1)]
        await asyncio.gather(*(trial.run(60, 10, calm) for trial in trials))
        await asyncio.sleep(SETTLE_S)
        baselines = [await trial.footprint() for trial in trials]
        for trial in trials:
            await put_through_chaos(trial)
        await asyncio.sleep(SETTLE_S)
        for trial, before in zip(trials, baselines, strict=True):
            compare_footprints(trial, before, await trial.footprint())

    async with contextlib.AsyncExitStack() as stack:
        planted = await Trial.start(stack, 1, PYTHONPATH=ROOT / "bench/planted_bug")
        await planted.run(200, 5, planted.disasters.redis_drop_publishes)
    report("with a planted bug, promises broken", dict(caught := +planted.audit.broken))
    assert caught and not any(+trial.audit.broken for trial in trials)
