"""One Chromium and one system serve every test in this folder. Each test leaves the system running."""

import pytest
import pytest_asyncio

from tests.browser.helpers import launch_chromium
from tests.browser.playground import Playground
from tests.harness.system import System


@pytest.fixture(scope="package")
def system(tmp_path_factory):
    """Its first API is an ordinary one, and its second is the one that `tidewire dev` starts."""
    tools = {"tools": "tidewire_cli.demo_tools", "tool_tenants": "acme"}
    with System(tmp_path_factory.mktemp("browser"), simulator_flags=["--rate", "200"], **tools) as running:
        running.start().add_api("--dev", "simulated").wait_ready()
        yield running
        assert running.crashes() == []


@pytest_asyncio.fixture(loop_scope="session")
async def api(system):
    async with system.client() as client:
        yield client


@pytest_asyncio.fixture(scope="package", loop_scope="session")
async def chromium():
    async with launch_chromium() as launched:
        yield launched


@pytest_asyncio.fixture(loop_scope="session")
async def new_profile(chromium):
    """Make a browser profile. An uncaught error in any of its pages fails the test."""
    profiles, errors = [], []

    async def make(**options):
        profiles.append(profile := await chromium.new_context(**options))
        profile.on("weberror", lambda error: errors.append(error.error))
        return profile

    yield make
    for profile in profiles:
        await profile.close()
    assert errors == []


@pytest_asyncio.fixture(loop_scope="session")
async def page(new_profile):
    return await (await new_profile()).new_page()


@pytest_asyncio.fixture(loop_scope="session")
async def playground(page, api):
    return await Playground(page, api).open()
