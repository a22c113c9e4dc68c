"""A whole Tidewire on Redis Cluster: its guarantees across shards, and slots that move or fail over."""

import asyncio
import json
import uuid

import pytest

from tests.harness.processes import eventually
from tests.harness.system import System, request
from tests.harness.viewers import View, watch
from tidewire_core.store.keys import cluster_keys
from tidewire_core.store.library import ID_ALPHABET

TEXT = " ".join(f"word{number}" for number in range(120))
SLOTS = [keys.slot for keys in cluster_keys("tidewire")]


def slot_of(generation):
    return SLOTS[ID_ALPHABET.index(generation["id"][4]) % len(SLOTS)]


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    with System(tmp_path_factory.mktemp("cluster"), primaries=3, replicas=1) as running:
        yield running.start()
        assert running.crashes() == []


def test_three_or_six_nodes_with_equal_ranges_hold_equally_many_shards():
    for nodes in (3, 6):
        assert sorted(slot * nodes // 16384 for slot in SLOTS) == sorted(list(range(nodes)) * (24 // nodes))


async def test_lists_groups_and_usage_merge_the_shards(system, api):
    name = uuid.uuid4().hex
    made = [await api.run(group=name, customer=name) for _ in range(30)]
    assert len({system.cluster.owner_of(slot_of(each)) for each in made}) == 3
    listed, after = [], {}
    for _ in range(5):
        listed += (await api.ok("GET", "/v1/generations", params={"group": name, "limit": 7, **after}))[
            "data"
        ]
        after = {"after": listed[-1]["id"]}
    assert [each["id"] for each in listed] == [each["id"] for each in reversed(made)]
    assert (await api.ok("GET", f"/v1/groups/{name}"))["counts"]["completed"] == 30

    async def all_are_metered():
        usage = await api.ok("GET", "/v1/usage", params={"customer": name})
        return usage["output_tokens"] == sum(each["usage"]["output_tokens"] for each in made)

    await eventually(all_are_metered)


async def test_a_conversation_and_a_key_hold_whichever_customer_they_come_with(api):
    name = uuid.uuid4().hex
    bodies = ({"request": request(holds=[1]), "conversation": name, "customer": f"c{n}"} for n in range(12))
    replies = await asyncio.gather(*(api.post("/v1/generations", json=body) for body in bodies))
    assert sorted(reply.status_code for reply in replies) == [202] + [409] * 11
    await api.cancel(next(reply.json() for reply in replies if reply.is_success))

    bodies = ({"request": request(), "conversation": f"{name}-{n}", "customer": f"c{n}"} for n in range(12))
    once = {"idempotency-key": name}
    replies = await asyncio.gather(*(api.post("/v1/generations", json=body, headers=once) for body in bodies))
    assert sorted(reply.status_code for reply in replies) == [202] + [422] * 11


async def test_a_turn_can_follow_one_on_another_shard(api):
    turn = await api.run(conversation=uuid.uuid4().hex, keep_request=True)
    for _ in range(5):
        turn = await api.run(conversation=uuid.uuid4().hex, follows=turn["id"])
    assert len(json.loads((await api.upstream(turn))[0]["body"])["messages"]) == 11


async def test_a_customers_limits_hold_across_shards(system, api):
    customer = uuid.uuid4().hex
    await api.ok("PUT", f"/v1/customers/{customer}/limits", {"max_concurrent": 2, "tokens_per_day": 12_900})
    bodies = [request(holds=[1], extra={"max_tokens": 1000}) for _ in range(20)]
    posts = (api.post("/v1/generations", json={"request": body, "customer": customer}) for body in bodies)
    replies = await asyncio.gather(*posts)
    left = {
        r.json()["id"]: {"request": body} for r, body in zip(replies, bodies, strict=True) if r.is_success
    }
    assert 10 <= len(left) <= 12

    async def running():
        page = await api.ok("GET", "/v1/generations", params={"customer": customer, "status": "in_progress"})
        return [each["id"] for each in page["data"]]

    async def every_slot_is_used():
        ids = await running()
        assert len(ids) <= 2
        return ids if len(ids) == min(2, len(left)) else None

    while left:
        id = (await eventually(every_slot_is_used))[0]
        await api.release(left.pop(id))
        assert (await api.ended({"id": id}))["status"] == "completed"
    await eventually(lambda: not [key for key in system.busy_keys() if customer.encode() in key])


async def mid_answer(api, count):
    made = [await api.create(request(text=TEXT, delta_chars=4, rate=60, holds=[1])) for _ in range(count)]
    views = [View() for _ in made]
    viewers = [asyncio.create_task(watch(each, view=view)) for each, view in zip(made, views, strict=True)]
    await eventually(lambda: all(view.text for view in views))
    await api.release(*made)
    return made, viewers


async def assert_unharmed(api, made, viewers):
    for generation, view in zip(made, await asyncio.gather(*viewers), strict=True):
        assert (view.text, view.end["type"]) == (TEXT, "generation.completed")
        assert len(await api.upstream(generation)) == 1


async def test_adding_a_node_and_moving_slots_to_it_loses_no_word(system, api):
    new = await asyncio.to_thread(system.cluster.add_node)
    made, viewers = await mid_answer(api, 12)
    owners = {slot: system.cluster.owner_of(slot) for slot in map(slot_of, made[:6])}
    creating = asyncio.gather(*(api.run() for _ in range(24)))
    for slot in owners:
        await asyncio.to_thread(system.cluster.move_slot, slot, new, keys_at_once=1)
    await assert_unharmed(api, made, viewers)
    assert {each["status"] for each in await creating} == {"completed"}
    for slot, owner in owners.items():
        await asyncio.to_thread(system.cluster.move_slot, slot, owner)
    for generation in made:
        assert (await api.fetch(generation))["text"] == TEXT


async def test_while_a_node_is_down_the_others_go_on_and_its_replica_loses_no_word(system, api):
    made, viewers = await mid_answer(api, 12)
    victim = system.cluster.owner_of(slot_of(made[0]))
    replicas = [
        n for n in system.cluster.nodes if n.client.info("replication").get("master_port") == victim.port
    ]
    elsewhere = [n for n, each in enumerate(made) if system.cluster.owner_of(slot_of(each)) is not victim]
    for replica in replicas:
        replica.client.config_set("cluster-replica-no-failover", "yes")
    victim.kill()
    await assert_unharmed(api, [made[n] for n in elsewhere], [viewers[n] for n in elsewhere])
    assert not viewers[0].done() and (await api.get("/readyz")).is_success
    for replica in replicas:
        replica.client.config_set("cluster-replica-no-failover", "no")
    await assert_unharmed(api, made, viewers)
    victim.start().wait_ready()
    for generation in made:
        assert (await api.fetch(generation))["text"] == TEXT
