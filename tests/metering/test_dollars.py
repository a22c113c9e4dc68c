"""Costs and dollar limits, as a caller sees them. The simulated model costs 2 and 10 dollars a million."""

import asyncio
import uuid

import pytest

from tests.harness.system import NEW_MODEL, OTHER_KEY, request
from tests.harness.tools import call
from tests.metering.days import day_name

OPUS = "claude-opus-5-5"
SMALL = {"max_tokens": 1000}


@pytest.fixture
def name():
    return f"a/{uuid.uuid4().hex}"


def at_list_price(usage):
    return (usage["input_tokens"] * 2 + usage["output_tokens"] * 10) / 1e6


def usage_of(api, **params):
    return api.ok("GET", "/v1/usage", params=params)


async def test_a_generations_cost_counts_broken_attempts_batches_and_searches(api, name):
    cut = [{"kind": "cut", "after_deltas": 3}]
    made = restarted, batched, searching = await asyncio.gather(
        api.run(request(faults=cut), on_interrupt="restart", group=name),
        api.run(priority="batch", group=name),
        api.run(request(searches=2), group=name),
    )
    assert len(restarted["attempts"]) == 2
    assert [done["usage"]["cost_usd"] for done in made] == pytest.approx(
        [
            at_list_price(restarted["usage"]),
            at_list_price(batched["usage"]) / 2,
            at_list_price(searching["usage"]) + 0.02,
        ]
    )
    usage = await usage_of(api, group=name)
    assert usage["cost_usd"] == pytest.approx(sum(done["usage"]["cost_usd"] for done in made))
    assert (usage["attempts"], usage["web_search_requests"]) == (4, 2)
    assert [(row["day"], row["model"], row["cost_usd"]) for row in usage["data"]] == [
        (day_name(), NEW_MODEL, usage["cost_usd"])
    ]


async def test_an_advisor_is_metered_under_its_own_model(api, name):
    done = await api.run(request(advisor=OPUS), customer=name)
    advisor, asked = (await usage_of(api, customer=name, group_by="model"))["data"]
    assert (advisor["model"], advisor["cost_usd"], advisor["attempts"]) == (OPUS, 0.022, 0)
    assert (asked["model"], asked["attempts"]) == (NEW_MODEL, 1)
    assert done["usage"]["cost_usd"] == pytest.approx(0.022 + at_list_price(asked))


async def test_customers_are_listed_dearest_first_and_an_unknown_model_is_unpriced(api, system, name):
    await api.run(request(words=5), customer="small", group=name)
    await api.run(request(words=500), customer="large", group=name)
    assert (await api.run(request(model="unheard-of"), group=name))["usage"]["cost_usd"] is None
    usage = await usage_of(api, group=name, group_by="customer")
    large, small, nobody = usage["data"]
    assert [row["customer"] for row in usage["data"]] == ["large", "small", None]
    assert nobody["cost_usd"] is None and usage["cost_usd"] is None and nobody["unpriced_tokens"] > 0
    assert usage["priced_cost_usd"] == pytest.approx(large["cost_usd"] + small["cost_usd"])
    assert await usage_of(api, group=name, group_by="customer", limit=1) == usage | {
        "data": [large],
        "has_more": True,
    }
    async with system.client(OTHER_KEY) as other:
        assert (await usage_of(other, group=name))["data"] == []


@pytest.mark.parametrize(("owner", "limit"), [("customer", "usd_per_day"), ("group", "usd")])
async def test_spending_stays_within_a_dollar_limit(api, name, owner, limit):
    path = f"/v1/{owner}s/{name}/limits"
    assert await api.ok("PUT", path, {limit: 0.035}) == await api.ok("GET", path)

    def create():
        body = {"request": request(words=2000, delta_chars=2000, extra=SMALL), owner: name}
        return api.post("/v1/generations", json=body)

    replies = await asyncio.gather(*(create() for _ in range(20)))
    taken = [await api.ended(reply.json()) for reply in replies if reply.status_code == 202]
    assert len(taken) == 3 and 0.03 < (await usage_of(api, **{owner: name}))["cost_usd"] <= 0.035
    refused = (await create()).json()["error"]
    assert refused["type"] == "budget_limit_error" and f"{limit} limit of $0.035" in refused["message"]
    await api.ok("PUT", path, {})
    assert (await create()).status_code == 202


@pytest.mark.parametrize(("owner", "limit"), [("customer", "usd_per_day"), ("group", "usd")])
async def test_a_dollar_limit_refuses_a_model_without_a_price_by_name(api, name, owner, limit):
    await api.ok("PUT", f"/v1/{owner}s/{name}/limits", {limit: 100})
    for body in (
        {"request": request(model="unheard-of", extra=SMALL)},
        {"request": request(extra=SMALL), "fallback_models": ["unheard-of"]},
    ):
        refused = await api.post("/v1/generations", json=body | {owner: name})
        assert refused.status_code == 400 and "unheard-of has no price" in refused.text


async def test_a_tool_loop_stops_when_its_group_has_no_dollars_for_another_turn(api, name):
    await api.ok("PUT", f"/v1/groups/{name}/limits", {"usd": 0.0105})
    body = request(words=200, tools=[[call("echo")]] * 3, extra=SMALL)
    done = await api.run(body, run_tools=["echo"], group=name)
    assert (done["error"]["type"], len(done["attempts"])) == ("budget_limit_error", 1)


@pytest.mark.parametrize(
    "limits", [{"usd": -1}, {"usd": "5"}, {"usd": True}, {"usd": 1e30}, {"usd_per_day": 5}]
)
async def test_a_limit_that_is_not_an_amount_is_refused_by_name(api, name, limits):
    refused = await api.put(f"/v1/groups/{name}/limits", json=limits)
    assert refused.status_code == 400 and next(iter(limits)) in refused.json()["error"]["message"]


async def test_usage_counts_failures_and_the_mean_time_to_a_first_token(api, name):
    await asyncio.gather(
        api.run(request(delay=0.2), group=name), api.run(request(faults=[{"status": 400}]), group=name)
    )
    (row,) = (await usage_of(api, group=name))["data"]
    assert (row["attempts"], row["failures"], row["first_tokens"]) == (2, 1, 1) and row[
        "first_token_ms"
    ] >= 200
