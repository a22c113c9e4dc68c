"""What follows when a batch, or one of its members, ends."""

import json
import uuid

import pytest

from tests.harness.processes import eventually
from tests.harness.system import request


async def batch_of(api, generation):
    """Its address at upstream, once it has been submitted."""
    (seen,) = await eventually(lambda: api.upstream(generation))
    return f"{api.system.simulator.url}/v1/messages/batches/{seen['batch']}"


async def is_deleted(api, batch):
    return (await api.get(batch)).status_code == 404


async def test_a_batch_cancelled_at_upstream_ends_its_members_and_keeps_the_answers_it_had(api):
    scripts = [{}, {"survives_cancel": True}, {"survives_cancel": True, "faults": [{"status": 500}]}]
    made = [await api.create(request(holds=[0], **script), priority="batch") for script in scripts]
    for batch in {await batch_of(api, generation) for generation in made}:
        await api.ok("POST", f"{batch}/cancel")
    await api.release(*made)
    assert [(await api.ended(each))["status"] for each in made] == ["cancelled", "completed", "cancelled"]
    assert [len(await api.upstream(each)) for each in made] == [1, 1, 1]


async def test_a_batch_cancelled_and_deleted_at_upstream_is_not_submitted_again(api):
    generation = await api.create(request(holds=[0]), priority="batch")
    batch = await batch_of(api, generation)
    await api.ok("POST", f"{batch}/cancel")

    async def delete():
        return (await api.delete(batch)).status_code != 400

    await eventually(delete)
    await api.release(generation)
    assert (await api.ended(generation))["status"] in ("cancelled", "failed")
    assert len(await api.upstream(generation)) == 1


async def test_a_batch_is_deleted_at_upstream_once_its_results_are_stored(api):
    done = await api.run(priority="batch")
    batch = await batch_of(api, done)
    await eventually(lambda: is_deleted(api, batch), timeout=15)
    assert (await api.fetch(done))["text"] == done["text"] != ""


@pytest.mark.parametrize("method", ["cancel", "delete"])
async def test_a_cancelled_member_holds_its_reservation_until_its_result_is_metered(api, method):
    customer = uuid.uuid4().hex
    await api.ok("PUT", f"/v1/customers/{customer}/limits", {"tokens_per_day": 1500})
    small = {"max_tokens": 1000}
    # The other member keeps the batch running, and the shared header keeps other tests out of it.
    apart = {"anthropic-beta": customer}
    bodies = [request(holds=[0], extra=small) for _ in range(2)]
    member = await api.create(bodies[0], apart, priority="batch", customer=customer)
    other = await api.create(bodies[1], apart, priority="batch")
    batch = await batch_of(api, member)
    assert batch == await batch_of(api, other)
    await (api.cancel(member) if method == "cancel" else api.delete(f"/v1/generations/{member['id']}"))

    again = {"request": request(extra=small), "customer": customer}
    assert (await api.post("/v1/generations", json=again)).status_code == 429
    await api.release(member, other)
    await eventually(lambda: is_deleted(api, batch))
    usage, (billed,) = await api.ok("GET", f"/v1/usage?customer={customer}"), await api.upstream(member)
    assert usage["output_tokens"] == billed["usage"]["output_tokens"] and usage["cost_usd"] > 0
    assert (await api.post("/v1/generations", json=again)).is_success


async def test_a_member_that_follows_another_generation_is_sent_with_its_turns(api):
    first = await api.run(request(text="High at six."), keep_request=True)
    second = await api.run(priority="batch", follows=first["id"])
    (seen,) = await api.upstream(second)
    assert [turn["role"] for turn in json.loads(seen["body"])["messages"]] == ["user", "assistant", "user"]
    assert second["status"] == "completed" and "High at six." in seen["body"]
