import uuid

import pytest

from tests.harness.processes import Redis
from tidewire_core.service.settings import Settings
from tidewire_core.store.store import Store


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    server = Redis(tmp_path_factory.mktemp("store"), "--appendfsync", "no")
    yield server.wait_ready()
    server.kill()


@pytest.fixture
async def store(redis_server):
    """A store with a prefix of its own. `offered` lists the ids that its calls have admitted."""
    offered = []
    settings = Settings.model_construct(redis_url=redis_server.url, prefix=f"test-{uuid.uuid4().hex[:8]}")
    made = Store(settings, lambda offers: offered.extend(id for id, _ in offers))
    made.offered = offered
    yield made
    made.close()


@pytest.fixture
def key_kinds(store, redis_server):
    """The kinds of key that the test's store has now."""
    return lambda: {
        key.split(b":")[1].decode() for key in redis_server.client.keys(f"{store.settings.prefix}:*")
    }
