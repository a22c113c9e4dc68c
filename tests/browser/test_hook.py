"""The React hook, under StrictMode, with a memoised child for each generation."""

from playwright.async_api import expect

from tests.browser.helpers import bundle, in_the_browsers_loop, unique
from tests.harness.system import request

pytestmark = in_the_browsers_loop


async def mount(page, system, ws_url, **options):
    await page.goto(f"{system.simulator.url}/healthz")
    await page.evaluate("given => void Object.assign(window, given)", {"wsUrl": ws_url, "options": options})
    await page.add_script_tag(content=bundle("tests/browser/hook.jsx"))
    await page.wait_for_function("() => window.hook")


async def test_a_memoised_child_follows_the_answer_until_it_is_stopped(page, system, api):
    created = await api.create(request(holds=[3]), viewer={"can_cancel": True})
    await mount(page, system, created["ws_url"])
    await expect(page.locator("li")).not_to_be_empty()
    await page.get_by_text("Stop").click()
    await expect(page.locator("li")).to_have_attribute("data-status", "cancelled")
    assert await page.locator("li").text_content() == (await api.ended(created))["text"]


async def test_a_url_with_no_token_sets_the_error(page, system):
    await mount(page, system, f"{system.socket_url()}?generation=any")
    await expect(page.get_by_role("alert")).to_contain_text("token")


async def test_a_stop_waits_for_a_generation_that_is_still_being_created(page, system, api):
    await mount(page, system, None)
    await page.evaluate("void hook.cancel(new Promise(resolve => window.answered = resolve))")
    created = await api.create(request(holds=[3]), viewer={"can_cancel": True})
    await page.evaluate("({id, ws_url}) => { answered(id); setWsUrl(ws_url) }", created)
    await expect(page.locator("li")).to_have_attribute("data-status", "cancelled")


async def test_a_transcript_pages_back_and_its_live_turn_can_be_approved(page, system, api):
    chat = {"conversation": unique(), "follows": "latest", "on_busy": "enqueue"}
    texts = [f"Turn {number}." for number in range(24)]
    for text in texts:
        await api.create(request(text=text), **chat)
    booking = request(text="Booking.", tools=[[{"name": "book_berth", "input": {"harbour": "Lisbon"}}]])
    await api.create(booking, run_tools=["book_berth"], **chat)
    rights = {"conversation": chat["conversation"], "can_list": True, "can_respond": True}
    await mount(page, system, (await api.ok("POST", "/v1/tokens", rights))["ws_url"], transcript=True)
    await expect(page.locator("li")).to_have_text([*texts[5:], "Booking."])
    await page.get_by_text("Earlier").click()
    await page.get_by_text("Approve Lisbon").click()
    await expect(page.locator("li")).to_have_text([*texts, "Booking.Booking."])
    await expect(page.get_by_role("button")).to_have_text(["Stop"])
