"""The example pages, each with its own backend."""

import contextlib
import json
import sys

import pytest
from playwright.async_api import expect

from tests.browser.helpers import hold_requests, in_the_browsers_loop
from tests.harness.processes import ROOT, Process, clean_env, free_port, program
from tests.harness.system import KEY

pytestmark = in_the_browsers_loop


@contextlib.contextmanager
def backend(system, example):
    port, folder = free_port(), ROOT / "examples" / example
    if example == "php":
        command = [program("php"), "-S", f"127.0.0.1:{port}", folder / "index.php"]
    else:
        command = [sys.executable, "-m", "uvicorn", "--app-dir", folder, "--port", port, "app:app"]
    env = clean_env(TIDEWIRE_URL=system.url, TIDEWIRE_API_KEY=KEY)
    server = Process(command, system.folder, example, env, port)
    try:
        server.wait_ready()
        yield f"http://127.0.0.1:{port}/"
    finally:
        server.kill()


@contextlib.contextmanager
def no_answers(system):
    """Whatever is created meanwhile stays live."""
    system.simulator.freeze()
    try:
        yield
    finally:
        system.simulator.thaw()


@pytest.mark.parametrize("example", ["python", "php"])
async def test_the_page_asks_once_stops_at_once_and_shows_a_failure(page, system, example):
    asked = []
    page.on("request", lambda request: request.method == "POST" and asked.append(request))
    ask, status = page.get_by_role("button", name="Ask"), page.locator("#status")
    with backend(system, example) as url:
        await page.goto(url)
        await page.get_by_label("Question").fill("Tides?")
        with no_answers(system):
            sending = await hold_requests(page, "**/ask")
            await ask.dblclick()
            await page.get_by_role("button", name="Stop").click()
            sending.set()
            await expect(status).to_have_text("cancelled")
        assert len(asked) == 1

        await ask.click()
        await expect(status).to_have_text("completed")
        await expect(page.locator("#answer")).to_contain_text("tidewire dev --live")
    await ask.click()
    await expect(status).to_contain_text("That didn't work.")


async def test_the_chat_keeps_its_history_in_order_and_stops_at_once(page, system, api):
    async def send(text):
        await page.get_by_label("Message").fill(text)
        await page.keyboard.press("Enter")

    with backend(system, "chat") as url:
        await page.goto(url)
        await send("First?")
        await send("Second?")
        await expect(page.locator("dd")).to_contain_text(["tidewire dev --live"] * 2)
        await expect(page.locator("dd").last).not_to_contain_text("(in_progress)")
        messages = json.loads((await api.upstream())[-1]["body"])["messages"]
        assert [message["role"] for message in messages] == ["user", "assistant", "user"]

        with no_answers(system):
            sending = await hold_requests(page, "**/messages")
            await send("Third?")
            await page.get_by_role("button", name="Stop").click()
            sending.set()
            await expect(page.locator("dd").last).to_contain_text("(cancelled)")
        await page.reload()
        await expect(page.locator("dt")).to_have_text(["First?", "Second?", "Third?"])


async def test_the_how_to_shows_the_routes_of_the_example_that_is_tested():
    source = (ROOT / "examples/chat/app.py").read_text()
    assert source[source.index("@app.post") :] in (ROOT / "docs/how-to/chat.md").read_text()
