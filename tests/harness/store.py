"""Drive the store directly, as the API and a worker would."""

from tidewire.protocol.jsonio import dumps
from tidewire_core.generation import cursors
from tidewire_core.generation.plan import ApiHeaders, Plan
from tidewire_core.generation.state import State
from tidewire_core.store import records
from tidewire_core.store.fleet import workers
from tidewire_core.store.life import claims, commits, creating, logs
from tidewire_core.store.life.commits import Commit, Finish, Pause
from tidewire_core.store.life.creating import NewGeneration

WORKER = "worker-1"
NO_USAGE = State().usage
COMPLETE = Finish(usage=NO_USAGE, status="completed", stop_reason="end_turn")
WAITED_TOO_LONG = {"type": "timeout_error", "message": "Nobody answered."}


def new_generation(*, once=None, parent=None, follows_latest=False, **plan):
    usual = {
        "tenant": "acme",
        "priority": "interactive",
        "models": ("claude-sonnet-5-6",),
        "headers": ApiHeaders("2023-06-01"),
        "bytes": 2,
        "reserve": 100,
        "deadline_ms": 60_000,
        "retention_ms": 60_000,
        "log_ms": 60_000,
        "keep_request": bool(parent or follows_latest),
    }
    return NewGeneration(
        plan=Plan(**usual | plan),
        options={"viewer": {}, "webhook_url": "https://example.com/hook" if plan.get("webhook") else None},
        prompt=b"{}",
        once=once,
        parent=parent,
        follows_latest=follows_latest,
    )


async def create(store, **how):
    return (await creating.create(store, new_generation(**how))).record


async def beat(store, slots=10, held=None):
    capacity = workers.Capacity(slots=slots, max_interactive=slots, max_background=slots, max_bytes=10**9)
    return await workers.heartbeat(store.shards[0], WORKER, capacity, held or {}, workers.Load(0, 0, 0))


async def claim(store, id, token=None):
    await beat(store)
    return await claims.claim_offered(
        store, id, token or claims.new_token(), worker=WORKER, stopping=False, running=workers.Load(0, 0, 0)
    )


async def running(store, **how):
    return await claim(store, (await create(store, **how)).id)


def commit_of(claim, then=None, events=(), **more):
    claim.revision += 1
    pages = [dumps(list(events))] if events else []
    fields = {"id": claim.record.id, "token": claim.token, "revision": claim.revision, "seq": claim.seq}
    claim.seq += len(pages)
    return Commit(**fields, state=b"{}", pages=pages, then=then, **more)


async def complete(store, claim):
    await commits.send(store, commit_of(claim, COMPLETE))
    return await records.fetch(store, claim.record.id)


async def completed(store, **how):
    return await complete(store, await running(store, **how))


def pause_for(*keys, wait_ms=60_000):
    return Pause(usage=NO_USAGE, keys=keys, wait_ms=wait_ms, error=WAITED_TOO_LONG, pending_calls=[])


async def event_types(store, id):
    (page,) = await logs.read(store.shard_of(id), [(id, cursors.START)])
    return [event["type"].removeprefix("generation.") for event in page.unpack()[0]]


async def status_of(store, id):
    return (await records.fetch(store, id)).status


async def sweep(store):
    return await workers.sweep(store.shards[0], steady_until_ms=0)
