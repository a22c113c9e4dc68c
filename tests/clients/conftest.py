import pytest

from tests.browser.helpers import launch_chromium


@pytest.fixture
async def browser():
    """A profile in a Chromium of the test's own. An uncaught error in any of its pages fails the test."""
    async with launch_chromium() as chromium:
        profile, errors = await chromium.new_context(), []
        profile.on("weberror", lambda error: errors.append(error.error))
        yield profile
    assert errors == []
