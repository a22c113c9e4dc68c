"""The Django example, with its own PostgreSQL, broker and Celery worker, and the page that teaches it."""

import asyncio
import json
import re
import sys

import httpx
import pytest
from playwright.async_api import expect

from tests.harness.postgres import USER, Postgres
from tests.harness.processes import ROOT, Process, Redis, clean_env, eventually, free_port, run
from tests.harness.system import KEY, WEBHOOK_SECRET, System, request
from tests.harness.tools import call, results_in

PROJECT = ROOT / "examples/django"
THREADS = 4
FIXTURES = """
from django.contrib.auth.models import User
from django.core.management import call_command
from shop.models import Order

call_command("migrate")
for number, name, item in ((1, "ann", "Oilskin coat"), (2, "bob", "Tide clock")):
    Order.objects.create(id=number, user=User.objects.create_user(name, password="pw", id=number), item=item)
"""


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("django")
    webhooks = {"webhook_secret": WEBHOOK_SECRET, "webhook_allow_hosts": "127.0.0.1"}
    with (
        Postgres(folder, max_connections=20).wait_ready() as postgres,
        System(folder, simulator_flags=["--rate", "0"], api_keys=f"acme:{KEY}", **webhooks) as system,
    ):
        broker = system.track(Redis(folder, name="shop-broker"))
        project = {
            "PYTHONPATH": PROJECT,
            "DJANGO_SETTINGS_MODULE": "mysite.settings",
            "DJANGO_SECRET_KEY": "for-tests",
            "SHOP_BROKER_URL": broker.url,
            "PGHOST": "127.0.0.1",
            "PGPORT": postgres.port,
            "PGUSER": USER,
            "PGDATABASE": "postgres",
        }
        system.start(workers=0)
        # Like a deployed worker, this one has no API key.
        system.add_worker(tools="shop.tools", tool_threads=THREADS, api_keys="", PGAPPNAME="tools", **project)
        env = clean_env(
            **project, TIDEWIRE_URL=system.url, TIDEWIRE_API_KEY=KEY, TIDEWIRE_WEBHOOK_SECRET=WEBHOOK_SECRET
        )
        manage, port = [sys.executable, PROJECT / "manage.py"], free_port()
        celery = [sys.executable, "-m", "celery", "-A", "mysite", "worker", "-P", "solo", "-l", "info"]
        system.track(Process([*manage, "runserver", port, "--noreload"], folder, "site", env, port))
        system.tasks = system.track(
            Process([*celery, "--without-mingle"], folder, "tasks", env, ready="ready.")
        )
        prepared = asyncio.run(run(*manage, "shell", "-c", FIXTURES, env=env))
        assert prepared.returncode == 0, prepared.stderr
        system.postgres, system.site = postgres, f"http://127.0.0.1:{port}"
        yield system.wait_ready()
        assert system.crashes() == []


@pytest.fixture
async def api(shop):
    async with shop.client() as client:
        yield client


async def use_tool(api, customer, name, **input):
    done = await api.run(request(tools=[[call(name, **input)]]), run_tools=[name], customer=customer)
    return results_in(done)[0]["content"]


async def test_a_question_streams_uses_the_orm_and_ends_in_one_of_the_shops_tasks(shop, api, browser):
    page = await browser.new_page()
    await page.goto(shop.site)
    await page.get_by_label("Username").fill("ann")
    await page.get_by_label("Password").fill("pw")
    await page.get_by_role("button").click()
    for question in ("Where is my coat?", "Thank you."):
        await page.get_by_label("Question").fill(question)
        async with page.expect_response("**/ask/"):
            await page.get_by_role("button").click()

    filed = "SELECT generation, text FROM shop_answer WHERE user_id = 1"
    await eventually(lambda: len(shop.postgres.execute(filed)) == 2)
    first, second = (await api.ok("GET", "/v1/conversations/user-1"))["data"]
    assert dict(shop.postgres.execute(filed)) == {turn["id"]: turn["text"] for turn in (first, second)}
    await expect(page.locator("#chat p")).to_have_text(
        ["Where is my coat?", first["text"], "Thank you.", second["text"]]
    )
    assert [order["item"] for order in json.loads(results_in(first)[0]["content"])] == ["Oilskin coat"]
    assert second["follows"] == first["id"]


def test_the_webhook_view_refuses_a_call_that_is_not_signed(shop):
    event = {"type": "generation.completed", "data": {"id": "gen_x"}}
    assert httpx.post(f"{shop.site}/webhook/", json=event, trust_env=False).status_code == 401


async def test_a_task_that_a_tool_starts_runs_on_the_shops_own_worker(shop, api):
    assert await use_tool(api, "1", "cancel_order", order_id=2) == "This customer has no such order."
    assert await use_tool(api, "2", "cancel_order", order_id=2) == "The order is being cancelled."
    await eventually(lambda: re.search(r"shop.tasks.recall_parcel\S+ succeeded", shop.tasks.log))
    assert shop.postgres.execute("SELECT id FROM shop_order WHERE status = 'cancelled'") == [(2,)]


async def test_many_generations_share_a_few_connections_which_come_back_after_a_break(shop, api):
    results = await asyncio.gather(*(use_tool(api, "2", "recent_orders") for _ in range(100)))
    assert all("Tide clock" in result for result in results)
    ours = "FROM pg_stat_activity WHERE application_name = 'tools'"
    assert 0 < len(shop.postgres.execute(f"SELECT pg_terminate_backend(pid, 5000) {ours}")) <= THREADS

    results = [await use_tool(api, "2", "recent_orders") for _ in range(THREADS + 1)]
    assert "Tide clock" in results[-1]


def test_the_manual_shows_the_examples_own_code():
    code = "".join(path.read_text() for path in PROJECT.glob("shop/*.py"))
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / "docs/how-to/django.md").read_text(), re.DOTALL)
    assert len(snippets) == 5 and [snippet for snippet in snippets if snippet not in code] == []
