"""The AI SDK example: its own server and page, with the stock `useChat`."""

import base64
import json

import pytest
from playwright.async_api import expect

from tests.browser.helpers import down, hold_requests, in_the_browsers_loop, unique
from tests.harness.processes import ROOT, Process, clean_env, free_port, program
from tests.harness.system import KEY, request

pytestmark = in_the_browsers_loop

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
LONG = "High water is at noon today."


@pytest.fixture(scope="module")
def server(system):
    port = free_port()
    scripted = ["--import", ROOT / "tests/browser/scripted-fetch.js"]
    command = [program("node"), *scripted, ROOT / "examples/ai-sdk/server.js", port]
    env = clean_env(TIDEWIRE_URL=system.url, TIDEWIRE_API_KEY=KEY)
    process = system.track(Process(command, system.folder, "ai-sdk", env, port)).wait_ready()
    yield process
    process.kill()


async def open_chat(page, server, chat=None):
    chat = chat or unique()
    await page.goto(f"http://127.0.0.1:{server.port}/#{chat}")
    return chat


async def send(page, message=None, **script):
    """Returns what `api.release` and `api.upstream` take."""
    script["key"] = unique()
    await page.get_by_label("Message").fill(message or json.dumps(script))
    await page.get_by_role("button", name="Send").click()
    return {"request": {"simulate": script}}


async def settled(page, *texts):
    await expect(page.locator(".assistant .text")).to_have_text(list(texts))
    await expect(page.locator("main")).to_have_attribute("data-status", "ready")
    await expect(page.get_by_role("alert")).to_be_empty()


async def test_a_reload_brings_back_the_chat_with_its_files_and_only_new_messages_are_sent(page, server, api):
    chat = await open_chat(page, server)
    files = [
        {"name": "dot.png", "mimeType": "image/png", "buffer": base64.b64decode(PIXEL)},
        {"name": "tides.csv", "mimeType": "text/csv", "buffer": "\ufeffport,høj\r\n".encode()},
    ]
    await page.get_by_label("Files").set_input_files(files)
    await send(page, "Look.")
    await settled(page, "Re: Look.")
    await page.reload()
    await settled(page, "Re: Look.")
    await expect(page.locator(".user img")).to_have_attribute("src", f"data:image/png;base64,{PIXEL}")
    await expect(page.locator(".user .file")).to_have_text("tides.csv")

    async with page.expect_request("**/api/chat") as posted:
        await send(page, "More.")
    await settled(page, "Re: Look.", "Re: More.")
    assert "Look." not in (await posted.value).post_data
    async with page.expect_response("**/api/chat"):
        await page.get_by_role("button", name="Regenerate").click()
    await settled(page, "Re: Look.", "Re: More.")

    generations = (await api.ok("GET", "/v1/generations", params={"conversation": chat}))["data"]
    messages = (await api.ok("GET", f"/v1/generations/{generations[0]['id']}/request"))["messages"]
    assert (len(generations), [message["role"] for message in messages]) == (3, ["user", "assistant", "user"])
    assert [block["source"]["data"] for block in messages[0]["content"][:2]] == [PIXEL, "port,høj\r\n"]


async def test_an_answer_that_ends_while_the_page_is_reloading_is_shown_whole(page, server, api):
    chat = await open_chat(page, server)
    held = await send(page, text=LONG, holds=[2])
    await expect(page.locator(".assistant .text")).to_have_text("High water")
    resuming = await hold_requests(page, "**/stream")
    await page.reload()
    await expect(page.locator(".user")).to_be_visible()
    await api.release(held)
    await api.ended((await api.ok("GET", f"/v1/conversations/{chat}"))["data"][0])
    resuming.set()
    await settled(page, LONG)


@pytest.mark.parametrize("restarted", ["the API", "the app"])
async def test_an_answer_goes_on_across_a_restart(page, server, system, api, restarted):
    await open_chat(page, server)
    held = await send(page, text=LONG, holds=[2])
    await expect(page.locator(".assistant .text")).to_have_text("High water")
    with down(system.apis[0] if restarted == "the API" else server):
        await api.release(held)
    await settled(page, LONG)


async def test_a_stop_just_after_send_stops_the_answer_and_a_reload_still_says_so(page, server):
    await open_chat(page, server)
    sending = await hold_requests(page, "**/api/chat")
    await send(page, holds=[2])
    await page.get_by_role("button", name="Stop").click()
    sending.set()
    await expect(page.locator(".assistant small")).to_have_text("Stopped.")
    await page.reload()
    await expect(page.locator(".assistant small")).to_have_text("Stopped.")


async def test_approvals_and_a_browsers_tool_go_on_in_one_message_and_outlast_reloads(page, server, api):
    await open_chat(page, server)
    calls = [{"name": "book_berth", "input": {"harbour": harbour}} for harbour in ("Lisbon", "Porto")]
    asked = await send(page, tools=[[*calls, {"name": "time_zone"}]], words=1)
    zone = await page.evaluate("Intl.DateTimeFormat().resolvedOptions().timeZone")

    async def states_are(*states):
        check = "s => [...document.querySelectorAll('.tool')].map(part => part.dataset.state).join() === s"
        await page.wait_for_function(check, arg=",".join(states))
        await expect(page.locator("main")).to_have_attribute("data-status", "ready")
        await expect(page.locator(".tool").last).to_contain_text(f'{{"zone":"{zone}"}}')

    await states_are("approval-requested", "approval-requested", "output-available")
    await page.reload()
    await states_are("approval-requested", "approval-requested", "output-available")
    await page.get_by_role("button", name="Approve").first.click()
    await page.get_by_role("button", name="Deny").click()
    for _ in range(2):
        await expect(page.locator(".assistant .text")).to_have_count(2)
        await states_are("output-available", "output-denied", "output-available")
        await expect(page.locator(".assistant")).to_have_count(1)
        await page.reload()

    _, second = await api.upstream(asked)
    booked, denied, told = json.loads(second["body"])["messages"][-1]["content"]
    assert ("berth" in booked["content"], denied["is_error"], zone in told["content"]) == (True, True, True)


async def test_it_pages_back_and_never_follows_an_answer_from_another_chat(page, server, api):
    chat, texts = unique(), [f"Turn {number}." for number in range(21)]
    for text in texts:
        last = await api.create(request(text=text), conversation=chat, follows="latest", on_busy="enqueue")
    await api.ended(last)
    await open_chat(page, server, chat)
    await settled(page, *texts[1:])
    await page.get_by_role("button", name="Show earlier").click()
    await settled(page, *texts)

    messages = [
        {"id": last["id"], "role": "assistant", "parts": []},
        {"id": "new", "role": "user", "parts": [{"type": "text", "text": "What was said?"}]},
    ]
    refused = await api.post(
        f"http://127.0.0.1:{server.port}/api/chat", json={"id": unique(), "messages": messages}
    )
    assert (refused.status_code, refused.text) == (404, "That message isn't in this chat.")
