import asyncio

import pytest

from tests.harness.processes import Redis, eventually
from tests.harness.store import create
from tidewire.errors import SetupError, Unavailable
from tidewire_core.service.settings import Settings
from tidewire_core.store import health
from tidewire_core.store.store import Store


def store_at(url):
    return Store(Settings.model_construct(redis_url=url))


@pytest.mark.parametrize("query", ["ssl=true", "db=first", "colour=blue"])
def test_a_url_that_cannot_work_is_named_at_once(query):
    with pytest.raises(SetupError, match="TIDEWIRE_REDIS_URL"):
        store_at(f"redis://127.0.0.1:1?{query}")


async def test_a_failed_login_fails_its_callers_with_the_cause(redis_server):
    with pytest.raises(Unavailable, match="WRONGPASS"):
        await health.ping(store_at(redis_server.url.replace("//", "//nobody:wrong@")))


async def test_creates_that_come_together_share_one_wait_for_a_stalled_replica(tmp_path):
    primary = Redis(tmp_path).wait_ready()
    replica = Redis(tmp_path, "--replicaof", "127.0.0.1", primary.port, name="replica")
    store = store_at(primary.url)
    try:
        watch = health.ServerWatch(store)

        async def has_a_replica():
            await watch.check()
            return store.shards[0].server.replicas

        await eventually(has_a_replica)
        replica.freeze()
        await asyncio.gather(*(create(store) for _ in range(10)))
        assert primary.client.info("commandstats")["cmdstat_wait"]["calls"] == 1
    finally:
        store.close()
        primary.kill()
        replica.kill()
