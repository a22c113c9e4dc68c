"""2,000 generations for each seed, through every fault in turn, with every viewer checked."""

import asyncio
import random
from collections import Counter

import aiohttp
import psutil

from bench.audit import Audit
from bench.disasters import Disasters
from bench.measure import memory_kb, report, scratch
from tests.conftest import WITH_TOOLS
from tests.harness.processes import ROOT, eventually
from tests.harness.receiver import Receiver
from tests.harness.system import NEW_MODEL, OLD_MODEL, System, request
from tests.harness.tools import calls_made
from tidewire.usage import TOKEN_FIELDS

GENERATIONS, SECONDS = 2000, 70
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


def footprint(system):
    services = system.apis + system.broadcasters + system.workers
    return sum(psutil.Process(service.popen.pid).num_fds() for service in services), sum(
        map(memory_kb, services)
    ) / 1024


async def run_seed(seed, system, receiver, audit, generations, seconds, choose):
    chance, disasters = random.Random(seed), Disasters(system, random.Random(seed))
    plans = [plan_generation(chance, receiver) for _ in range(generations)]

    async def guarded(*call):
        while not disasters.creates_allowed.is_set():
            await disasters.creates_allowed.wait()
        disasters.creating += 1
        try:
            return await audit.call(*call)
        finally:
            disasters.creating -= 1

    async def live(number, body, options):
        await asyncio.sleep(seconds * number / generations)
        created = await guarded("POST", "/v1/generations", {"request": body, **options})
        viewers = asyncio.gather(
            *(audit.watch(created, body, restless) for restless in (0.02, 0)[: 1 + (number % 4 == 0)])
        )
        if number % 33 == 0:
            await asyncio.sleep(chance.uniform(0, 2))
            await guarded("POST", f"/v1/generations/{created['id']}/cancel")
        await viewers
        return created["id"]

    async def strike():
        order = choose(disasters)
        disasters.chance.shuffle(order)
        for disaster in order:
            await asyncio.sleep(disasters.chance.uniform(0.3, 1.5))
            await disaster()

    for customer in range(5):
        await audit.call(
            "PUT", f"/v1/customers/c{customer}/limits", {"max_concurrent": 150, "tokens_per_day": 10**12}
        )
    _, *ids = await asyncio.gather(strike(), *(live(number, *plan) for number, plan in enumerate(plans)))
    return await audit.compare(ids), disasters.recoveries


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


async def one_run(seed, *, planted=False):
    with scratch() as folder, Receiver() as receiver, System(folder, proxied=True, **WITH_TOOLS) as system:
        system.start(workers=2, broadcasters=0).add_api()
        for _ in range(2):
            system.add_broadcaster(**({"PYTHONPATH": ROOT / "bench/planted_bug"} if planted else {}))
        system.wait_ready()
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
            apis = [f"http://127.0.0.1:{api.port}" for api in system.apis]
            audit = Audit(http, apis, [system.socket_url(0), system.socket_url(1)], random.Random(seed))
            if planted:
                await run_seed(seed, system, receiver, audit, 200, 5, lambda d: [d.strike_drop_publishes])
                return audit.broken
            await asyncio.sleep(2)
            before = footprint(system)
            ends, recoveries = await run_seed(
                seed, system, receiver, audit, GENERATIONS, SECONDS, Disasters.all
            )
            await check_books(system, receiver, audit, ends)
            async with http.get(f"{system.simulator.url}/simulator/requests") as response:
                upstream_calls = len(await response.json())
        # Idle upstream connections close after 30 to 60 s, and each process may have opened a few links.
        await eventually(
            lambda: footprint(system)[0] <= before[0] + 15, 75, "descriptors to return to their baseline"
        )
        after = footprint(system)

    scripted = sum(
        a["outcome"] in ("completed", "failed", "cancelled") for done in ends for a in done["attempts"]
    )
    report(f"seed {seed}: ends", dict(Counter(done["status"] for done in ends)))
    report(f"seed {seed}: viewers checked; promises broken", f"{len(audit.seen)}; {dict(+audit.broken) or 0}")
    report(
        f"seed {seed}: recovery from a lost worker, s", ", ".join(f"{seconds:.1f}" for seconds in recoveries)
    )
    report(
        f"seed {seed}: upstream calls; extra ones from our faults",
        f"{upstream_calls}; {upstream_calls - scripted}",
    )
    report(
        f"seed {seed}: descriptors and MB, before and after",
        f"{before[0]}, {after[0]}; {before[1]:.0f}, {after[1]:.0f}",
    )
    return audit.broken


async def main(runs):
    broken = [await one_run(seed) for seed in range(1, runs + 1)]
    caught = +await one_run(1, planted=True)
    report("with a planted bug, promises broken", dict(caught))
    assert caught and not any(+counts for counts in broken)
