from tests.harness.processes import eventually
from tests.harness.store import (
    WAITED_TOO_LONG,
    claim,
    commit_of,
    event_types,
    pause_for,
    running,
    status_of,
    sweep,
)
from tidewire_core.store import records
from tidewire_core.store.life import answers, commits, ending


async def answer(store, id, key, content):
    return await answers.answer(store, id, key, content=content, event={"type": "generation.tool"})


async def test_the_first_answer_to_each_call_stands_and_the_last_resumes_the_generation(store, key_kinds):
    held = await running(store, customer="ann")
    id, pause = held.record.id, commit_of(held, pause_for("0", "1"))
    for _ in range(2):
        await commits.send(store, pause)
    assert not key_kinds() & {"holds", "leases", "account", "reservations"}
    assert await answer(store, id, "2", b"yes") is None
    assert [await answer(store, id, "0", content) for content in (b"yes", b"no")] == [b"yes", b"yes"]
    assert await status_of(store, id) == "requires_action"
    assert [await answer(store, id, "1", b"no") for _ in range(2)] == [b"no", b"no"]
    assert await status_of(store, id) == "in_progress"
    assert await event_types(store, id) == ["queued", "started", "tool", "tool", "started"]
    assert (await claim(store, id)).record.parts == {"answer:0": b"yes", "answer:1": b"no"}


async def test_waiting_ends_at_its_time_limit_and_takes_no_answer_afterwards(store):
    held = await running(store)
    await commits.send(store, commit_of(held, pause_for("0", wait_ms=1)))

    async def outcome():
        await sweep(store)
        return (await records.fetch(store, held.record.id)).outcome

    assert (await eventually(outcome))["error"] == WAITED_TOO_LONG
    assert await answer(store, held.record.id, "0", b"yes") is None


async def test_a_cancel_that_came_just_before_a_pause_still_ends_the_generation(store, key_kinds):
    held = await running(store, customer="ann")
    await ending.cancel(store, held.record.id)
    await commits.send(store, commit_of(held, pause_for("0")))
    assert await status_of(store, held.record.id) == "cancelled"
    assert not key_kinds() & {"account", "reservations", "deadlines"}
