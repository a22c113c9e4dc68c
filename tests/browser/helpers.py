"""What the browser tests share."""

import asyncio
import contextlib
import functools
import subprocess
import uuid

import pytest
from playwright.async_api import async_playwright, expect

from tests.harness.processes import ROOT, program

expect.set_options(timeout=30_000)

in_the_browsers_loop = pytest.mark.asyncio(loop_scope="session")


@contextlib.asynccontextmanager
async def launch_chromium():
    async with async_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        chromium = await playwright.chromium.launch(executable_path=program("chromium"), args=flags)
        yield chromium
        await chromium.close()


def unique():
    return uuid.uuid4().hex


@functools.cache
def bundle(path):
    program("node")
    command = [ROOT / "node_modules/.bin/esbuild", "--bundle", "--jsx=automatic", ROOT / path]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@contextlib.contextmanager
def down(process):
    process.kill()
    try:
        yield
    finally:
        process.start().wait_ready()


async def hold_requests(page, pattern):
    """Keep the page's matching requests from leaving until the returned event is set."""
    gate = asyncio.Event()

    async def wait(route):
        await gate.wait()
        await route.fallback()

    await page.route(pattern, wait)
    return gate


class Wire:
    """Stands between a page and its sockets, so that a test can take the page offline."""

    def __init__(self):
        self.online, self.heard, self._sockets = True, [], []

    async def attach(self, page):
        await page.route_web_socket("**/v1/ws", self._connect)
        return self

    async def _connect(self, socket):
        if not self.online:
            await socket.close(code=1012)
            return
        server = socket.connect_to_server()
        server.on_message(lambda message: (self.heard.append(message), socket.send(message)))
        self._sockets.append(socket)

    async def cut(self):
        self.online = False
        while self._sockets:
            await self._sockets.pop().close(code=1012)
