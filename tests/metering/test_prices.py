"""From upstream's usage to dollars.

The expected costs are worked by hand from https://platform.claude.com/docs/en/about-claude/pricing.
In dollars a million tokens of input, 5-minute writes, 1-hour writes, cache reads and output:

    Opus 5.5    4   5      8   0.20  20
    Opus 4.8    5   6.25  10   0.50  25
    Haiku 4.5   1   1.25   2   0.10   5

A batch pays half for tokens, and a thousand searches cost 10.
"""

import subprocess
import sys

import pytest

from tidewire_core.generation.charges import Charge, charges_of, dollars, total_cost
from tidewire_core.generation.options import Options
from tidewire_core.service.prices import Prices
from tidewire_core.service.upstreams import UpstreamsFile

OPUS, OLDER_OPUS, HAIKU, SONNET = (
    "claude-opus-5-5",
    "claude-opus-4-8",
    "claude-haiku-4-5",
    "claude-sonnet-5-6",
)
URL = "http://127.0.0.1:1"
MAIN = {"type": "anthropic", "url": URL}
PLAIN = {"input_tokens": 1000, "output_tokens": 500}
CACHED = PLAIN | {
    "cache_read_input_tokens": 50_000,
    "cache_creation_input_tokens": 3000,
    "cache_creation": {"ephemeral_5m_input_tokens": 2000, "ephemeral_1h_input_tokens": 1000},
}
SEARCHES = {"server_tool_use": {"web_search_requests": 3, "web_fetch_requests": 2}}


def prices(main=MAIN, overrides=None, **more):
    return Prices(
        UpstreamsFile.model_validate({"upstreams": {"main": main, **more}, "prices": overrides or {}})
    )


def cost(model, usage, main=MAIN, overrides=None, **how):
    known = prices(main, overrides)
    return dollars(total_cost(known.priced(charge, "main") for charge in charges_of(model, usage, **how)))


def step(kind, model, input, output):
    return {"type": kind, "model": model, "input_tokens": input, "output_tokens": output}


@pytest.mark.parametrize(
    ("model", "usage", "batch", "expected"),
    [
        (OPUS, PLAIN, False, 0.014),  # 0.004 + 0.010
        (OPUS, CACHED, False, 0.042),  # 0.014 + 0.010 read + 0.010 and 0.008 written
        (OPUS, CACHED, True, 0.021),
        (OPUS, PLAIN | SEARCHES, False, 0.044),  # fetches are free
        (OPUS, PLAIN | SEARCHES, True, 0.037),  # searches aren't halved
        (OPUS, PLAIN | {"speed": "fast"}, False, 0.028),
        (OPUS, PLAIN | SEARCHES | {"inference_geo": "us"}, False, 0.0454),  # a tenth more for tokens
        (HAIKU + "-20251001", CACHED, False, 0.013),  # 0.0035 + 0.005 + 0.0025 + 0.002
        (HAIKU, {"cache_read_input_tokens": 1}, True, 0.00000005),
        # Haiku 5.5 costs 0.10 and 0.50, and five times that once a prompt passes 100,000 tokens.
        ("claude-haiku-5-5", {"input_tokens": 100_000, "output_tokens": 1000}, False, 0.0105),
        ("claude-haiku-5-5", {"input_tokens": 200_000, "output_tokens": 1000}, False, 0.1025),
    ],
)
def test_a_worked_case_costs_what_the_published_prices_give(model, usage, batch, expected):
    assert cost(model, usage, batch=batch) == expected


def test_each_iteration_is_billed_once_under_its_own_model():
    iterations = [
        step("compaction", None, 5000, 300),
        step("message", None, 400, 100),
        step("advisor_message", OPUS, 2000, 700),
        step("message", None, 600, 400),
    ]
    charges = charges_of(HAIKU, PLAIN | {"iterations": iterations})
    assert [(charge.model, charge.tokens) for charge in charges] == [
        (HAIKU, 5300),
        (OPUS, 2700),
        (HAIKU, 500),
        (HAIKU, 1000),
    ]
    assert cost(HAIKU, PLAIN | {"iterations": iterations}) == 0.032  # 0.0065 + 0.022 + 0.0035


def test_totals_that_the_iterations_leave_out_are_billed_too():
    for listed in ([], [step("message", None, 1000, 1)]):
        assert cost(OPUS, PLAIN | {"iterations": listed}) == 0.014


@pytest.mark.parametrize(
    ("category", "output", "declined_cost"), [("cyber", 0, 0), ("bio", 0, 0.08), ("cyber", 500, 0.09)]
)
def test_a_model_that_declines_is_billed_unless_anthropic_waives_it(category, output, declined_cost):
    declined, answered = (
        step("message", OPUS, 20_000, output),
        step("fallback_message", OLDER_OPUS, 20_000, 1000),
    )
    handover = {"content": [{"type": "fallback", "trigger": {"category": category}}]}
    usage = {"input_tokens": 20_000, "output_tokens": 1000, "iterations": [declined, answered]}
    assert cost(OPUS, usage, message=handover) == pytest.approx(0.125 + declined_cost)
    refusal = {"content": [], "stop_reason": "refusal", "stop_details": {"category": category}}
    assert cost(OPUS, declined, message=refusal) == declined_cost


@pytest.mark.parametrize(
    "usage",
    [None, [], {"input_tokens": "9", "output_tokens": -1, "iterations": [1, None], "server_tool_use": 3}],
)
def test_usage_in_a_form_that_cannot_be_read_is_one_empty_charge(usage):
    assert charges_of(OPUS, usage) == [Charge(OPUS)]


def test_a_charge_is_the_same_after_it_is_stored():
    (charge,) = charges_of(OPUS, CACHED | SEARCHES, batch=True)
    for stored in (charge, prices().priced(charge, "main"), Charge(OPUS, billed=False, cost=0)):
        assert Charge.load(stored.dump()) == stored


def test_an_unknown_model_has_no_cost_and_neither_has_a_sum_that_holds_it():
    assert cost("claude-unheard-of", PLAIN) is None
    assert cost(OPUS, PLAIN | {"iterations": [step("advisor_message", "unheard-of", 1, 1)]}) is None


@pytest.mark.parametrize(
    ("upstream", "expected"),
    [
        ({"type": "bedrock", "region": "us-east-1", "models": {SONNET: f"global.anthropic.{SONNET}"}}, 0.007),
        ({"type": "bedrock", "region": "us-east-1", "models": {SONNET: f"us.anthropic.{SONNET}"}}, 0.0077),
        ({"type": "vertex", "project": "p", "region": "global"}, 0.007),
        ({"type": "vertex", "project": "p", "region": "europe-west1"}, 0.0077),
        ({"type": "foundry", "url": URL, "key_env": "KEY", "models": {SONNET: "our-deployment"}}, 0.007),
        ({"type": "openai", "url": URL, "models": {"*": "gpt-4o"}}, 0.0075),
        ({"type": "openai", "url": URL, "models": {"*": "our-own-model"}}, None),
    ],
)
def test_each_upstream_is_priced_by_the_model_that_it_runs(upstream, expected):
    assert cost(SONNET, PLAIN, upstream) == expected


def test_the_file_replaces_a_built_in_price_and_gives_one_to_an_unknown_model():
    assert cost(OPUS, PLAIN, overrides={OPUS: {"input": 1, "output": 5}}) == 0.0035
    assert (
        cost("ours", CACHED | SEARCHES, overrides={"ours": {"input": 1, "output": 5}}, batch=True) == 0.0365
    )
    spare = {"type": "openai", "url": URL, "models": {"*": "ours"}}
    assert cost(OPUS, PLAIN, spare, {"ours": {"input": 0, "output": 0}, OPUS: {"input": 1, "output": 5}}) == 0


@pytest.mark.parametrize(
    ("models", "expected"),
    [({}, 0.00385), ({HAIKU: f"anthropic.{HAIKU}"}, 0.00385), ({HAIKU: f"global.anthropic.{HAIKU}"}, 0.0035)],
)
def test_a_model_on_bedrock_has_a_price_without_the_date_in_its_name(models, expected):
    assert cost(HAIKU, PLAIN, {"type": "bedrock", "region": "us-east-1", "models": models}) == expected


def test_a_price_in_the_file_has_no_regional_premium():
    ours, regional = {OPUS: {"input": 1, "output": 5}}, {"type": "vertex", "project": "p", "region": "eu"}
    assert cost(OPUS, PLAIN, regional, ours) == 0.0035


def test_fast_mode_multiplies_a_price_in_the_file_as_it_does_the_built_in_one():
    assert cost(OPUS, PLAIN | {"speed": "fast"}, overrides={OPUS: {"input": 1, "output": 5}}) == 0.007


def reserve(known, extra=None, **options):
    request = {"model": HAIKU, "max_tokens": 1000, "messages": ["a" * 25_000], **(extra or {})}
    return known.reserve("acme", request, Options(customer="c", **options))


@pytest.mark.parametrize(
    ("extra", "options", "expected"),
    [
        ({}, {}, 0.016),
        ({}, {"priority": "batch"}, 0.008),
        ({}, {"fallback_models": [OPUS]}, 0.064),
        ({"fallbacks": [{"model": OPUS}]}, {}, 0.064),
        ({"cache_control": {"ttl": "1h"}}, {}, 0.027),
        ({"model": OPUS, "speed": "fast"}, {}, 0.128),
    ],
)
def test_a_reservation_covers_the_dearest_way_to_serve_the_request(extra, options, expected):
    assert expected <= dollars(reserve(prices(), extra, **options).nanodollars) < expected * 1.01


def test_a_reservation_names_any_model_that_may_run_and_has_no_price():
    spare = {"type": "openai", "url": URL, "models": {"*": "ours"}}
    assert reserve(prices()).unpriced is None
    assert reserve(prices(), fallback_models=["odd"]).unpriced == "odd"
    assert reserve(prices(), {"tools": [{"name": "advisor", "model": "odd"}]}).unpriced == "odd"
    assert reserve(prices(spare=spare)).unpriced == "ours"


def test_the_price_list_is_not_loaded_until_something_is_priced():
    code = "import sys, tidewire_core.service.prices; sys.exit('genai_prices' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
