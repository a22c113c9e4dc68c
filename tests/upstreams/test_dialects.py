"""Each type of upstream, held to its provider's own SDK. Both speak only to the simulator."""

import asyncio
import contextlib
import hashlib
import hmac
import json
import os
import re
import socket

import anthropic
import httpx
import openai
import pytest

from tests.harness.processes import clean_env
from tests.harness.system import NEW_MODEL, request
from tidewire.protocol.fold import Fold
from tidewire.protocol.sse import SseParser
from tidewire_core.generation.plan import ApiHeaders, Route
from tidewire_core.generation.recovery import Failure
from tidewire_core.service.settings import Settings
from tidewire_worker.upstreams.call import Call
from tidewire_worker.upstreams.credentials import credentials_for
from tidewire_worker.upstreams.router import Router

KEY = "made-up-key-123456"
FILE = """
[upstreams.anthropic]
type = "anthropic"
url = "URL"
key_env = "MADE_UP"
auth = "bearer"
headers = { anthropic-workspace-id = "wrkspc_1" }

[upstreams.bedrock]
type = "bedrock"
url = "URL"
key_env = "MADE_UP"
region = "us-east-1"
models = { claude-sonnet-5-6 = "anthropic.claude-sonnet-5-6" }

[upstreams.vertex]
type = "vertex"
url = "URL"
key_env = "MADE_UP"
project = "harbour"
region = "us-east5"
models = { claude-sonnet-5-6 = "claude-sonnet-5-6@20261001" }

[upstreams.foundry]
type = "foundry"
url = "URL/anthropic/"
key_env = "MADE_UP"
models = { "*" = "our-deployment" }

[upstreams.openai]
type = "openai"
url = "URL/v1"
key_env = "MADE_UP"
models = { "*" = "small" }

[upstreams.signed]
type = "bedrock"
url = "URL"
region = "eu-west-1"

[upstreams.google]
type = "vertex"
url = "URL"
project = "harbour"
"""
CLAUDES = {
    "anthropic": lambda url: anthropic.AsyncAnthropic(
        base_url=url, api_key=KEY, default_headers={"anthropic-workspace-id": "wrkspc_1"}
    ),
    "bedrock": lambda url: anthropic.AsyncAnthropicBedrockMantle(
        base_url=f"{url}/anthropic", api_key=KEY, aws_region="us-east-1"
    ),
    "vertex": lambda url: anthropic.AsyncAnthropicVertex(
        base_url=f"{url}/v1", access_token=KEY, project_id="harbour", region="us-east5"
    ),
    "foundry": lambda url: anthropic.AsyncAnthropicFoundry(base_url=f"{url}/anthropic", api_key=KEY),
}
HEADERS = ApiHeaders("2026-10-21", "some-beta-2026-01-01", "uprof_1")


@pytest.fixture
async def router_with(system, tmp_path, cloud_env, monkeypatch):
    """Make a router whose Google credentials come from `token_url`."""
    (tmp_path / "upstreams.toml").write_text(FILE.replace("URL", system.simulator.url))
    for name in os.environ.keys() - clean_env().keys():
        monkeypatch.delenv(name)
    async with contextlib.AsyncExitStack() as stack:

        def make(token_url=f"{system.simulator.url}/simulator/token", **settings):
            for name, value in (cloud_env(token_url) | {"MADE_UP": KEY}).items():
                monkeypatch.setenv(name, value)
            router = Router(Settings(upstreams=tmp_path / "upstreams.toml", **settings))
            stack.push_async_callback(router.close)
            return router

        yield make


async def ask(router, name, body, headers=HEADERS):
    call = router.prepare(Route(name, body["model"]), headers, json.dumps(body | {"stream": True}).encode())
    parser, fold = SseParser(), Fold()

    def sink(chunk):
        events = [json.loads(data) for data in parser.feed(chunk)]
        for event in events:
            fold.apply(event)
        return any(event["type"] == "message_stop" for event in events)

    async with contextlib.aclosing(await call.send()) as response:
        if response.status_code != 200:
            raise await call.failure_in(response)
        assert await call.stream_to(response.extensions["body"], sink)
    assert call.request_id.startswith("req_sim")
    return fold.messages[0]


def what_matters(seen):
    keys = {name: seen["all_headers"].get(name) for name in ("authorization", "x-api-key", "api-key")}
    return seen["path"], json.loads(seen["body"]), seen["headers"], keys


@pytest.mark.parametrize("name", CLAUDES)
async def test_our_requests_equal_those_of_anthropics_own_client(system, api, router_with, name):
    router, body = router_with(), request(text="High at six.")
    upstream = router.upstreams[name]
    fields = {
        "model": upstream.config.model_name(NEW_MODEL),
        "messages": body["messages"],
        "betas": [HEADERS.beta],
        "user_profile_id": HEADERS.user_profile_id,
        "extra_body": {"simulate": body["simulate"]},
    }
    async with CLAUDES[name](system.simulator.url) as client:
        async with client.beta.messages.stream(**fields, max_tokens=body["max_tokens"]) as stream:
            assert await stream.get_final_text() == "High at six."
        assert (await client.beta.messages.count_tokens(**fields)).input_tokens > 0

    assert (await ask(router, name, body))["content"][0]["text"] == "High at six."
    del body["max_tokens"]
    counting = upstream.dialect.count_tokens(NEW_MODEL, HEADERS, json.dumps(body).encode())
    await (await upstream.call(counting).send()).aclose()

    theirs, their_count, ours, our_count = map(what_matters, await api.upstream({"request": body}))
    assert ours == theirs
    their_count[2]["anthropic-beta"] = HEADERS.beta  # The SDK adds a beta of its own to a count.
    assert our_count == their_count


async def test_openais_own_client_and_ours_read_the_same_answer(system, api, router_with):
    body = request(
        text="Let me see.", thinking="Hm.", tools=[[{"name": "tide", "input": {"at": "Faro"}}] * 2]
    )
    async with (
        openai.AsyncOpenAI(base_url=f"{system.simulator.url}/v1", api_key=KEY) as client,
        client.chat.completions.stream(
            model="small",
            max_tokens=body["max_tokens"],
            messages=body["messages"],
            stream_options={"include_usage": True},
            extra_body={"simulate": body["simulate"]},
        ) as stream,
    ):
        completion = await stream.get_final_completion()
    message = await ask(router_with(), "openai", body)
    said, (text, *calls) = completion.choices[0].message, message["content"]
    assert text["text"] == said.content == "Let me see."
    assert [call["input"] for call in calls] == [
        json.loads(call.function.arguments) for call in said.tool_calls
    ]
    assert message["usage"]["output_tokens"] == completion.usage.completion_tokens
    theirs, ours = map(what_matters, await api.upstream({"request": body}))
    assert ours == theirs


@pytest.mark.parametrize("name", [*CLAUDES, "openai"])
async def test_each_dialects_errors_are_classed_and_never_show_the_key(router_with, name):
    router = router_with()
    for status, retryable in ((400, False), (429, True), (529, True)):
        fault = {"status": status, "error": {"type": "api_error", "message": f"Not with {KEY}."}}
        with pytest.raises(Failure) as raised:
            await ask(router, name, request(faults=[fault]))
        assert (raised.value.message, raised.value.retryable) == ("Not with [key].", retryable)


async def test_a_callers_model_name_cannot_choose_the_path_at_vertex(api, router_with):
    outgoing = router_with().upstreams["vertex"].dialect.messages("../../x?y#z", HEADERS, b'{"model":"m"}')
    assert httpx.URL(outgoing.url).raw_path.endswith(b"/models/..%2F..%2Fx%3Fy%23z:streamRawPredict")


async def test_a_request_to_bedrock_is_signed_as_aws_describes(router_with):
    router, sent = router_with(), []
    upstream = router.upstreams["signed"]
    transport = httpx.MockTransport(lambda request: sent.append(request) or httpx.Response(200))
    credentials = credentials_for("signed", upstream.config, Settings())
    await Call(transport, credentials, upstream.dialect.messages(NEW_MODEL, HEADERS, b"{}"), 30).send()

    headers = sent[0].headers
    form = r"AWS4-HMAC-SHA256 Credential=MADEUPACCESSKEY/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
    scope, names, signature = re.fullmatch(form, headers["authorization"]).groups()
    assert scope.endswith("/eu-west-1/bedrock-mantle/aws4_request")
    assert {"host", "anthropic-version", "x-amz-date", "x-amz-security-token"} <= set(names.split(";"))
    lines = [f"{name}:{headers[name]}" for name in names.split(";")]
    canonical = [
        "POST",
        "/anthropic/v1/messages",
        "",
        *lines,
        "",
        names,
        hashlib.sha256(sent[0].content).hexdigest(),
    ]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    key = b"AWS4made-up-signing-secret"
    for part in (*scope.split("/"), "\n".join(["AWS4-HMAC-SHA256", headers["x-amz-date"], scope, digest])):
        key = hmac.digest(key, part.encode(), "sha256")
    assert key.hex() == signature
    assert "made-up-session-token" in credentials.secrets


async def test_a_signed_request_to_bedrock_equals_that_of_anthropics_own_client(system, router_with):
    upstream, sent = router_with().upstreams["signed"], []
    body = {"model": NEW_MODEL, "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    async with anthropic.AsyncAnthropicBedrockMantle(
        base_url=f"{system.simulator.url}/anthropic", aws_region="eu-west-1"
    ) as client:
        theirs = (await client.messages.with_raw_response.create(**body)).http_request
    transport = httpx.MockTransport(lambda request: sent.append(request) or httpx.Response(200))
    api_headers = ApiHeaders(theirs.headers["anthropic-version"])
    outgoing = upstream.dialect.messages(NEW_MODEL, api_headers, json.dumps(body).encode())
    await Call(transport, upstream.credentials, outgoing, 30).send()

    def signed(request):
        scope, names = re.search(
            r"Credential=(\S+), SignedHeaders=(\S+),", request.headers["authorization"]
        ).groups()
        needed = ("host", "content-type", "anthropic-version", "x-amz-security-token")
        headers = {name: request.headers[name] for name in needed if name in names.split(";")}
        return str(request.url), json.loads(request.content), re.sub(r"/\d{8}/", "/DATE/", scope), headers

    assert signed(sent[0]) == signed(theirs) and len(signed(theirs)[-1]) == 4


@pytest.mark.parametrize(("expires_in", "tokens"), [(3600, 1), (1, 3)])
async def test_a_google_token_is_shared_until_it_is_about_to_expire(
    system, api, router_with, expires_in, tokens
):
    router, body = router_with(f"{system.simulator.url}/simulator/token?expires_in={expires_in}"), request()
    await asyncio.gather(*(ask(router, "google", body, ApiHeaders("2023-06-01")) for _ in range(3)))
    seen = await api.upstream({"request": body})
    assert len({each["all_headers"]["authorization"] for each in seen}) == tokens
    assert json.loads(seen[0]["body"])["anthropic_version"] == "vertex-2023-10-16"


async def test_a_token_server_that_hangs_holds_up_no_other_upstream(router_with):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.setblocking(False)
        router = router_with(f"http://127.0.0.1:{silent.getsockname()[1]}/token", connect_timeout_s=60)
        stuck = asyncio.create_task(ask(router, "google", request()))
        connection, _ = await asyncio.get_running_loop().sock_accept(silent)
        with connection:
            assert (await ask(router, "signed", request()))["stop_reason"] == "end_turn"
            assert not stuck.done()
    with pytest.raises(Failure) as raised:
        await stuck
    assert raised.value.retryable and "upstreams.google" in raised.value.message
