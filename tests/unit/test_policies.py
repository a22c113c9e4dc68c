"""Decisions that are pure functions."""

from email.utils import formatdate
from time import time

import pytest

from tidewire.errors import InvalidRequest
from tidewire_core.service.settings import Settings
from tidewire_core.service.targets import check_webhook_url, is_public
from tidewire_worker.upstreams import failures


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
