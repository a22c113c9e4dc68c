import pytest

from tests.harness.processes import eventually
from tests.harness.store import claim, complete, completed, create, new_generation, running, status_of, sweep
from tidewire.errors import TidewireError
from tidewire_core.store import queries, records
from tidewire_core.store.library import MOST_IN_LINE
from tidewire_core.store.life import creating, ending
from tidewire_core.store.life.creating import Busy, Parent

IN_LINE = {"conversation": "chat", "on_busy": "enqueue", "follows_latest": True}


async def test_enqueued_generations_run_in_order_and_each_follows_the_one_ahead(store):
    first = await running(store, **IN_LINE)
    second, third = await create(store, **IN_LINE), await create(store, **IN_LINE)
    assert (first.record.follows, second.follows, third.follows) == (None, first.record.id, second.id)
    with pytest.raises(Busy):
        await create(store, conversation="chat")
    assert await claim(store, second.id) is None
    await complete(store, first)
    assert await claim(store, third.id) is None
    await ending.cancel(store, second.id)
    assert await claim(store, third.id)
    for _ in range(2):
        assert (await queries.in_conversation(store, "acme", "chat", None)).found.id == third.id
        assert (await queries.in_conversation(store, "acme", "chat", second.order)).found.id == second.id


async def test_a_conversation_has_a_limit_on_its_line(store):
    for _ in range(MOST_IN_LINE):
        await create(store, **IN_LINE)
    with pytest.raises(TidewireError, match="in line"):
        await create(store, **IN_LINE)
    assert await create(store, conversation="chat", on_busy="cancel_previous")


async def test_cancel_previous_waits_for_the_running_one_and_ends_those_in_line(store):
    first, second = await running(store, **IN_LINE), await create(store, **IN_LINE)
    created = await creating.create(store, new_generation(conversation="chat", on_busy="cancel_previous"))
    assert created.cancelling == [first.record.id]
    assert await status_of(store, second.id) == "cancelled"
    assert await claim(store, created.record.id) is None
    await complete(store, first)
    assert await claim(store, created.record.id)


async def test_only_an_ended_generation_whose_request_was_kept_can_be_followed(store):
    with pytest.raises(TidewireError, match="keep_request"):
        await create(store, parent=Parent.of(await completed(store)))
    with pytest.raises(TidewireError, match="hasn't ended"):
        await create(store, parent=Parent.of(await create(store, keep_request=True)))


async def test_a_tree_outlives_its_first_turn_and_then_expires_as_a_whole(store, key_kinds):
    root = await completed(store, keep_request=True, retention_ms=1000)
    child = await running(store, parent=Parent.of(root), retention_ms=1)
    marker = await completed(store, retention_ms=1000)

    async def has_expired(id):
        await sweep(store)
        return not await records.fetch_many(store, [id])

    await eventually(lambda: has_expired(marker.id))
    assert not await has_expired(root.id)
    assert await records.fetch_prompt(store, root.id) == b"{}"
    await complete(store, child)
    await eventually(lambda: has_expired(root.id))
    assert not key_kinds() & {"gen", "prompt", "tree", "trees", "links", "index", "log"}


async def test_a_deleted_turn_leaves_its_link(store):
    root = await completed(store, keep_request=True)
    middle = await completed(store, parent=Parent.of(root))
    last = await completed(store, parent=Parent.of(middle))
    await ending.erase(store, middle.id)
    links = await queries.tree_links(store, root.id, before=last.order, most=10)
    assert [(link.id, link.follows) for link in links] == [(middle.id, root.id), (root.id, None)]
