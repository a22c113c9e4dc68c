"""Anthropic's own SDK on /v1/messages."""

import asyncio
import gzip
import json
import uuid

import anthropic
import pytest

from tests.harness.processes import eventually
from tests.harness.system import KEY, request

THREAD_LOST = {
    "type": "invalid_request_error",
    "message": "No such thread.",
    "details": {"error_code": "thread_not_found"},
}


@pytest.fixture
async def sdk(system):
    client = anthropic.DefaultAsyncHttpxClient(trust_env=False)
    async with anthropic.AsyncAnthropic(base_url=system.url, api_key=KEY, http_client=client) as sdk:
        yield sdk


def arguments(**script):
    body = request(**script) | {"max_tokens": 1000}
    return {"extra_body": {"simulate": body.pop("simulate")}, **body}


async def ask(sdk, asked, stream):
    if not stream:
        return await sdk.messages.create(**asked)
    async with sdk.messages.stream(**asked) as events:
        return await events.get_final_message()


def requests_for(api, asked):
    return api.upstream({"request": asked["extra_body"]})


async def test_a_silence_longer_than_the_sdks_timeout_is_paid_for_once(sdk, api):
    async def try_it(stream, requests, **script):
        asked = arguments(text="High water.", **script)
        message = await ask(sdk.with_options(timeout=2), asked, stream)
        assert message.content[-1].text == "High water."
        assert len(await requests_for(api, asked)) == requests

    silence = [{"kind": "stall", "after_events": 1, "seconds": 3}]
    backoff = [{"status": 500, "headers": {"retry-after": "3"}}]
    await asyncio.gather(
        *(try_it(stream, 1, delay=3) for stream in (False, True)),
        *(try_it(stream, 1, faults=silence) for stream in (False, True)),
        *(try_it(stream, 2, faults=backoff) for stream in (False, True)),
    )


async def test_a_failure_after_the_first_keep_alive_is_never_taken_for_an_answer(sdk, api):
    async def try_it(stream):
        faults = [{"status": 500, "headers": {"retry-after": "2"}}, {"status": 400, "error": THREAD_LOST}]
        asked = arguments(faults=faults)
        with pytest.raises(anthropic.APIError) as raised:
            await ask(sdk.with_options(timeout=2), asked, stream)
        assert len(await requests_for(api, asked)) == 2
        return raised.value

    cut, event = await asyncio.gather(try_it(False), try_it(True))
    assert type(cut) is anthropic.APIConnectionError
    assert event.error_code == "thread_not_found"


@pytest.mark.parametrize("stream", [False, True])
async def test_an_errors_details_and_retry_after_are_passed_on(sdk, stream):
    with pytest.raises(anthropic.BadRequestError) as raised:
        await ask(sdk, arguments(faults=[{"status": 400, "error": THREAD_LOST}]), stream)
    assert raised.value.body["error"] == THREAD_LOST

    limited = arguments(faults=[{"status": 429, "headers": {"retry-after": "999"}}], model=uuid.uuid4().hex)
    with pytest.raises(anthropic.RateLimitError) as raised:
        await ask(sdk, limited, stream)
    assert raised.value.response.headers["retry-after"] == "999"


@pytest.mark.parametrize("stream", [False, True])
async def test_the_default_tool_runner_runs_its_loop(sdk, stream):
    ports = []

    @anthropic.beta_async_tool
    async def tide(port: str) -> str:
        """The next high water."""
        ports.append(port)
        return "At noon."

    turns = [[{"name": "tide", "input": {"port": port}}] for port in ("Brest", "Hull")]
    runner = sdk.beta.messages.tool_runner(**arguments(tools=turns), tools=[tide], stream=stream)
    assert (await runner.until_done()).stop_reason == "end_turn"
    assert ports == ["Brest", "Hull"]


async def test_headers_name_the_customer_group_and_conversation(sdk, api):
    names = {option: f"{uuid.uuid4()} é" for option in ("customer", "group", "conversation")}
    headers = {f"tidewire-{option}": name.encode() for option, name in names.items()}
    response = await api.post("/v1/messages", json=request(), headers=headers)
    generation = await api.ended({"id": response.headers["tidewire-generation-id"]})
    assert {option: generation[option] for option in names} == names

    customer = uuid.uuid4().hex
    await api.ok("PUT", f"/v1/customers/{customer}/limits", {"tokens_per_day": 10})
    asked = arguments() | {"extra_headers": {"tidewire-customer": customer}}
    with pytest.raises(anthropic.RateLimitError, match="tokens_per_day"):
        await sdk.with_options(max_retries=0).messages.create(**asked)
    assert await requests_for(api, asked) == []


@pytest.mark.parametrize(
    ("name", "value"), [("tidewire-customer", "*"), ("tidewire-group", "x" * 300), ("tidewire-custmer", "a")]
)
async def test_a_bad_header_is_named(api, name, value):
    response = await api.post("/v1/messages", json=request(), headers={name: value})
    assert response.status_code == 400 and name in response.json()["error"]["message"]


async def test_the_user_profile_reaches_upstream(sdk, api):
    asked = arguments() | {"extra_headers": {"anthropic-user-profile-id": "uprof_1"}}
    await sdk.messages.create(**asked)
    assert (await requests_for(api, asked))[0]["headers"]["anthropic-user-profile-id"] == "uprof_1"


async def test_a_repeat_after_a_hang_up_gets_the_answer_that_was_under_way(api):
    body = request(text="High water at noon.", delta_chars=4, holds=[1])
    headers = {"idempotency-key": body["simulate"]["key"]}
    first = asyncio.create_task(api.post("/v1/messages", json=body, headers=headers))
    await eventually(lambda: api.upstream({"request": body}))
    first.cancel()
    await asyncio.wait([first])
    second = asyncio.create_task(api.post("/v1/messages", json=body, headers=headers))
    await api.run()
    await api.release({"request": body})
    assert (await second).json()["content"][0]["text"] == "High water at noon."
    assert len(await api.upstream({"request": body})) == 1


async def test_a_repeat_of_a_cancelled_call_runs_again_and_its_answer_is_kept(api):
    body = request(holds=[1], extra={"stream": True})
    headers = {"idempotency-key": body["simulate"]["key"]}
    async with api.stream("POST", "/v1/messages", json=body, headers=headers) as first:
        await api.cancel({"id": first.headers["tidewire-generation-id"]})
    await api.release({"request": body})
    repeats = [await api.post("/v1/messages", json=body, headers=headers) for _ in range(2)]
    assert all("message_stop" in repeat.text for repeat in repeats)
    assert len(await api.upstream({"request": body})) == 2


async def test_a_gzipped_body_is_read_within_the_size_limit(api):
    async def post(content, encoding="gzip"):
        return await api.post("/v1/messages", content=content, headers={"content-encoding": encoding})

    packed = gzip.compress(json.dumps(request(text="Slack.", extra={"system": "x" * 200_000})).encode())
    assert (await post(packed)).json()["content"][0]["text"] == "Slack."
    assert (await post(gzip.compress(b" " * 33 * 2**20, 1))).status_code == 413
    for broken in (packed[:-9], packed + b"x", b"{}"):
        assert "gzip" in (await post(broken)).json()["error"]["message"]
    assert (await post(packed, "br")).status_code == 415


async def test_a_full_server_refuses_before_it_creates_and_a_queued_call_is_kept_alive(system):
    process = system.add_api(max_viewers=1, keepalive_s=0.2).wait_ready()
    customer = uuid.uuid4().hex
    headers = {"tidewire-customer": customer}
    async with system.client(url=f"http://127.0.0.1:{process.port}") as api:
        await api.ok("PUT", f"/v1/customers/{customer}/limits", {"max_concurrent": 0})
        body = request(extra={"stream": True})
        async with api.stream("POST", "/v1/messages", json=body, headers=headers) as queued:
            lines = queued.aiter_lines()
            assert await anext(lines) == "event: ping"
            assert (await api.post("/v1/messages", json=body, headers=headers)).status_code == 503
            assert len((await api.ok("GET", f"/v1/generations?customer={customer}"))["data"]) == 1
        await api.until(
            {"id": queued.headers["tidewire-generation-id"]}, lambda now: now["status"] == "cancelled"
        )
    process.kill()
