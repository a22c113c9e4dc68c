"""Drive the playground's page."""

from playwright.async_api import expect

from tests.browser.helpers import unique


class Playground:
    def __init__(self, page, api):
        self.page, self.api = page, api
        self.conversation = unique()
        self.turns, self.problem = page.locator(".turn"), page.locator("#problem")
        self.url = f"http://127.0.0.1:{api.system.apis[1].port}/#conversation={self.conversation}"
        self._script = None

    async def open(self):
        await self.page.route("**/v1/generations", self._add_script)
        await self.page.goto(self.url)
        await expect(self.page.locator("#connection")).to_have_text("connected")
        return self

    def script(self, **script):
        """Tell the simulator how to answer the page's next create. Returns what `api.release` takes."""
        self._script = {"key": unique(), "delta_chars": 5, **script}
        return {"request": {"simulate": self._script}}

    async def _add_script(self, route):
        body, script, self._script = route.request.post_data_json, self._script, None
        if script:
            body["request"]["simulate"] = script
        await route.continue_(post_data=body)

    async def ask(self, question="Tell me about the tides.", **script):
        scripted = self.script(**script) if script else None
        await self.page.locator("#prompt").fill(question)
        await self.page.keyboard.press("Enter")
        await expect(self.turns.last.locator(".question")).to_have_text(question)
        return scripted

    async def ends(self, status="completed"):
        await expect(self.turns.last).to_have_attribute("data-status", status)

    async def shows(self, *exchanges):
        """Each exchange is a question and its answer."""
        await expect(self.page.locator(".question")).to_have_text([question for question, _ in exchanges])
        await expect(self.page.locator(".answer")).to_have_text([answer for _, answer in exchanges])

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    async def newest(self):
        return (await self.api.ok("GET", f"/v1/conversations/{self.conversation}"))["data"][-1]

    async def questions_sent(self):
        """The user's turns in the newest request."""
        sent = await self.api.ok("GET", f"/v1/generations/{(await self.newest())['id']}/request")
        return [message["content"] for message in sent["messages"] if message["role"] == "user"]
