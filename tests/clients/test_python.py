"""Tidewire's own Python client, and Anthropic's SDK on /v1/messages."""

import asyncio
import uuid

import anthropic
import pytest

import tidewire
from tests.harness.processes import eventually, free_port
from tests.harness.system import KEY, request


def test_the_blocking_client_does_it_all(system):
    with tidewire.Client(system.url, KEY) as client:
        created = client.create(
            request(words=80, rate=200, faults=[{"kind": "cut", "after_deltas": 3}]), on_interrupt="restart"
        )
        *_, last = client.stream(created["id"])
        assert (last.text, last.end["type"]) == (client.wait(created["id"])["text"], "generation.completed")

        slow = client.create(request(delay=60), group=uuid.uuid4().hex)
        with pytest.raises(TimeoutError):
            client.wait(slow["id"], timeout=0.1)
        with tidewire.Client(
            system.url, client.mint_token(generation=slow["id"], can_cancel=True)["token"]
        ) as viewer:
            assert viewer.cancel(slow["id"])["status"] == "cancelled"
        assert [generation["id"] for generation in client.list(group=slow["group"])["data"]] == [slow["id"]]
        client.delete(slow["id"])
        with pytest.raises(tidewire.TidewireError) as missing:
            client.get(slow["id"])
        assert (missing.value.status, missing.value.type) == (404, "not_found_error")


async def test_creates_and_streams_survive_a_flaky_network(system, api):
    proxy = system.add_proxy(system.apis[0].port)
    proxy.lose_reply_to = b"POST /v1/generations"
    body = request(words=300, rate=200)
    async with tidewire.AsyncClient(f"http://127.0.0.1:{proxy.port}", KEY) as client:
        created = await client.create(body)
        async for update in client.stream(created["id"]):
            proxy.cut()
            text = update.text
    assert text == (await api.ended(created))["text"]
    assert proxy.lose_reply_to is None and len(await api.upstream({"request": body})) == 1


async def test_an_outage_that_lasts_is_an_error_of_our_own():
    async with tidewire.AsyncClient(f"http://127.0.0.1:{free_port()}", KEY, retry_s=0.2) as client:
        with pytest.raises(tidewire.TidewireError, match="Can't reach"):
            await client.get("gen_x")


@pytest.fixture
async def sdk(system):
    async with anthropic.AsyncAnthropic(base_url=system.url, api_key=KEY, timeout=60) as client:
        yield client


def arguments(**script):
    body = request(**script)
    return {"extra_body": {"simulate": body.pop("simulate")}, **body}


async def test_anthropics_sdk_works_streaming_or_not(sdk, api):
    script = {
        "text": "High water.",
        "thinking": "Hm.",
        "tools": [[{"name": "f", "input": {"a": 1}}]],
        "faults": [{"status": 500}],
    }
    async with sdk.beta.messages.stream(**arguments(**script), betas=["some-beta"]) as stream:
        streamed = await stream.get_final_message()
        generation = await api.ended({"id": stream.response.headers["tidewire-generation-id"]})
    for message in (streamed, await sdk.messages.create(**arguments(**script))):
        assert [message.content[0].thinking, message.content[1].text, message.content[2].input] == [
            "Hm.",
            "High water.",
            {"a": 1},
        ]
    assert generation["message"]["id"] == streamed.id
    assert (await sdk.messages.create(**arguments(pauses=1))).stop_reason == "pause_turn"


@pytest.mark.parametrize("stream", [False, True])
async def test_errors_come_in_the_sdks_classes_and_are_not_retried_by_it(sdk, api, stream):
    for fault, kind in (
        ({"status": 400}, anthropic.BadRequestError),
        ({"status": 429, "headers": {"retry-after": "999"}}, anthropic.RateLimitError),
    ):
        asked = arguments(faults=[fault], model=uuid.uuid4().hex)
        with pytest.raises(kind):
            await sdk.messages.create(**asked, stream=stream)
        assert len(await api.upstream({"request": asked["extra_body"]})) == 1
    with pytest.raises(anthropic.AuthenticationError):
        await sdk.with_options(api_key="wrong").messages.create(**arguments(), stream=stream)


@pytest.mark.parametrize(
    "script",
    [{"faults": [{"kind": "eof", "after_deltas": 2}]}, {"thinking": "Hm.", "faults": [{"kind": "cut"}]}],
)
async def test_a_break_after_anything_was_sent_is_an_error_and_never_a_second_start(sdk, script):
    kinds = []
    with pytest.raises(anthropic.APIError):
        async for event in await sdk.messages.create(**arguments(**script), stream=True):
            kinds.append(event.type)
    assert kinds.count("message_start") == 1


@pytest.mark.parametrize("stream", [False, True])
async def test_hanging_up_cancels(api, stream):
    body = request(words=9000, rate=50, extra={"stream": stream})
    asking = asyncio.create_task(api.post("/v1/messages", json=body))
    await eventually(lambda: api.upstream({"request": body}))
    asking.cancel()

    async def closed():
        return (await api.upstream({"request": body}))[0]["closed"]

    await eventually(closed, 8)
