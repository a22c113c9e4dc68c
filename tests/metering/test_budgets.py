"""What a request reserves of a budget, and what a caller is told when there is no room."""

import base64
import random
import uuid

import pytest

from tests.harness.processes import eventually
from tests.harness.system import request

STALL = {"kind": "stall", "after_deltas": 1}


async def customer_with(api, **limits):
    name = uuid.uuid4().hex
    await api.ok("PUT", f"/v1/customers/{name}/limits", limits)
    return name


def post(api, body, **options):
    return api.post("/v1/generations", json={"request": body, **options})


@pytest.mark.parametrize(("kind", "media_type"), [("image", "image/jpeg"), ("document", "application/pdf")])
async def test_one_large_attachment_does_not_use_up_a_days_budget(api, kind, media_type):
    customer = await customer_with(api, tokens_per_day=100_000)
    data = base64.b64encode(random.Random(0).randbytes(1_200_000)).decode()
    block = {"type": kind, "source": {"type": "base64", "media_type": media_type, "data": data}}
    body = request(extra={"max_tokens": 1000, "messages": [{"role": "user", "content": [block]}]})
    assert (await api.run(body, customer=customer))["status"] == "completed"


async def test_a_budget_that_only_reservations_fill_says_to_try_again_shortly(api):
    customer = await customer_with(api, tokens_per_day=1500)
    body = request(faults=[STALL], extra={"max_tokens": 1000})
    first = await api.create(body, customer=customer)
    refused = await post(api, body, customer=customer)
    assert refused.status_code == 429 and int(refused.headers["retry-after"]) <= 5
    too_large = await post(api, request(extra={"max_tokens": 2000}), customer=customer)
    assert too_large.status_code == 429 and "00:00 UTC" in too_large.text
    await api.cancel(first)


async def test_cancel_previous_may_use_the_room_that_it_frees(api):
    options = {"customer": await customer_with(api, tokens_per_day=1500), "conversation": uuid.uuid4().hex}
    first = await api.create(request(faults=[STALL], extra={"max_tokens": 1000}), **options)
    await api.speaking(first)
    second = await api.run(request(extra={"max_tokens": 1000}), on_busy="cancel_previous", **options)
    assert (second["status"], (await api.fetch(first))["status"]) == ("completed", "cancelled")


async def test_a_cancelled_batch_member_keeps_its_reservation_until_upstream_has_billed_it(api):
    customer = await customer_with(api, tokens_per_day=1200)
    small = {"max_tokens": 750}
    body = request(words=2000, holds=[0], survives_cancel=True, extra=small)
    member = await api.create(body, customer=customer, priority="batch")
    await eventually(lambda: api.upstream(member))
    await api.cancel(member)
    # Whether or not its result has come by now, there is no room for another like it.
    assert (await post(api, request(extra=small), customer=customer, priority="batch")).status_code == 429
    await api.release(member)

    async def billed():
        return (await api.ok("GET", "/v1/usage", params={"customer": customer}))["batch_tokens"]

    assert 750 <= await eventually(billed) <= 1200
    assert (await api.run(request(extra={"max_tokens": 100}), customer=customer))["status"] == "completed"


async def test_a_turn_reserves_for_the_turns_that_it_follows(api):
    customer = await customer_with(api, tokens_per_day=6000)
    long = {"max_tokens": 100, "messages": [{"role": "user", "content": "tide " * 2000}]}
    first = await api.run(request(extra=long), customer=customer, keep_request=True)
    short = request(extra={"max_tokens": 100})
    assert (await post(api, short, customer=customer, follows=first["id"])).status_code == 429
    assert (await api.run(short, customer=customer))["status"] == "completed"
