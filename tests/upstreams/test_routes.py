"""A whole system with a file of upstreams."""

import asyncio
import json
import uuid

import anthropic
import pytest

from tests.harness.processes import eventually
from tests.harness.system import KEY, NEW_MODEL, OTHER_KEY, System, request
from tests.harness.viewers import watch

API_KEYS = {"acme": KEY, "other": OTHER_KEY} | {
    tenant: f"key-of-{tenant}-0123456789abcdef0123456789" for tenant in ("cloudy", "local", "nobody")
}
UPSTREAM_KEYS = {
    "MAIN_KEY": "made-up-key-main01",
    "OWN_KEY": "made-up-key-own002",
    "SPARE_KEY": "made-up-key-spare3",
}
FILE = """
[upstreams]
main = { type = "anthropic", url = "URL", key_env = "MAIN_KEY", headers = { anthropic-workspace-id = "w1" } }
own = { type = "anthropic", url = "URL", key_env = "OWN_KEY" }
aws = { type = "bedrock", url = "URL", region = "us-east-1", models = { claude-sonnet-5-6 = "anthropic.claude-sonnet-5-6" } }
google = { type = "vertex", url = "URL", project = "harbour" }
spare = { type = "openai", url = "URL", key_env = "SPARE_KEY", models = { "*" = "small" } }

[tenants]
acme = ["main", "spare"]
other = ["own"]
cloudy = ["aws", "google"]
local = ["spare"]
"""  # noqa: E501
DOWN = {"status": 500}


@pytest.fixture(scope="module")
def clouds(tmp_path_factory, cloud_env):
    folder = tmp_path_factory.mktemp("clouds")
    settings = {
        "upstreams": folder / "upstreams.toml",
        "api_keys": ",".join(f"{tenant}:{key}" for tenant, key in API_KEYS.items()),
        "tools": "tests.harness.tools",
        "tool_tenants": "*",
        "batch_gather_s": 0.1,
        "log_level": "debug",
    }
    with System(folder, simulator_flags=["--batch-seconds", "0.1"], **settings) as system:
        settings["upstreams"].write_text(FILE.replace("URL", system.simulator.url))
        system.start(workers=0)
        system.add_worker(**UPSTREAM_KEYS, **cloud_env(f"{system.simulator.url}/simulator/token"))
        yield system.wait_ready()
        assert system.crashes() == []


@pytest.fixture
async def tenants(clouds):
    clients = {tenant: clouds.client(key) for tenant, key in API_KEYS.items()}
    yield clients
    await asyncio.gather(*(client.aclose() for client in clients.values()))


def upstreams_of(done):
    return [attempt["upstream"] for attempt in done["attempts"]]


async def test_a_tenant_falls_back_along_its_own_list_with_each_upstreams_model_names(tenants):
    api = tenants["cloudy"]
    done = await api.run(request(faults=[DOWN]))
    assert (done["status"], upstreams_of(done)) == ("completed", ["aws", "google"])
    seen = await api.upstream(done)
    assert [each["model"] for each in seen] == ["anthropic.claude-sonnet-5-6", NEW_MODEL]
    assert [attempt["request_id"] for attempt in done["attempts"]] == [each["request_id"] for each in seen]
    assert done["usage"]["cost_usd"] > 0


async def test_a_tenant_with_no_list_is_refused_and_so_is_a_batch_with_nowhere_to_go(tenants):
    refused = await tenants["nobody"].post("/v1/generations", json={"request": request()})
    assert refused.status_code == 403 and "nobody has no upstream" in refused.text
    refused = await tenants["cloudy"].post(
        "/v1/generations", json={"request": request(), "priority": "batch"}
    )
    assert refused.status_code == 400 and "batches" in refused.text


async def test_the_last_resort_runs_a_tool_loop_that_viewers_and_claude_can_both_read(tenants):
    api = tenants["acme"]
    body = request(tools=[[{"name": "echo", "input": {"value": "High"}}]], turn_faults=[[DOWN]])
    created = await api.create(body, run_tools=["echo"])
    view, done = await watch(created), created | await api.ended(created)
    view.assert_equals(done)
    assert done["status"] == "completed" and upstreams_of(done)[:2] == ["main", "spare"]
    assert done["history"][1]["content"][0]["content"] == "High"
    await api.assert_history_is_accepted(done)
    main, spare = (await api.upstream(done))[:2]
    assert main["headers"]["anthropic-workspace-id"] == "w1" and spare["headers"] == {}
    assert spare["all_headers"]["authorization"] == "…spare3" and "x-api-key" not in spare["all_headers"]


async def test_another_providers_model_is_not_priced_as_claude(tenants):
    done = await tenants["local"].run()
    assert done["message"]["model"] == "small" and done["usage"]["cost_usd"] is None
    assert done["usage"]["output_tokens"] > 0 and not done["usage"]["estimated"]


async def test_a_request_that_cannot_be_translated_skips_the_last_resort(tenants):
    body = request(faults=[DOWN], extra={"top_k": 5})
    assert upstreams_of(await tenants["acme"].run(body)) == ["main", "main"]
    failed = await tenants["local"].run(body)
    assert failed["status"] == "failed" and "top_k" in failed["error"]["message"]


async def test_the_last_resort_never_goes_on_with_text_that_claude_began(tenants):
    done = await tenants["acme"].run(
        request(faults=[{"kind": "cut", "after_deltas": 3}]), on_interrupt="continue"
    )
    assert (done["status"], upstreams_of(done)) == ("completed", ["main", "main"])


async def test_one_credentials_cool_down_does_not_hold_another(tenants):
    model = f"claude-{uuid.uuid4().hex}"
    too_many = {"status": 429, "headers": {"retry-after": "300"}}
    for _ in range(3):
        assert (await tenants["other"].run(request(model=model, faults=[too_many])))["status"] == "failed"
    waiting = await tenants["other"].create(request(model=model), priority="background")
    assert upstreams_of(await tenants["acme"].run(request(model=model), priority="background")) == ["main"]
    assert await tenants["other"].upstream(waiting) == []
    await tenants["other"].cancel(waiting)


async def test_upstreams_stated_limit_holds_back_that_credentials_background_work(tenants):
    model, api = f"claude-{uuid.uuid4().hex}", tenants["other"]
    one_a_minute = {"anthropic-ratelimit-requests-limit": "1", "anthropic-ratelimit-requests-remaining": "0"}
    await api.run(request(model=model, headers=one_a_minute))
    waiting = [await api.create(request(model=model), priority="background") for _ in range(2)]
    # Unpaced, both would start while another credential's longer backlog runs.
    await asyncio.gather(
        *(tenants["acme"].run(request(model=model), priority="background") for _ in range(4))
    )
    assert await api.upstream(waiting[1]) == []
    await asyncio.gather(*map(api.cancel, waiting))


async def test_each_credential_has_its_own_batches(tenants):
    ends = await asyncio.gather(*(tenants[name].run(priority="batch") for name in ("acme", "other")))
    seen = [(await tenants["acme"].upstream(done))[0] for done in ends]
    assert [upstreams_of(done) for done in ends] == [["main"], ["own"]]
    assert [each["all_headers"]["x-api-key"] for each in seen] == ["…main01", "…own002"]


def sdk(system, tenant):
    return anthropic.AsyncAnthropic(base_url=system.url, api_key=API_KEYS[tenant], max_retries=0)


@pytest.mark.parametrize(
    ("tenant", "faults", "path"),
    [
        ("other", [], "/v1/messages/count_tokens"),
        ("cloudy", [], "/anthropic/v1/messages/count_tokens"),
        ("cloudy", [DOWN], "/count-tokens:rawPredict"),
    ],
)
async def test_tokens_are_counted_by_the_tenants_upstream(clouds, tenants, tenant, faults, path):
    body = request(faults=faults)
    async with sdk(clouds, tenant) as client:
        counted = await client.beta.messages.count_tokens(
            model=NEW_MODEL, messages=body["messages"], extra_body={"simulate": body["simulate"]}
        )
    assert counted.input_tokens > 0
    assert (await tenants[tenant].upstream({"request": body}))[-1]["path"].endswith(path)


async def test_a_count_that_cannot_be_made_says_why(clouds, tenants):
    route, limited = "/v1/messages/count_tokens", {"status": 429, "headers": {"retry-after": "7"}}
    replies = [
        await tenants["other"].post(route, json=request(extra={"messages": []})),
        await tenants["other"].post(route, json=request(faults=[limited])),
        await tenants["other"].post(route, json={"messages": []}),
        await tenants["local"].post(route, json=request()),
        await tenants["nobody"].post(route, json=request()),
    ]
    assert [reply.status_code for reply in replies] == [400, 429, 400, 404, 403]
    assert "at least one message" in replies[0].text and replies[1].headers["retry-after"] == "7"
    async with clouds.client((await tenants["other"].run())["token"]) as viewer:
        assert (await viewer.post(route, json=request())).status_code == 403
    assert not clouds.redis.client.keys("*errand*")


async def test_models_are_listed_by_upstream_or_else_by_the_file(clouds):
    async with sdk(clouds, "other") as direct, sdk(clouds, "cloudy") as cloudy:
        listed = [model.id async for model in direct.models.list(limit=3, lifecycle=["active", "deprecated"])]
        assert len(listed) == 4 and NEW_MODEL in listed
        assert (await direct.models.retrieve(NEW_MODEL)).display_name == f"Simulated {NEW_MODEL}"
        with pytest.raises(anthropic.NotFoundError):
            await direct.models.retrieve("claude-0.1")
        assert [model.id async for model in cloudy.models.list()] == [NEW_MODEL]


@pytest.mark.parametrize("kind", ["status", "error"])
async def test_a_key_that_upstream_quotes_reaches_no_record_viewer_or_log(clouds, tenants, kind):
    key, api = UPSTREAM_KEYS["OWN_KEY"], tenants["other"]
    # The script spells the key with an escape, so that the stored request doesn't hold it.
    error = {"type": "authentication_error", "message": f"Bad key {key}.", "details": {"key": key}}
    body = request(faults=[{"kind": kind, "status": 401, "error": error}])
    spelt = json.dumps({"request": body}).replace("made-up", "made\\u002dup")
    created = (await api.post("/v1/generations", content=spelt)).json()
    done = await api.ended(created)
    assert done["error"]["message"] == "Bad key [key]."
    await eventually(lambda: created["id"] in clouds.logs())
    written = b"".join(path.read_bytes() for path in clouds.folder.rglob("*.aof"))
    assert created["id"].encode() in written
    assert "made-up" not in written.decode(errors="replace") + clouds.logs() + json.dumps(done)


async def test_the_last_resorts_text_before_an_error_is_kept_and_metered(tenants):
    script = request(faults=[{"kind": "error", "after_deltas": 3}], chunk_bytes=100_000)
    done = await tenants["local"].run(script)
    assert (done["status"], len(done["attempts"])) == ("failed", 1) and done["text"]
    assert done["usage"]["input_tokens"] > 0 and done["usage"]["cost_usd"] is None
