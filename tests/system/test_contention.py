"""Work that is replaced, held back or deleted while other work goes on."""

import asyncio
import uuid

from tests.harness.system import request


async def test_of_thirty_creates_that_each_cancel_the_previous_none_is_refused(api):
    chat = {"conversation": uuid.uuid4().hex, "on_busy": "cancel_previous"}
    made = await asyncio.gather(*(api.create(request(holds=[1]), **chat) for _ in range(30)))
    await api.release(*made)
    ended = sorted([await api.ended(each) for each in made], key=lambda each: each["status"])
    assert [each["status"] for each in ended] == ["cancelled"] * 29 + ["completed"]
    newest = await api.ok("GET", "/v1/generations", params={"conversation": chat["conversation"], "limit": 1})
    assert newest["data"][0]["id"] == ended[-1]["id"]


async def test_cancel_previous_may_use_the_budget_that_it_frees(api):
    customer = uuid.uuid4().hex
    await api.ok("PUT", f"/v1/customers/{customer}/limits", {"tokens_per_day": 1800})
    chat = {"conversation": customer, "customer": customer, "on_busy": "cancel_previous"}
    await api.speaking(await api.create(request(holds=[1], extra={"max_tokens": 1000}), **chat))
    assert (await api.run(request(extra={"max_tokens": 1000}), **chat))["status"] == "completed"


async def test_cancelling_work_that_a_limit_holds_back_leaves_no_key(system, api):
    customer = uuid.uuid4().hex
    await api.ok("PUT", f"/v1/customers/{customer}/limits", {"max_concurrent": 0})
    held = await api.create(customer=customer)
    assert system.redis.client.keys(f"*parked*{customer}")
    await api.cancel(held)
    assert [key for key in system.busy_keys() if customer.encode() in key] == []


async def test_a_group_cancel_reaches_members_made_before_the_clock_stepped_back(own):
    system, api = own(workers=0, broadcasters=0)
    seconds, _ = system.redis.client.time()
    system.redis.client.set("tidewire:clock", (seconds + 30) * 10**6)
    await api.create(group="night")
    assert (await api.ok("POST", "/v1/groups/night/cancel"))["counts"]["cancelled"] == 1
