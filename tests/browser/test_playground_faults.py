"""What the playground shows when something breaks."""

import pytest
from playwright.async_api import expect

from tests.browser.helpers import down, in_the_browsers_loop
from tests.browser.playground import Playground

pytestmark = in_the_browsers_loop


@pytest.mark.parametrize(
    ("fault", "on_interrupt", "note"),
    [
        ("cut", "restart", "The connection to Claude broke, so the answer was started again."),
        ("cut", "continue", "The connection to Claude broke, so the answer was continued from the break."),
        ("stall", "fail", "Claude was silent for over"),
    ],
)
async def test_a_fault_in_the_answer_after_a_tool_leaves_a_note(playground, page, fault, on_interrupt, note):
    await page.locator("#tool").check()
    await page.select_option("#fault", fault)
    await page.select_option("#on-interrupt", on_interrupt)
    await playground.ask()
    await playground.ends()
    await expect(page.locator(".incidents li")).to_contain_text([note])
    await expect(page.locator("summary")).to_have_text("Checking the tide tables: done")
    assert (await page.locator(".answer").text_content()).count("tidewire dev --live") == 1


async def test_an_answer_that_is_cut_off_refused_or_failed_says_so(playground, page):
    await playground.ask("One?", text="Half", stop_reason="max_tokens")
    await playground.ask("Two?", text="No", stop_reason="refusal")
    await playground.ask("Three?", faults=[{"kind": "cut", "after_deltas": 2}])
    await playground.ask(
        "Four?", faults=[{"status": 404, "error": {"type": "not_found_error", "message": "model: x"}}]
    )
    await expect(page.locator(".note")).to_have_text(
        [
            "This answer was cut off at its length limit.",
            "Claude declined to go on with this answer.",
            "The connection to Claude broke, and the answer is unfinished.",
            "model: x",
        ]
    )


async def test_a_tool_that_is_stopped_no_longer_looks_busy(playground, page):
    await page.locator("#tool").check()
    await playground.ask(text="Wait.", tools=[[{"name": "tide_times", "input": {"harbour": "Cork"}}]] * 20)
    await page.wait_for_function(
        "() => document.querySelector('details[data-state=running]')"
        " && !document.querySelector('#stop').click()"
    )
    await playground.ends("cancelled")
    await expect(page.locator("summary", has_text="…")).to_have_count(0)


async def test_it_recovers_when_the_first_token_request_fails(page, api):
    playground = Playground(page, api)
    await page.route("**/v1/tokens", lambda route: route.fulfill(status=502, body="<html>Bad Gateway</html>"))
    await page.goto(playground.url)
    await expect(playground.problem).to_contain_text("API isn't answering")
    await page.locator("#prompt").fill("One?")
    await page.keyboard.press("Enter")
    assert (await api.ok("GET", f"/v1/conversations/{playground.conversation}"))["data"] == []
    await page.unroute("**/v1/tokens")
    await playground.ends()
    await expect(playground.problem).to_be_hidden()


async def test_it_says_when_a_server_is_down_and_then_goes_on_with_the_exact_text(
    playground, page, system, api
):
    held = await playground.ask("One?", text="Slow answer.", holds=[1])
    await playground.shows(("One?", "Slow"))
    with down(system.broadcasters[0]):
        await expect(playground.problem).to_contain_text("The broadcaster can't be reached.")
        await api.release(held)
    await playground.shows(("One?", "Slow answer."))
    await expect(playground.problem).to_be_hidden()

    with down(system.apis[1]):
        await page.locator("#prompt").fill("Two?")
        await page.keyboard.press("Enter")
        await expect(playground.problem).to_contain_text("API isn't answering")
        await expect(page.locator("#prompt")).to_have_value("Two?")
    await expect(playground.problem).to_be_hidden()
    playground.script(text="Second.")
    await page.keyboard.press("Enter")
    await playground.shows(("One?", "Slow answer."), ("Two?", "Second."))
