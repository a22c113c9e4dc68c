"""Decisions that are pure functions."""

from email.utils import formatdate
from time import time

import pytest

from tidewire.errors import InvalidRequest
from tidewire.protocol.events import block_delta, block_start, block_stop
from tidewire.protocol.fold import Fold
from tidewire.protocol.jsonio import RawObject
from tidewire_core.service.settings import Settings
from tidewire_core.service.targets import check_webhook_url, is_public
from tidewire_worker.generation.continuation import Continuation
from tidewire_worker.upstreams import failures

START = [{"type": "message_start", "message": {"content": []}}, block_start(0, {"type": "text", "text": ""})]


@pytest.mark.parametrize(
    ("status", "headers", "retryable"),
    [
        *((status, {}, True) for status in (408, 409, 429, 500, 502, 529)),
        *((status, {}, False) for status in (307, 400, 401, 403, 404, 413)),
        (400, {"x-should-retry": "true"}, True),
        (529, {"x-should-retry": "false"}, False),
    ],
)
def test_which_statuses_are_retried(status, headers, retryable):
    assert failures.of_response(status, headers, b"<html>").retryable is retryable


def test_the_wait_comes_from_retry_after_ms_and_then_retry_after():
    def wait(headers):
        return failures.of_response(429, headers, b"").retry_after

    assert wait({"retry-after-ms": "250", "retry-after": "9"}) == 0.25
    assert wait({"retry-after-ms": "soon", "retry-after": "9"}) == 9
    assert 90 < wait({"retry-after": formatdate(time() + 100, usegmt=True)}) <= 100
    assert wait({"retry-after": "inf"}) is wait({"retry-after": "-1"}) is None


def continued(model, before, pieces, **extra):
    fold = Fold([*START, block_delta(0, "text_delta", before)])
    continuation, request = Continuation(fold.drafts[0]), RawObject('{"max_tokens": 99, "messages": [1]}')
    for name, value in extra.items():
        request.set(name, value)
    continuation.ask(request, model)
    for event in [*START, *(block_delta(0, "text_delta", piece) for piece in pieces), block_stop(0)]:
        for rewritten in continuation.rewrite(event):
            fold.apply(rewritten)
    return request.values["messages"][-1]["role"], fold.text


@pytest.mark.parametrize(
    ("model", "role"),
    [
        *(
            (m, "assistant")
            for m in (
                "claude-haiku-4-5",
                "claude-opus-4-1-20250805",
                "claude-sonnet-4-20250514",
                "claude-3-haiku-20240307",
            )
        ),
        *(
            (m, "user")
            for m in ("claude-sonnet-4-6", "claude-opus-4-10", "claude-haiku-5-5", "my-gateway-alias")
        ),
    ],
)
def test_only_models_up_to_4_5_are_prefilled(model, role):
    assert continued(model, "a", ["b"])[0] == role
    assert continued(model, "a", ["b"], thinking={"type": "enabled"})[0] == "user"


@pytest.mark.parametrize(
    ("model", "before", "pieces", "joined"),
    [
        ("claude-haiku-4-5", "one ", [" two"], "one two"),
        ("claude-haiku-4-5", "one\n", ["\n", "\n", "two"], "one\n\ntwo"),
        ("claude-haiku-4-5", "one\n\n", [" two"], "one\n\ntwo"),
        ("claude-haiku-4-5", "one", [" two"], "one two"),
        ("claude-opus-5", "one tw", ["one", " t", "wo"], "one two"),
        ("claude-opus-5", "one", ["one", " ", "two"], "one two"),
        ("claude-opus-5", "one ", ["one", " ", "two"], "one two"),
        ("claude-opus-5", "one ", ["on", "ly"], "one only"),
        ("claude-opus-5", "one ", ["on"], "one on"),
    ],
)
def test_the_join_loses_and_doubles_nothing_whether_or_not_the_model_repeats(model, before, pieces, joined):
    assert continued(model, before, pieces)[1] == joined


@pytest.mark.parametrize(
    "address",
    [
        "127.0.0.1",
        "10.1.2.3",
        "172.16.0.1",
        "192.168.0.1",
        "169.254.0.1",
        "100.64.0.1",
        "0.0.0.0",
        "224.0.0.1",
        "::1",
        "::",
        "fe80::1",
        "fd00::1",
        "::ffff:10.0.0.1",
        "64:ff9b::a00:1",
        "2002:7f00:1::",
    ],
)
def test_private_addresses_are_not_public(address):
    assert not is_public(address)
    assert is_public("93.184.216.34") and is_public("2606:2800:220:1::1")


def test_a_webhook_url_must_be_https_and_public_unless_its_host_is_allowed():
    settings = Settings.model_construct(
        webhook_secret="set", webhook_allow_hosts=" App.internal , 127.0.0.1:9"
    )
    for url in ("https://example.com/hook", "http://app.internal:81/hook", "http://127.0.0.1:9/"):
        check_webhook_url(url, settings)
    for url in (
        "http://example.com/",
        "https://127.0.0.1/",
        "https://[::1]/",
        "https://localhost/",
        "ftp://app.internal",
        "/hook",
        "https://a\0b",
    ):
        with pytest.raises(InvalidRequest, match="webhook_url"):
            check_webhook_url(url, settings)
    with pytest.raises(InvalidRequest, match="TIDEWIRE_WEBHOOK_SECRET"):
        check_webhook_url("https://example.com/", Settings.model_construct())
