"""2,000 generations for each seed, through every fault, up to three at a time, with every viewer checked."""

import asyncio
import contextlib
import math
from collections import Counter

from bench.faults.redis_disasters import OnOneRedis
from bench.faults.trial import Trial
from bench.rig.measure import report
from tests.harness.processes import ROOT, eventually
from tests.harness.tools import calls_made
from tidewire_core.generation.usage import TOKEN_FIELDS

GENERATIONS, SECONDS = 2000, 120
# Results and idle connections are kept for up to a minute. Memory is given back after a quiet 30 s.
SETTLE_S = 95
# What one service may gain. Bounded caches fill and faults bring code into use, which comes to 6,000 to 9,000
# blocks. Each duty opens a connection to a store at its first need, and a pool keeps one to a store that was
# killed until its next use. Resident memory isn't judged, since Python keeps the pages of its busiest moment.
SPARE = {
    "other descriptors": 0,
    "connections to one store": 4,
    "dead sockets": 2,
    "live Python blocks": 12_000,
    "resident MB": math.inf,
}
LASTING_KEYS = {
    "usage",
    "spent",
    "limits",
    "clock",
    "pace",
    "workers",
    "worker",
    "servers",
    "viewers",
    "failures",
    "celery",
    "routing",
    "gone",
    "gone-until",
    "archive",
    "archived-keys",
    "meter",
    "meter-head",
    "meter-days",
    "spent-usd",
    "room",
    "counted",
    "wake",
    "pace-share",
    "delivered",
    "revocations",
}
FINAL = ("status", "text", "message", "history", "usage", "attempts", "error", "ended_at")


async def until_gone(stored, *names):
    async with asyncio.timeout(180):
        while await stored.any_exists(*names):
            await asyncio.sleep(0.5)


async def check_database(trial):
    """Once they have all left Redis, each result must be in the database once, and read as it did before."""
    audit, stored = trial.audit, trial.disasters.stored
    await until_gone(stored, "unarchived", "moving", "archived", "amendments")
    audit.broken["results that stayed in Redis"] = stored.key_kinds().count("gen")
    rows = Counter(trial.postgres.execute("SELECT id, status FROM generations"))
    expected = Counter((done["id"], done["status"]) for done in trial.ends)
    audit.broken["results missing from the database"] = (expected - rows).total()
    audit.broken["extra rows in the database"] = (rows - expected).total()
    for done in trial.ends:
        read = await audit.call("GET", f"/v1/generations/{done['id']}") or {}
        audit.broken["results changed by the move"] += any(read.get(name) != done[name] for name in FINAL)
        if done["webhook_url"]:
            audit.broken["webhooks not shown as delivered"] += (
                read.get("webhook", {}).get("state") != "delivered"
            )


async def check_books(trial):
    """Usage, tools and webhooks must add up too, and then everything must be given back."""
    system, receiver, audit, ends = trial.system, trial.receiver, trial.audit, trial.ends
    stored = trial.disasters.stored
    await until_gone(stored, "webhooks")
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
    delivered = {
        (seen["payload"]["data"]["id"], seen["payload"]["data"]["status"]) for seen in receiver.received
    }
    audit.broken["webhooks missing"] = sum(
        (done["id"], done["status"]) not in delivered for done in ends if done["webhook_url"]
    )
    audit.broken["slots or reservations leaked"] = len(system.busy_keys())
    await check_database(trial)

    for done in ends:
        await audit.call("DELETE", f"/v1/generations/{done['id']}")
    await eventually(lambda: not stored.frame_channels())
    for kind in stored.key_kinds():
        audit.broken[f"{kind} keys left"] += kind not in LASTING_KEYS
    audit.broken["tracebacks"] = len(system.crashes())
    for crash in system.crashes()[:3]:
        print(crash)


async def calm():
    pass


async def put_through_chaos(trial):
    system, audit, seed = trial.system, trial.audit, trial.seed
    audit.seen.clear()
    ends = await trial.run(GENERATIONS, SECONDS, trial.disasters.strike_all)
    await check_books(trial)
    async with audit.http.get(f"{system.simulator.url}/simulator/requests") as response:
        calls = len(await response.json())
    scripted = sum(
        a["outcome"] in ("completed", "failed", "cancelled") for done in trial.ends for a in done["attempts"]
    )
    report(f"seed {seed}: ends", dict(Counter(done["status"] for done in ends)))
    report(f"seed {seed}: viewers checked; promises broken", f"{len(audit.seen)}; {dict(+audit.broken) or 0}")
    report(f"seed {seed}: undone with the lost tail", dict(+audit.undone) or 0)
    report(f"seed {seed}: calls approved; denied; run", "; ".join(map(str, trial.approvals.summary(ends))))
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


async def run_seeds(runs, disasters):
    """The baseline is a system that has done a little work and gone idle. All seeds wait for it together."""
    async with contextlib.AsyncExitStack() as stack:
        trials = [await Trial.start(stack, seed, disasters) for seed in range(1, runs + 1)]
        await asyncio.gather(*(trial.run(60, 10, calm) for trial in trials))
        await asyncio.sleep(SETTLE_S)
        baselines = [await trial.footprint() for trial in trials]
        for trial in trials:
            await put_through_chaos(trial)
        await asyncio.sleep(SETTLE_S)
        for trial, before in zip(trials, baselines, strict=True):
            compare_footprints(trial, before, await trial.footprint())
    assert not (broken := {trial.seed: +trial.audit.broken for trial in trials if +trial.audit.broken}), (
        broken
    )


async def main(runs):
    await run_seeds(runs, OnOneRedis)
    async with contextlib.AsyncExitStack() as stack:
        planted = await Trial.start(stack, 1, OnOneRedis, PYTHONPATH=ROOT / "bench/planted_bug")
        await planted.run(200, 5, planted.disasters.redis_drop_publishes)
    report("with a planted bug, promises broken", dict(caught := +planted.audit.broken))
    assert caught
