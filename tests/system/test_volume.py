"""Priorities, customers' limits, the cool-down, usage and groups."""

import asyncio
import uuid

from tests.harness.processes import eventually
from tests.harness.system import OTHER_KEY, request
from tests.harness.tools import call
from tests.system.streams import END, START, TEXT, side_by_side, sse
from tidewire_core.generation.charges import TOKEN_FIELDS
from tidewire_core.generation.lifecycle import STATUSES

STALL = {"kind": "stall", "after_deltas": 4}


async def customer_with(api, **limits):
    name = f"customer/{uuid.uuid4().hex}"
    assert (await api.ok("PUT", f"/v1/customers/{name}/limits", limits)).items() >= limits.items()
    return name


async def counts_reach(api, group, **wanted):
    async def reached():
        return (await api.ok("GET", f"/v1/groups/{group}"))["counts"].items() >= wanted.items()

    await eventually(reached, 60)


async def test_background_work_leaves_slots_for_interactive_and_workers_serve_their_priorities(own):
    system, api = own(broadcasters=0, worker_flags=["--concurrency", "5"])
    for _ in range(10):
        await api.create(request(faults=[STALL]), priority="background", group="bulk")
    await counts_reach(api, "bulk", in_progress=4, queued=6)
    assert (await api.run())["status"] == "completed"
    system.add_worker("--priority", "interactive").wait_ready()
    system.add_worker("--priority", "background", "--concurrency", "2").wait_ready()
    await counts_reach(api, "bulk", in_progress=6, queued=4)

    async def all_asked():
        return len(await api.upstream()) >= 7

    await eventually(all_asked)
    counts = (await api.ok("POST", "/v1/groups/bulk/cancel"))["counts"]
    assert counts == dict.fromkeys(STATUSES, 0) | {"cancelled": 10}
    assert len(await api.upstream()) == 7 and system.busy_keys() == []


async def test_no_customers_or_tenants_backlog_starves_another(own):
    system, api = own(workers=0, broadcasters=0)
    for _ in range(30):
        await api.create(request(key="backlog"), customer="big")
    await api.create(request(key="neighbour"), customer="small")
    async with system.client(OTHER_KEY) as other:
        await other.create(request(key="tenant"))
    last = await api.create(request(key="backlog"), customer="big")
    system.add_worker("--concurrency", "1")
    await api.ended(last)
    assert {"neighbour", "tenant"} <= {seen["key"] for seen in (await api.upstream())[:4]}


async def test_work_over_max_concurrent_waits_and_over_max_queued_is_refused(api):
    customer, group = await customer_with(api, max_concurrent=2, max_queued=3), uuid.uuid4().hex
    body = {"request": request(faults=[STALL] * 9), "customer": customer, "group": group}
    for running in (1, 2):
        await api.ok("POST", "/v1/generations", body)
        await counts_reach(api, group, in_progress=running)
    replies = await asyncio.gather(*(api.post("/v1/generations", json=body) for _ in range(6)))
    refused = [reply for reply in replies if reply.status_code == 429]
    assert (
        len(refused) == 3
        and refused[0].json()["error"]["type"] == "queue_limit_error"
        and refused[0].headers["retry-after"]
    )
    assert (await api.run())["status"] == "completed"
    await counts_reach(api, group, in_progress=2, queued=3)
    await api.ok("PUT", f"/v1/customers/{customer}/limits", {"max_concurrent": 4})
    await counts_reach(api, group, in_progress=4, queued=1)
    await api.ok("POST", f"/v1/groups/{group}/cancel")


async def test_the_default_limits_apply_to_each_customer_until_they_change(api):
    await api.ok("PUT", "/v1/customers/*/limits", {"max_concurrent": 0})
    try:
        held = await api.create(customer="anyone")
        assert (await api.run())["status"] == "completed" and (await api.fetch(held))["status"] == "queued"
    finally:
        cleared = await api.ok("PUT", "/v1/customers/*/limits", {})
    assert cleared == await api.ok("GET", "/v1/customers/*/limits")
    assert (await api.ended(held))["status"] == "completed"


async def test_a_burst_cannot_overshoot_the_budget_and_unused_reservations_return(api):
    customer = await customer_with(api, tokens_per_day=4000)
    body = {"request": request(faults=[STALL] * 3, extra={"max_tokens": 1000}), "customer": customer}
    replies = await asyncio.gather(*(api.post("/v1/generations", json=body) for _ in range(20)))
    accepted, refused = ([r for r in replies if r.status_code == status] for status in (202, 429))
    assert (len(accepted), len(refused)) == (3, 17)
    assert (
        refused[0].json()["error"]["type"] == "budget_limit_error"
        and 0 < int(refused[0].headers["retry-after"]) <= 86_400
    )
    await api.cancel(accepted[0].json())
    replacement = await api.ok("POST", "/v1/generations", body)
    await asyncio.gather(
        *(api.cancel(generation) for generation in (replacement, *(r.json() for r in accepted)))
    )


async def test_a_tool_loop_stops_when_the_budget_has_no_room_for_another_turn(api):
    customer = await customer_with(api, tokens_per_day=400)
    done = await api.run(
        request(tools=[[call("charge")]] * 3, extra={"max_tokens": 200}),
        run_tools=["charge"],
        customer=customer,
    )
    assert (done["error"]["type"], len(done["attempts"])) == ("budget_limit_error", 1)


async def test_usage_counts_every_attempt_once_however_it_ended(api):
    customer = uuid.uuid4().hex
    cached = {
        **START,
        "message": {
            **START["message"],
            "usage": {"input_tokens": 5, "cache_read_input_tokens": 70, "cache_creation_input_tokens": 9},
        },
    }
    made = [
        await api.run(request(sse=sse(cached, *TEXT, *END), model="first"), customer=customer),
        await api.run(request(faults=[{"kind": "cut", "after_deltas": 3}]), customer=customer),
        await api.run(
            request(faults=[{"kind": "cut", "after_deltas": 3}]), customer=customer, on_interrupt="restart"
        ),
    ]
    stalled = await api.create(request(faults=[STALL]), customer=customer)
    await api.speaking(stalled)
    made.append(await api.cancel(stalled))
    await api.delete(f"/v1/generations/{made[0]['id']}")
    usage = await api.ok("GET", "/v1/usage", params={"customer": customer})
    for name in TOKEN_FIELDS:
        assert (
            usage[name]
            == sum(done["usage"][name] for done in made)
            == sum(row[name] for row in usage["data"])
            > 0
        )
    assert usage["attempts"] == 5 and 0 < usage["estimated_tokens"] < usage["output_tokens"]
    assert {row["model"] for row in usage["data"]} == {"first", "claude-sonnet-5-6"}
    assert (await api.ok("GET", "/v1/usage", params={"customer": customer, "until": "2020-01-01"}))[
        "data"
    ] == []


async def test_a_rate_limit_slows_the_whole_fleet_without_a_storm(own):
    _, api = own(workers=2, broadcasters=0, simulator_flags=["--rate-limit", "50"])
    await side_by_side(api.create(priority="background", group="bulk") for _ in range(200))
    await counts_reach(api, "bulk", completed=200)
    refused = [seen for seen in await api.upstream() if seen["status"] == 429]
    assert len(refused) < 40


async def test_one_stray_overload_starts_no_cool_down_but_a_cluster_does(api, system):
    model = uuid.uuid4().hex

    async def first_model():
        return (await api.run(request(model=model), fallback_models=["spare"]))["attempts"][0]["model"]

    await api.run(request(model=model, faults=[{"status": 529}]))
    assert await first_model() == model
    await asyncio.gather(
        *(
            api.run(request(model=model, overloaded_models=[model]), fallback_models=["spare"])
            for _ in range(4)
        )
    )
    assert await first_model() == "spare"

    async def recovered():
        return await first_model() == model

    await eventually(recovered)
