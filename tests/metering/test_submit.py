"""`tidewire submit` under budgets, and what it reports."""

import json
import re
import uuid
from datetime import datetime

import pytest

from tests.harness.processes import TIDEWIRE, clean_env, run
from tests.harness.system import KEY, request


@pytest.fixture
def tidewire(system):
    return lambda *words: run(*TIDEWIRE, *words, env=clean_env(TIDEWIRE_URL=system.url, TIDEWIRE_API_KEY=KEY))


@pytest.fixture
def submit(tidewire, tmp_path):
    """Returns the finished command, and the results by custom_id."""

    async def submit(bodies, *flags):
        lines = [json.dumps({"custom_id": f"line-{n}", "params": body}) for n, body in enumerate(bodies)]
        (tmp_path / "in.jsonl").write_text("\n".join(lines))
        ended = await tidewire("submit", tmp_path / "in.jsonl", "--output", tmp_path / "out.jsonl", *flags)
        results = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
        return ended, {result["custom_id"]: result for result in results}

    return submit


async def test_submit_waits_for_room_in_a_budget_that_its_own_requests_have_reserved(api, submit):
    customer = uuid.uuid4().hex
    await api.ok("PUT", f"/v1/customers/{customer}/limits", {"tokens_per_day": 25_000})
    bodies = [request(delay=0.1, extra={"max_tokens": 10_000}) for _ in range(8)]
    ended, results = await submit(bodies, "--customer", customer)
    assert (ended.returncode, len(results)) == (0, 8), ended.stderr


async def test_submit_stops_at_max_usd_and_goes_on_when_it_is_raised(api, submit, tidewire):
    group = f"night/{uuid.uuid4().hex}"
    bodies = [request(words=2000, delta_chars=2000, extra={"max_tokens": 1000}) for _ in range(6)]
    ended, results = await submit(bodies, "--group", group, "--max-usd", "0.035")
    assert (ended.returncode, len(results)) == (1, 3) and "3 not run" in ended.stderr

    ended, results = await submit(bodies, "--group", group, "--max-usd", "1")
    usage = await api.ok("GET", "/v1/usage", params={"group": group})
    assert (ended.returncode, len(results), usage["attempts"]) == (0, 6, 6)
    assert re.findall(r"\$([\d.]+) spent", ended.stderr)[-1] == f"{usage['cost_usd']:.6f}"
    table = await tidewire("usage", "--group", group, "--group-by", "model")
    assert re.search(rf"claude-sonnet-5-6 +\${usage['cost_usd']:.6f} +6 ", table.stdout)


async def test_submit_tells_refusals_and_cut_answers_from_whole_ones_and_labels_each_generation(api, submit):
    bodies = [request(), request(stop_reason="refusal"), request(extra={"max_tokens": 5})]
    for _ in range(2):  # the second run reads them back from the results
        ended, results = await submit(bodies, "--retention", "3600")
        summary = ended.stderr.splitlines()[-1]
        assert all(count in summary for count in ("1 completed", "1 refused", "1 cut at max_tokens"))
    assert [results[f"line-{n}"]["stop_reason"] for n in range(3)] == ["end_turn", "refusal", "max_tokens"]
    generation = await api.fetch(results["line-1"])
    assert generation["metadata"] == {"custom_id": "line-1"}
    ended_at, expires_at = (datetime.fromisoformat(generation[name]) for name in ("ended_at", "expires_at"))
    assert (expires_at - ended_at).total_seconds() == 3600


async def test_submit_resumes_with_another_retention_but_not_for_another_customer(api, submit, tmp_path):
    bodies = [request()]
    _, first = await submit(bodies)
    (tmp_path / "out.jsonl").unlink()
    ended, results = await submit(bodies, "--customer", "another")
    assert (ended.returncode, results) == (1, {}) and "other options" in ended.stderr
    ended, results = await submit(bodies, "--retention", "3600")
    assert (ended.returncode, results) == (0, first), ended.stderr
