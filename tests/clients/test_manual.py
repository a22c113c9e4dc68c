"""The snippets of the README, the tutorial and the Python reference, run under `tidewire dev`."""

import asyncio
import json
import re
import shutil
import sys

import pytest
from playwright.async_api import expect

from tests.harness.processes import ROOT, TIDEWIRE, Process, clean_env, free_port, run

DEFAULT_URL = "http://127.0.0.1:8000"


def snippets(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


class Reader:
    """Someone who has saved the tutorial's files, started `dev` beside them and pasted its `export` line."""

    def __init__(self, folder):
        self.folder, port = folder, free_port()
        self.url = f"http://127.0.0.1:{port}"
        for snippet in snippets("docs/tutorial.md", "(?:python|html)"):
            name = snippet.split()[1]
            (folder / name).write_text(snippet.replace(DEFAULT_URL, self.url))
        shutil.copy(ROOT / "examples/tools/shop.py", folder)
        (folder / "both.py").write_text("from shop import *\nfrom tools import *")
        env = clean_env(XDG_STATE_HOME=folder, TIDEWIRE_TOOLS="both")
        self.dev = Process([*TIDEWIRE, "dev", "--port", port], folder, "dev", env, ready="Ctrl-C")

    @property
    def env(self):
        exported = re.search(r"export (TIDEWIRE_URL=.*)", self.dev.wait_ready().log)[1]
        return clean_env(**dict(pair.split("=", 1) for pair in exported.split()))

    async def python(self, *arguments):
        result = await run(sys.executable, "-W", "error", *arguments, env=self.env, cwd=self.folder)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    reader = Reader(tmp_path_factory.mktemp("myapp"))
    yield reader
    reader.dev.terminate()
    reader.dev.popen.wait(30)


@pytest.fixture(scope="module")
def app(reader):
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", "app:app", "--port", port]
    server = Process(command, reader.folder, "app", reader.env, port)
    try:
        server.wait_ready()
        yield f"http://127.0.0.1:{port}/"
    finally:
        server.kill()


async def test_the_scripts_ask_stream_and_use_a_tool(reader):
    asked, streamed, with_tool, shop = await asyncio.gather(
        reader.python("ask.py"),
        reader.python("-c", snippets("docs/reference/python.md", "python")[0]),
        reader.python("harbour.py"),
        reader.python("shop.py"),
    )
    assert asked.startswith("gen_") and "simulated answer" in asked and "simulated answer" in streamed
    assert "Looking up your harbour… done" in with_tool and "'Falmouth'" in with_tool
    assert "Looking up your orders… done" in shop and "simulated answer" in shop


async def test_the_tutorials_page_streams_survives_a_reload_and_stops(app, browser):
    page = await browser.new_page()
    await page.goto(app)
    await page.get_by_label("Question").fill("Why are there two tides a day?")
    await page.get_by_role("button", name="Ask").click()
    await expect(page.locator("#answer")).not_to_be_empty()
    before = await page.locator("#answer").text_content()
    await page.reload()
    await expect(page.locator("#answer")).to_contain_text(before)
    await page.get_by_role("button", name="Stop").click()
    await expect(page.get_by_role("status")).to_have_text(re.compile("cancelled|completed"))


async def test_the_readmes_backend_gives_a_url_that_its_page_can_watch(reader, app, browser):
    ws_url = (await reader.python("-c", snippets("README.md", "python")[0])).strip()
    script = snippets("README.md", "js")[0].replace(DEFAULT_URL, reader.url)
    page = await browser.new_page()
    await page.goto(app)
    await page.add_script_tag(content=f"const wsUrl = {json.dumps(ws_url)};\n{script}", type="module")
    await expect(page.locator("#answer")).to_contain_text("simulated answer")
