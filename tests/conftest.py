import contextlib
import json

import pytest
from hypothesis import HealthCheck, settings

from tests.harness.processes import ROOT
from tests.harness.receiver import Receiver
from tests.harness.system import STREAMS, WEBHOOK_SECRET, System

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=150,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

WITH_TOOLS = {
    "tools": "tests.harness.tools",
    "tool_tenants": "acme",
    "webhook_secret": WEBHOOK_SECRET,
    "webhook_allow_hosts": "127.0.0.1",
}


@pytest.fixture(scope="session")
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture(scope="session")
def system(tmp_path_factory, receiver):
    """One system for the tests that break nothing."""
    folder = tmp_path_factory.mktemp("system")
    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tool = {
        "name": "weather",
        "description": "The weather.",
        "input_schema": schema,
        "url": f"{receiver.url}/weather",
    }
    (folder / "tools.json").write_text(json.dumps([tool]), encoding="utf-8-sig")
    flags = ["--batch-seconds", "0.3", *(["--replay", STREAMS] if STREAMS.exists() else [])]
    quick = {"background_retry_budget_s": 3, "max_turns": 4, "batch_gather_s": 0.3}
    with System(folder, simulator_flags=flags, http_tools="tools.json", **WITH_TOOLS, **quick) as running:
        yield running.start(broadcasters=2)
        assert running.crashes() == []


@pytest.fixture
async def api(system):
    async with system.client() as client:
        yield client


@pytest.fixture
async def own(tmp_path):
    """Make a system of the test's own, and a client for it."""
    made = []
    async with contextlib.AsyncExitStack() as stack:

        def make(*, workers=1, broadcasters=1, worker_flags=(), **settings):
            folder = tmp_path / str(len(made))
            folder.mkdir()
            made.append(running := stack.enter_context(System(folder, **settings)))
            client = running.start(
                workers=workers, broadcasters=broadcasters, worker_flags=worker_flags
            ).client()
            stack.push_async_callback(client.aclose)
            return running, client

        yield make
        for running in made:
            assert running.crashes() == []


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that may share a fixture run in one process, so that it starts once."""
    for item in items:
        path = item.path.relative_to(ROOT)
        if "own" not in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("browser" if "browser" in path.parts else str(path)))
