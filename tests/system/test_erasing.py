"""Erasing a customer over HTTP."""

import uuid

from tests.harness.system import OTHER_KEY, request


async def test_erasing_a_customer_leaves_no_trace_of_it_and_touches_nobody_else(api, system):
    customer, chat, group = (f"erased/{uuid.uuid4().hex}" for _ in range(3))
    path = f"/v1/customers/{customer}"
    await api.ok("PUT", f"{path}/limits", {"max_concurrent": 5})
    done = await api.run(customer=customer, conversation=chat, group=group, keep_request=True)
    live = await api.create(request(holds=[1]), customer=customer)
    neighbour = await api.run(customer=f"{group}-neighbour")
    tokens = [
        await api.ok("POST", "/v1/tokens", {"conversation": chat, "can_list": True}),
        await api.ok(
            "POST", "/v1/tokens", {"conversation": chat[::-1], "can_list": True, "subject": customer}
        ),
    ]
    await api.speaking(live)
    async with system.client(OTHER_KEY) as other:
        assert (await other.delete(path)).status_code == 204
    assert (await api.delete(f"{path}/limits")).status_code == 405
    assert (await api.delete("/v1/customers/*")).status_code == 400
    assert (await api.fetch(live))["status"] == "in_progress"

    assert [(await api.delete(path)).status_code for _ in range(2)] == [204, 204]
    for generation in (done, live):
        assert (await api.get(f"/v1/generations/{generation['id']}")).status_code == 404
    for access in tokens:
        async with system.client(access["token"]) as viewer:
            assert (await viewer.get(f"/v1/conversations/{chat}")).status_code == 401
    assert system.redis.client.keys(f"*{customer}*") == []
    assert (await api.ok("GET", "/v1/usage", params={"customer": customer}))["output_tokens"] == 0
    in_group = await api.ok("GET", "/v1/usage", params={"group": group})
    assert in_group["output_tokens"] == done["usage"]["output_tokens"]
    assert (await api.fetch(neighbour))["text"] == neighbour["text"]
