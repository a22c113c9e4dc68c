"""The playground as a chat."""

from playwright.async_api import expect

from tests.browser.helpers import hold_requests, in_the_browsers_loop
from tests.browser.playground import Playground
from tests.harness.system import KEY, request

pytestmark = in_the_browsers_loop

MARKDOWN = """## Tides

**High** at [noon](https://example.com/), [not this](javascript:window.hit=1). ![map](https://example.com/m.png)

| Port | Height |
|---|--:|
| Lisbon | 3.1 |

<img src=x onerror="window.hit=1"><script>window.hit=1</script>

```python
def tide(): return "<b>"
```

```"><i>
<u>plain</u>
```
"""


async def test_markdown_is_rendered_while_markup_stays_text_and_no_other_host_is_called(playground, page):
    hosts = set()
    page.on("request", lambda asked: hosts.add(asked.url.split("/")[2]))
    markup = "<b>bold</b> **stars** 🌊"
    call = {"name": "<i>x</i>", "input": {"a": markup}}
    await playground.ask(markup, text=MARKDOWN, thinking=markup, tools=[[call]], rate=0)
    await expect(page.locator(".text pre code")).to_have_text(['def tide(): return "<b>"', "<u>plain</u>"])
    await expect(page.locator(".text :is(h2, strong, td.align-right, .k)")).to_have_text(
        ["Tides", "High", "3.1", "def", "return"]
    )
    await expect(page.locator(".text")).to_contain_text("<script>window.hit=1</script>")
    await expect(page.locator(".thought")).to_have_text(markup)
    links = await page.locator(".text a").evaluate_all("links => links.map(link => link.href)")
    assert links == ["https://example.com/", "https://example.com/m.png"]
    assert await page.locator("#turns :is(img, script, b, i, u)").count() == 0
    assert hosts == {playground.url.split("/")[2]}


async def test_markdown_needs_a_key_or_a_token_and_has_a_limit(api):
    stranger = await api.post("/playground/markdown", json={"text": "a"}, headers={"authorization": ""})
    too_long = await api.post("/playground/markdown", json={"text": "a" * 100_001})
    assert (stranger.status_code, too_long.status_code) == (401, 400)
    assert "100000" in too_long.text


async def test_regenerate_and_edit_replace_a_turn_and_what_followed_it(playground, page):
    await playground.ask("One?", text="First.")
    await playground.ask("Two?", text="Second.")
    await playground.ends()
    playground.script(text="Second again.")
    await playground.button("Regenerate").last.click()
    await playground.shows(("One?", "First."), ("Two?", "Second again."))
    assert await playground.questions_sent() == ["One?", "Two?"]

    playground.script(text="New first.")
    await playground.button("Edit").first.click()
    await page.get_by_label("Edited message").fill("Other?")
    await page.keyboard.press("Enter")
    await playground.shows(("Other?", "New first."))
    await page.reload()
    await playground.shows(("Other?", "New first."))
    assert await playground.questions_sent() == ["Other?"]


async def test_messages_queue_behind_an_answer_and_can_be_removed(playground, page, api):
    held = await playground.ask("One?", text="Slow answer.", holds=[1])
    await playground.ask("Two?", text="Second.")
    await playground.ask("Three?", text="Third.")
    await page.reload()
    await playground.shows(("One?", "Slow"), ("Two?", ""), ("Three?", ""))
    await playground.button("Remove").first.click()
    await playground.shows(("One?", "Slow"), ("Three?", ""))
    await api.release(held)
    await playground.shows(("One?", "Slow answer."), ("Three?", "Third."))
    assert await playground.questions_sent() == ["One?", "Three?"]


async def test_trying_again_replaces_the_turn(playground, page, api):
    held = await playground.ask("One?", text="Slow answer.", holds=[1])
    await playground.shows(("One?", "Slow"))
    await page.keyboard.press("Escape")
    await playground.ends("cancelled")
    await api.release(held)
    await playground.button("Try again").dblclick()
    await playground.shows(("One?", "Slow answer."))
    await playground.ask("Two?", text="Second.")
    await playground.shows(("One?", "Slow answer."), ("Two?", "Second."))
    await expect(playground.button("Try again")).to_have_count(0)
    assert await playground.questions_sent() == ["One?", "Two?"]


async def test_a_double_click_on_send_and_escape_on_the_share_box_stop_nothing(playground, page, api):
    held = playground.script(text="Slow answer.", holds=[1])
    await page.locator("#prompt").fill("One?")
    await playground.button("Send").dblclick(delay=150)
    await playground.button("Share").click()
    await expect(page.locator("#share-link")).to_be_focused()
    await page.keyboard.press("Escape")
    await expect(page.locator("#share-box")).to_be_hidden()
    await api.release(held)
    await playground.ends()
    await playground.shows(("One?", "Slow answer."))


async def test_a_stop_just_after_send_stops_the_answer(playground, page):
    playground.script(holds=[1])
    sending = await hold_requests(page, "**/v1/generations")
    await page.locator("#prompt").fill("One?")
    await page.keyboard.press("Enter")
    await playground.button("Stop").click()
    sending.set()
    await playground.ends("cancelled")


async def test_a_shared_link_shows_every_turn_on_a_phone_and_never_gets_the_key(
    playground, page, api, new_profile
):
    await playground.ask("One?", text="**First**, with a `" + "long_" * 40 + "` name.")
    await playground.ask("Two?", text="Second.")
    await playground.button("Share").click()
    await expect(page.locator("#share-link")).to_be_focused()
    guest = await (await new_profile(viewport={"width": 360, "height": 700})).new_page()
    responses = []
    guest.on("response", lambda response: responses.append(response))
    await guest.goto(await page.locator("#share-link").input_value())
    await expect(guest.locator(".question")).to_have_text(["One?", "Two?"])
    await expect(guest.locator(".text strong")).to_have_text("First")

    await page.locator("#approval-tool").check()
    await playground.ask("Three?")
    await expect(guest.locator(".approval")).to_contain_text("Lisbon")
    await expect(guest.get_by_role("button").filter(has_not_text="Copy")).to_have_count(0)
    assert await guest.evaluate("document.documentElement.scrollWidth") == 360
    assert not [response.url for response in responses if KEY in await response.text()]
    await api.cancel(await playground.newest())


async def test_a_call_waits_on_its_card_through_a_reload_and_is_approved_or_denied(playground, page, api):
    await page.locator("#approval-tool").check()
    await playground.ask("Book it.")
    await playground.ends("requires_action")
    await page.reload()
    await expect(page.locator(".approval")).to_contain_text('"harbour": "Lisbon"')
    await playground.button("Approve").dblclick()
    await playground.ends()

    await playground.ask("And another.")
    await page.get_by_label("Reason for denying").fill("Too dear.")
    await playground.button("Deny").click()
    await playground.ends()
    await expect(page.locator("summary")).to_have_text(["Booking a berth: done", "Booking a berth: denied"])
    await expect(page.locator(".approval")).to_have_count(0)
    await expect(playground.problem).to_be_hidden()
    assert "Too dear." in str((await playground.newest())["history"])


async def test_a_long_chat_pages_back_to_its_start_and_a_send_scrolls_to_the_end(page, api):
    playground = Playground(page, api)
    chat = {"conversation": playground.conversation, "follows": "latest", "on_busy": "enqueue"}
    for number in range(104):
        last = await api.create(request(text="Yes."), display={"question": f"{number}?"}, **chat)
    await api.ended(last)
    await playground.open()
    await expect(playground.turns.last).to_be_in_viewport()
    for shown in (40, 60, 80, 100, 104):
        await page.locator("#scroller").evaluate("scroller => scroller.scrollTo(0, 0)")
        await expect(playground.turns).to_have_count(shown)
    await playground.ask("104?", text="Yes.")
    await expect(playground.turns.last).to_be_in_viewport()
    await expect(page.locator(".question")).to_have_text([f"{number}?" for number in range(105)])


async def test_a_reload_keeps_the_options_and_the_draft(playground, page):
    await page.locator("#model").fill("claude-haiku-4-5")
    await page.locator("#thinking").check()
    await page.select_option("#on-interrupt", "continue")
    await page.locator("#prompt").press_sequentially("Half a quest")
    await page.reload()
    await expect(page.locator("#model")).to_have_value("claude-haiku-4-5")
    await expect(page.locator("#thinking")).to_be_checked()
    await expect(page.locator("#on-interrupt")).to_have_value("continue")
    await expect(page.locator("#prompt")).to_have_value("Half a quest")


async def test_outside_dev_it_asks_for_a_key_and_takes_one_with_its_tenant(page, system):
    await page.goto(system.url)
    await page.locator("#key").fill("wrong")
    await page.keyboard.press("Enter")
    await expect(page.locator("#key-title")).to_have_text("That key wasn't accepted")
    await page.locator("#key").fill(f" acme:{KEY} ")
    await page.keyboard.press("Enter")
    await expect(page.locator("#connection")).to_have_text("connected")
    await expect(page.locator("#fault")).to_be_hidden()
