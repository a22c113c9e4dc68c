"""A call whose reply is lost is sent again, so each of these is made twice."""

import contextlib

from tests.harness.store import beat
from tidewire_core.generation.plan import ApiHeaders
from tidewire_core.store.duties import errands
from tidewire_core.store.duties.errands import Errand, ErrandQueue, Reply

ERRAND = Errand("count_tokens", "acme", ApiHeaders("2023-06-01"), "claude-sonnet-5-6", body=b"{}")


async def test_an_errand_is_refused_while_no_worker_runs(store, key_kinds):
    assert not await errands.post(store, "e1", ERRAND)
    assert not key_kinds() & {"errand", "errands"}


async def test_a_lost_errand_is_queued_again_and_its_first_reply_stands(store, key_kinds):
    await beat(store)
    with contextlib.closing(ErrandQueue(store)) as queue:
        assert [await errands.post(store, "e1", ERRAND) for _ in range(2)] == [True, True]
        assert await queue.next_id() == "e1" and "errands" not in key_kinds()
        assert [await errands.start(store, "e1", lease_ms=0) for _ in range(2)] == [ERRAND, ERRAND]
        assert [await errands.collect(store, "e1") for _ in range(2)] == [None, None]
        assert await queue.next_id() == "e1" and "errands" not in key_kinds()
    first = Reply(429, b"first", 7)
    for reply in (first, Reply(200, b"second")):
        await errands.reply_to(store, "e1", reply)
    assert [await errands.collect(store, "e1") for _ in range(2)] == [first, first]
    assert await errands.start(store, "e1", lease_ms=0) is None
    for _ in range(2):
        await errands.forget(store, "e1")
        await errands.reply_to(store, "e1", first)
    assert not key_kinds() & {"errand", "errands"}
