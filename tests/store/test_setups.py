"""Redis as people have it: behind an ACL, or with commands renamed or blocked."""

import uuid

import pytest

from tests.harness.processes import Redis, free_port
from tests.harness.store import completed
from tidewire.errors import SetupError, Unavailable
from tidewire_core.service.settings import Settings
from tidewire_core.store import health
from tidewire_core.store.store import Store

DOCUMENTED = "~tidewire:* &tidewire:* +@all -@dangerous +info"


@pytest.fixture
async def store_with_acl(redis_server):
    made = []

    def make(rules):
        user = uuid.uuid4().hex
        redis_server.client.execute_command("ACL", "SETUSER", user, "on", ">secret", *rules.split())
        made.append(
            Store(Settings.model_construct(redis_url=redis_server.url.replace("//", f"//{user}:secret@")))
        )
        return made[-1]

    yield make
    for store in made:
        store.close()


@pytest.mark.parametrize("rules", [DOCUMENTED, f"{DOCUMENTED} -wait"])
async def test_the_documented_acl_is_enough(store_with_acl, rules):
    store = store_with_acl(rules)
    await health.require_usable(store)
    assert (await completed(store, conversation="chat", customer="ann")).status == "completed"


@pytest.mark.parametrize(
    ("rules", "named"),
    [
        ("~* &* +@all -@dangerous", r"\+info"),
        ("~* &* +@all -scan -zmscore", "SCAN, ZMSCORE"),
        ("~* +@all", "PUBLISH, SUBSCRIBE.*&tidewire:"),
        ("~other:* &* +@all", "HSET.*~tidewire:"),
        ("~* &* +@all -xadd", "run XADD\\."),
        ("~* &* +@all -function", r"\+function\|load"),
        ("~* &* +@all -fcall", r"\+fcall"),
    ],
)
async def test_a_missing_right_is_named_before_anything_is_written(
    store_with_acl, redis_server, rules, named
):
    store, before = store_with_acl(rules), redis_server.client.keys("tidewire:gen:*")
    with pytest.raises(SetupError, match=named):
        await health.require_usable(store)
    with pytest.raises(Unavailable, match=named):
        await completed(store)
    with pytest.raises(Unavailable, match=named):
        await health.ping(store)
    assert sorted(redis_server.client.keys("tidewire:gen:*")) == sorted(before)


@pytest.mark.parametrize(
    ("flags", "scheme", "named"),
    [
        (["--rename-command", "FUNCTION", ""], "redis", "Redis 7 or later"),
        (["--rename-command", "COPY", "HIDDEN"], "redis", "run COPY"),
        (["--requirepass", "secret"], "redis", "password"),
        (["--cluster-enabled", "yes", "--cluster-port", free_port()], "redis", r"redis\+cluster://"),
        ([], "redis+cluster", "cluster support disabled"),
    ],
)
async def test_a_server_that_cannot_work_stops_start_up_with_the_cause(tmp_path, flags, scheme, named):
    server = Redis(tmp_path, *flags).wait_ready()
    store = Store(Settings.model_construct(redis_url=f"{scheme}://127.0.0.1:{server.port}"))
    try:
        with pytest.raises(SetupError, match=named):
            await health.require_usable(store)
    finally:
        store.close()
        server.kill()


async def test_generations_run_where_scripts_may_not_call_info(store_with_acl, redis_server):
    """Some managed services allow INFO only outside scripts. To Lua, losing the right is the same."""
    store = store_with_acl(DOCUMENTED)
    await health.require_usable(store)
    user = store.settings.redis_url.split("//")[1].split(":")[0]
    redis_server.client.execute_command("ACL", "SETUSER", user, "-info")
    assert (await completed(store)).status == "completed"
