"""A secret stays hidden however upstream quotes it."""

import base64
import json

import httpx
import pytest

from tidewire_core.service.settings import Settings
from tidewire_core.service.upstreams import UpstreamConfig
from tidewire_worker.upstreams import failures
from tidewire_worker.upstreams.call import Call
from tidewire_worker.upstreams.credentials import Credentials, credentials_for
from tidewire_worker.upstreams.dialects import Outgoing

KEY, TOKEN = "made-up/key+0123456789abcdef", "made-up-gateway-token"
URL = "http://ann:made-up-password@127.0.0.1:1"
LOGIN = base64.b64encode(b"ann:made-up-password").decode()


@pytest.fixture
def answered(monkeypatch):
    """Make a call that has had this response."""
    monkeypatch.setenv("MADE_UP", KEY)
    monkeypatch.setenv("GATEWAY", f"Bearer {TOKEN}")
    config = UpstreamConfig.model_construct(
        type="anthropic", url=URL, key_env="MADE_UP", headers_env={"x-gateway": "GATEWAY"}
    )

    async def make(response):
        credentials = credentials_for("main", config, Settings())
        call = Call(httpx.MockTransport(lambda _: response), credentials, Outgoing("POST", URL, {}), 1)
        await call.send()
        return call

    return make


async def test_a_key_is_hidden_even_where_a_long_error_is_cut_in_the_middle_of_it(answered):
    call = await answered(httpx.Response(200))
    failure = call.scrub(failures.of_error({"message": "x" * 1980 + KEY}))
    assert failure.message == "x" * 1980 + "[key]"


@pytest.mark.parametrize("quoted", [KEY, TOKEN, LOGIN])
async def test_each_form_of_a_secret_is_hidden_in_an_error_and_in_a_request_id(answered, quoted):
    body = json.dumps({"message": f"Bad {quoted}."}).replace("/", "\\/").encode()
    response = httpx.Response(401, headers={"request-id": quoted}, stream=httpx.ByteStream(body))
    call = await answered(response)
    assert ((await call.failure_in(response)).message, call.request_id) == ("Bad [key].", "[key]")


def test_a_key_made_of_digits_leaves_numbers_alone():
    hidden = Credentials({}, ["12345678"]).hide_in({"created": 1234567890, "said": ["12345678"]})
    assert hidden == {"created": 1234567890, "said": ["[key]"]}
