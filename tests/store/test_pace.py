"""The fleet's pace against a rate-limited upstream. Redis runs the real Lua, on a clock of the test's own."""

import json
from importlib.resources import files
from pathlib import Path

import pytest

PACE = (files("tidewire_core.store") / "lua" / "pace.lua").read_text()
WORLD = Path(__file__).with_name("pace_world.lua").read_text()


@pytest.fixture
def run(redis_server):
    def backlog(**world):
        world = {"headers": False, "wait_ms": 1000, "refused_at_first": 0, **world}
        script = "math.randomseed(1)\n" + WORLD.replace("-- PACE", PACE)
        result = json.loads(redis_server.client.eval(script, 0, json.dumps(world)))
        assert result["served"] == world["count"]
        return result

    return backlog


@pytest.mark.parametrize("shards", [1, 24])
@pytest.mark.parametrize(
    ("limit", "count", "headers"),
    [(1, 60, True), (5, 300, True), (50, 2500, True), (1, 200, False), (5, 300, False), (50, 2500, False)],
)
def test_a_backlog_uses_most_of_a_limit_and_is_seldom_refused(run, shards, limit, count, headers):
    result = run(shards=shards, limit=limit, count=count, headers=headers)
    # With no headers the limit is found by refusals, whose news travels more slowly between shards.
    least_used, most_refused = (0.9, 0.05) if headers or shards == 1 else (0.8, 0.07)
    assert result["used"] >= least_used and result["refused"] <= most_refused, result


@pytest.mark.parametrize(("limit", "count"), [(1, 60), (2, 120)])
def test_even_a_short_backlog_finds_a_low_limit_that_upstream_does_not_state(run, limit, count):
    result = run(shards=1, limit=limit, count=count)
    assert result["used"] >= 0.9 and result["refused"] <= 0.05, result


@pytest.mark.parametrize("shards", [1, 24])
def test_interactive_work_probes_within_three_seconds_while_background_work_waits_as_asked(run, shards):
    result = run(shards=shards, limit=100, count=9, refused_at_first=4, wait_ms=25_000, urgent_at_ms=1000)
    assert result["urgent_ms"] <= 3000 and result["last_ms"] >= 25_000, result
