"""`tidewire list`, `show` and `usage`."""

import asyncio
import json
import re
import uuid

import pytest

from tests.harness.processes import TIDEWIRE, clean_env, run
from tests.harness.system import KEY, request


@pytest.fixture
def tidewire(system):
    return lambda *words: run(*TIDEWIRE, *words, env=clean_env(TIDEWIRE_URL=system.url, TIDEWIRE_API_KEY=KEY))


async def test_list_finds_generations_by_customer_and_time_and_pages(api, tidewire):
    customer = f"[bold]{uuid.uuid4().hex}"
    first = await api.run(customer=customer)
    failed = await api.run(request(faults=[{"status": 400}]), customer=customer)
    page, rest, later, wrong = await asyncio.gather(
        tidewire("list", "--customer", customer, "--limit", 1),
        tidewire("list", "--customer", customer, "--after", failed["id"], "--json"),
        tidewire("list", "--customer", customer, "--created-after", first["ended_at"], "--json"),
        tidewire("list", "--created-after", "yesterday"),
    )
    row = [failed["id"], failed["created_at"], "failed", "invalid_request_error", customer, "$0.00"]
    assert page.stdout.splitlines()[1].split() == row and f"--after {failed['id']}" in page.stderr
    assert json.loads(rest.stdout)["data"] == [await api.fetch(first)]
    assert [found["id"] for found in json.loads(later.stdout)["data"]] == [failed["id"]]
    assert wrong.returncode == 1 and "created_after" in wrong.stderr


async def test_show_explains_each_attempt_and_lets_no_text_drive_the_terminal(api, tidewire):
    body = request(text="tide\x1b[2J\x9b" * 9, delta_chars=5, faults=[{"kind": "cut", "after_deltas": 3}])
    done = await api.run(body, on_interrupt="restart", keep_request=True, metadata={"note": "\x9b2J"})
    table, kept, missing = await asyncio.gather(
        tidewire("show", done["id"]),
        tidewire("show", done["id"], "--request"),
        tidewire("show", "gen_nothing"),
    )
    for attempt in done["attempts"]:
        assert re.search(
            rf"{attempt['outcome']};.*{attempt['started_at']}.*{attempt['request_id']}", table.stdout
        )
    assert "tide\ufffd[2J" in table.stdout and not re.search("[\x1b\x9b]", table.stdout + kept.stdout)
    assert json.loads(kept.stdout) == body
    assert missing.returncode == 1 and "No such generation" in missing.stderr
