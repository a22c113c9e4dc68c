"""The console, in Chromium."""

import re
from urllib.parse import urlencode

import pytest_asyncio
from playwright.async_api import expect

from tests.browser.helpers import hold_requests, in_the_browsers_loop, unique
from tests.harness.system import KEY, NEW_MODEL, OTHER_KEY, request
from tests.harness.tools import call, results_in

pytestmark = in_the_browsers_loop

MARKUP = '<img src=x onerror="throw 1">"\'&</pre>'


class Console:
    def __init__(self, page, system):
        self.page, self.url = page, f"{system.url}/console"

    async def sign_in(self, key):
        await self.page.goto(self.url)
        await self.page.get_by_label("API key").fill(key)
        await self.page.keyboard.press("Enter")

    async def open(self, view, **asked):
        await self.page.goto(f"{self.url}#{view}?{urlencode(asked)}")

    async def press(self, name):
        await self.page.get_by_role("button", name=name, exact=True).press("Enter")

    async def shows(self, text, where="main"):
        await expect(self.page.locator(where)).to_contain_text(text)


@pytest_asyncio.fixture(loop_scope="session")
async def console(page, system):
    """Signed in. A request to another host, or a breach of the page's security policy, fails the test."""
    urls, messages = [], []
    page.on("request", lambda sent: urls.append(sent.url))
    page.on("console", lambda message: messages.append(message.text))
    page.on("dialog", lambda dialog: dialog.accept())
    console = Console(page, system)
    await console.sign_in(f" acme:{KEY} ")
    await console.shows("Generations")
    yield console
    assert all(url.startswith(system.url) and KEY not in url for url in urls)
    assert [message for message in messages if "Content Security Policy" in message] == []


async def test_the_list_is_live_searchable_and_paged_and_keeps_its_address(console, page, api):
    name = unique()
    await page.get_by_role("searchbox").fill(name)
    await page.keyboard.press("Enter")
    await console.shows("No generation matches")
    created = [
        await api.create(request(text="Yes."), **{("customer", "group")[n % 2]: name}) for n in range(26)
    ]
    failed = await api.run(request(faults=[{"status": 400}]), conversation=name)
    await expect(page.locator("tbody tr").first).to_contain_text("failed")

    await page.get_by_role("link", name="Older").focus()
    await page.keyboard.press("Enter")
    await expect(page.locator("tbody a")).to_have_count(2)
    await page.reload()
    await expect(page.locator("tbody a").last).to_have_id(created[0]["id"])

    await page.get_by_label("Status").select_option("failed")
    await console.press("Search")
    await expect(page.locator("tbody a").last).to_have_id(failed["id"])
    await page.get_by_label("Until").fill("2020-01-02T14:02")
    await console.press("Search")
    await console.shows("No generation matches")
    await expect(page.get_by_label("Until")).to_have_value("2020-01-02T14:02")
    await console.open("generations", q=created[3]["id"])
    await expect(page.locator("tbody a").last).to_have_id(created[3]["id"])


async def test_an_answer_streams_and_is_cancelled_retried_and_deleted(console, page, api):
    body = request(text="High water is at six.", delta_chars=5, holds=[1, 2], faults=[{"status": 500}])
    created = await api.create(body, keep_request=True)
    await console.open("generation", id=created["id"])
    await console.shows("High", "#answer")
    await console.shows("Tell me about the tides.", "#request")
    await console.shows(re.compile("In the queue.*Attempt 1.*api_error.*Attempt 2", re.DOTALL), "#timeline")

    await page.get_by_label("Live").uncheck()  # so that only the socket can bring more text
    await api.release(created)
    await console.shows("High water", "#answer")
    await page.get_by_label("Live").check()

    await console.press("Cancel")
    await console.shows("cancelled", "#summary")
    await api.release(created)
    await console.press("Retry")
    await console.shows(f"Retry of{created['id']}", "#summary")
    await console.shows("High water is at six.", "#answer")
    retried = await page.locator("main h1").text_content()
    await console.press("Delete")
    await expect(page.locator("main h1")).to_have_text("Generations")
    await page.go_back()
    await console.shows("No such generation", "#problem")
    assert (await api.get(f"/v1/generations/{retried}")).status_code == 404


async def test_calls_are_approved_and_denied_and_hidden_characters_are_shown(console, page, api):
    calls = [call("book_berth", harbour="Fal\u202emouth"), call("book_berth", harbour="Fowey")]
    created = await api.create(request(tools=[calls]), run_tools=["book_berth"])
    await console.open("generation", id=created["id"])
    await console.shows(r"Fal\u202emouth", "#waiting")
    await page.get_by_label("Reason").last.fill("It is full.")
    await page.get_by_role("button", name="Approve").first.click()
    await expect(page.get_by_label("Reason")).to_have_count(1)
    await console.press("Deny")
    await console.shows("completed", "#summary")
    await console.shows(
        re.compile("Approval for book_berth.*approved.*Tool book_berth", re.DOTALL), "#timeline"
    )
    booked, denied = results_in(await api.ended(created))
    assert "berth" in booked["content"] and "It is full." in denied["content"]


async def test_usage_is_plotted_limits_are_edited_and_a_group_is_followed(console, page, api):
    name = f"../{unique()}"
    for _ in range(2):
        await api.run(request(delay=0.01), customer=name, group=name)
    await api.create(request(holds=[1]), group=name)
    await console.open("usage", customer=name)
    await console.shows(NEW_MODEL, ".legend")
    await expect(page.locator("figure", has_text="Spend").locator(".bar rect").last).to_be_visible()
    await expect(page.locator("figure", has_text="first token").locator("circle")).to_have_count(1)

    await console.open("customer", id=name)
    await page.get_by_label("Dollars a day").fill("2.5")
    await page.get_by_label("Queued").fill("0")
    await console.press("Save")
    await console.shows("saved", "#outcome")
    await page.get_by_role("link", name="Customers").click()
    await expect(page.locator("tr", has_text=name)).to_contain_text("2.5 dollars a day, 0 queued")

    await page.get_by_role("link", name="Groups").click()
    await expect(page.locator("article", has_text=name)).to_contain_text("2 of 3 ended")
    await page.get_by_role("link", name=name).click()
    await console.press("Cancel the rest")
    await console.shows("3 of 3 ended")


async def test_text_stays_text_and_every_view_fits_a_phone(console, page, api):
    name = MARKUP + unique() * 3
    names = {"customer": name, "group": name, "conversation": name, "metadata": name}
    body = request(text=name, model=name, extra={"system": name})
    done = await api.run(body, keep_request=True, **names)
    await page.set_viewport_size({"width": 360, "height": 700})
    await page.emulate_media(color_scheme="dark")
    for view, asked in (
        ("generations", {"q": name}),
        ("generation", {"id": done["id"]}),
        ("usage", {"group": name}),
        ("customers", {}),
        ("customer", {"id": name}),
        ("groups", {}),
        ("group", {"name": name}),
    ):
        await console.open(view, **asked)
        await page.reload()
        await console.shows(MARKUP)
        await expect(page.locator("img")).to_have_count(0)
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360, view


async def test_it_says_when_it_is_loading_or_failing_and_recovers(console, page):
    gate = await hold_requests(page, "**/console/usage*")
    await page.get_by_role("link", name="Usage").click()
    await expect(page.locator("main")).to_have_attribute("aria-busy", "true")
    gate.set()
    await console.shows("Usage", "main h1")

    await page.route("**/console/groups*", lambda route: route.abort())
    await page.get_by_role("link", name="Groups").click()
    await console.shows("isn't answering", "#problem")
    await page.unroute("**/console/groups*")
    await console.shows("Groups", "main h1")
    await expect(page.locator("#problem")).to_be_hidden()


async def test_another_tenant_sees_nothing_and_a_token_is_no_key(page, system, api):
    done = await api.run(customer="ann", group="night")
    console = Console(page, system)
    await console.sign_in(done["token"])
    await console.shows("isn't one of this server's API keys", "#problem")
    await console.sign_in(OTHER_KEY)
    await console.shows("no generations yet")
    for view, asked, shown in (
        ("generations", {"q": done["id"]}, "No generation matches"),
        ("usage", {}, "Nothing was used"),
        ("customers", {}, "No customer has"),
        ("groups", {}, "No group has"),
        ("group", {"name": "night"}, "0 of 0 ended"),
        ("generation", {"id": done["id"]}, "No such generation"),
    ):
        await console.open(view, **asked)
        await console.shows(shown, "body")
    await console.press("Sign out")
    assert await page.evaluate("sessionStorage.length") == 0
