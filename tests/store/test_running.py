"""A call whose reply is lost is sent again, so each of these is made twice."""

import pytest

from tests.harness.processes import eventually
from tests.harness.store import (
    COMPLETE,
    NO_USAGE,
    WORKER,
    beat,
    claim,
    commit_of,
    completed,
    create,
    event_types,
    new_generation,
    running,
    status_of,
    sweep,
)
from tidewire.errors import NotFound
from tidewire_core.generation import cursors
from tidewire_core.generation.lifecycle import NEXT_PHASES, STATUSES, Phase
from tidewire_core.generation.plan import Route
from tidewire_core.store import queries, records
from tidewire_core.store.fleet import viewers, workers
from tidewire_core.store.fleet.overview import overview, roll_call
from tidewire_core.store.library import FORMAT
from tidewire_core.store.life import claims, commits, creating, ending, logs
from tidewire_core.store.life.commits import Committed, Release
from tidewire_core.store.life.creating import Idempotency, KeyReused, Repeated


def test_every_phase_can_be_reached_and_can_lead_to_the_end():
    assert {later for phases in NEXT_PHASES.values() for later in phases} == set(Phase) - {Phase.NEW}
    assert {phase for phase in Phase if Phase.ENDED not in NEXT_PHASES[phase]} == {Phase.NEW, Phase.ENDED}


async def test_a_repeated_create_gives_the_first_generation(store):
    first = await create(store, once=Idempotency.of("key", b"body"))
    again = await creating.create(store, new_generation(once=Idempotency.of("key", b"body")))
    assert again == Repeated(first.id)
    with pytest.raises(KeyReused):
        await create(store, once=Idempotency.of("key", b"another body"))
    assert (await overview(store)).depths["interactive"] == 1


async def test_a_repeated_claim_is_the_same_claim_and_another_token_gets_none(store):
    await workers.publish_routing(store.shards[0], {"*": ["main"]})
    await workers.publish_routing(store.shards[0], {"*": ["main"], "acme": ["own"]})
    first = await running(store)
    assert await claim(store, first.record.id, first.token) == first
    assert await claim(store, first.record.id) is None
    assert first.route == Route("own", "claude-sonnet-5-6")
    assert await event_types(store, first.record.id) == ["queued", "started"]


async def test_a_record_in_a_newer_format_is_left_for_a_newer_worker(store, redis_server):
    id = (await create(store)).id
    key = store.shards[0].keys("record", id=id)
    redis_server.client.hset(key, "format", FORMAT + 1)
    assert await claim(store, id) is None
    assert redis_server.client.hmget(key, "status", "token") == [b"queued", None]
    redis_server.client.hset(key, "format", FORMAT)
    assert await claim(store, id)


async def test_a_repeated_frame_is_logged_once_and_a_gap_is_refused(store):
    held = await running(store)
    id, cursor = held.record.id, cursors.of_frame(held.record.order, 3, held.token)
    frame = logs.Frame(id.encode(), held.token, 3, b'%b %b [{"type":"x"}]' % (held.cursor, cursor))
    assert await logs.append(store.shards[0], [frame]) == await logs.append(store.shards[0], [frame]) == set()
    assert await logs.append(store.shards[0], [frame._replace(seq=5), frame._replace(token=b"0")]) == {
        held.token,
        b"0",
    }
    assert await event_types(store, id) == await event_types(store, id) == ["queued", "started", "x"]


async def test_a_repeated_commit_writes_once_and_the_first_end_wins(store, key_kinds):
    held = await running(store, customer="ann")
    middle = commit_of(held, events=[{"type": "x"}], parts={"result:0": b"1"})
    assert await commits.send(store, middle) is await commits.send(store, middle) is Committed.STORED
    end = commit_of(held, COMPLETE, [{"type": "y"}])
    assert [await commits.send(store, end) for _ in range(2)] == [Committed.STORED, Committed.REFUSED]
    record = await records.fetch(store, held.record.id)
    assert record.outcome == {"type": "generation.completed", "usage": NO_USAGE, "stop_reason": "end_turn"}
    assert record.parts == {"result:0": b"1"}
    assert await event_types(store, record.id) == ["queued", "started", "x", "y", "completed"]
    assert not key_kinds() & {"holds", "leases", "deadlines", "account", "reservations", "prompt"}


async def test_a_released_generation_is_offered_once_after_its_backoff(store):
    held = await running(store)
    release = commit_of(held, Release(usage=NO_USAGE, delay_ms=30, wait_ms=60_000, crashes=0))
    assert [await commits.send(store, release) for _ in range(2)] == [Committed.STORED, Committed.REFUSED]

    async def offered_again():
        return await sweep(store) and len(store.offered) > 1

    await eventually(offered_again)
    await sweep(store)
    assert store.offered == [held.record.id] * 2


async def test_a_heartbeat_tells_of_cancels_and_lost_claims_each_time(store):
    held = await running(store)
    id = held.record.id
    for _ in range(2):
        assert await ending.cancel(store, id)
        renewal = await beat(store, held={held.token: id, b"stale": id})
        assert (renewal.lost, renewal.cancelled) == ([b"stale"], [id])
    token = claims.new_token()
    assert await claims.seize(store, id, token, "lapsed") is None
    assert await claims.seize(store, id, token, "cancel") == await claims.seize(store, id, token, "cancel")
    assert await claims.claim_again(store, held, claims.new_token(), worker=WORKER) is None
    for _ in range(2):
        await workers.goodbye(store, WORKER)
        assert (await roll_call(store)).workers == {}


async def test_a_cancelled_and_erased_generation_leaves_only_its_place(store, key_kinds):
    record = await create(store, group="night", webhook=True, once=Idempotency.of("key", b""))
    assert not await ending.erase(store, record.id)
    assert [await ending.cancel(store, record.id) for _ in range(2)] == [False, False]
    assert await event_types(store, record.id) == ["queued", "cancelled"]
    assert [await ending.erase(store, record.id) for _ in range(2)] == [True, True]
    with pytest.raises(NotFound):
        await records.fetch(store, record.id)
    assert (await queries.place_of_gone(store, record.id)).order == record.order
    assert key_kinds() == {"clock", "gone", "gone-until"}


async def test_a_group_cancel_reaches_members_made_before_the_clock_stepped_back(store, redis_server):
    seconds, _ = redis_server.client.time()
    redis_server.client.set(store.shards[0].keys("clock"), (seconds + 30) * 10**6)
    member, other = await create(store, group="night"), await create(store, group="day")
    for _ in range(2):
        assert await ending.cancel_group(store, "acme", "night") == []
        assert (await queries.count_group(store, "acme", "night")).counts == dict.fromkeys(STATUSES, 0) | {
            "cancelled": 1
        }
    assert [await status_of(store, each.id) for each in (member, other)] == ["cancelled", "queued"]


async def test_lists_merge_the_statuses_in_order(store):
    made = [await completed(store, customer="ann"), await create(store), await create(store, customer="ann")]
    for _ in range(2):
        page = await queries.newest_first(
            store, "acme", statuses=STATUSES, filters={"customer": "ann"}, before=None, most=10
        )
        assert [listed.id for listed in page.found] == [made[2].id, made[0].id]


async def test_reports_about_viewers_can_be_repeated(store, redis_server):
    watched, other = await create(store, unwatched=True), await create(store)
    before = redis_server.client.zscore(store.shards[0].keys("unwatched"), watched.id)
    for _ in range(2):
        await viewers.note_watched(store, [watched.id, other.id], slack_ms=1000)
        await viewers.report_count(store, "server", 3)
    ((id, after),) = redis_server.client.zrange(store.shards[0].keys("unwatched"), 0, -1, withscores=True)
    assert id.decode() == watched.id and after > before
    assert (await roll_call(store)).viewers == 3
