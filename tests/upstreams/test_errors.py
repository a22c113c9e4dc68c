"""Errors in any provider's shape."""

import json

import pytest

from tests.harness.system import request
from tidewire_worker.upstreams.failures import of_error, of_response

WORDS = "The prompt is too long."


def anthropic(kind, **more):
    return {"type": "error", "error": {"type": kind, "message": WORDS, **more}}


def verdict(failure):
    return failure.type, "cool down" if failure.overload else "retry" if failure.retryable else "fail"


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (400, {"message": WORDS}, ("invalid_request_error", "fail")),
        (400, {"error": WORDS}, ("invalid_request_error", "fail")),
        (400, WORDS, ("invalid_request_error", "fail")),
        (422, {"detail": [{"loc": ["body"], "msg": WORDS}]}, ("invalid_request_error", "fail")),
        (403, {"Message": WORDS}, ("permission_error", "fail")),
        (401, {"errors": [{"code": 10000, "message": WORDS}]}, ("authentication_error", "fail")),
        (
            429,
            [{"error": {"code": 429, "message": WORDS, "status": "RESOURCE_EXHAUSTED"}}],
            ("rate_limit_error", "cool down"),
        ),
        (
            503,
            {"error": {"code": 503, "message": WORDS, "status": "UNAVAILABLE"}},
            ("overloaded_error", "cool down"),
        ),
        (429, {"error": {"message": WORDS, "code": "insufficient_quota"}}, ("billing_error", "fail")),
        (
            429,
            {"error": {"message": WORDS, "type": "invalid_request_error"}},
            ("rate_limit_error", "cool down"),
        ),
        (
            500,
            {"error": {"message": WORDS, "code": "400", "type": "None"}},
            ("invalid_request_error", "fail"),
        ),
        (
            500,
            {"error": {"message": WORDS, "code": 400, "type": "server_error"}},
            ("invalid_request_error", "fail"),
        ),
        (
            500,
            {"error": {"message": WORDS, "type": "exceed_context_size_error"}},
            ("invalid_request_error", "fail"),
        ),
        (500, {"error": {"message": WORDS, "type": "server_error"}}, ("api_error", "retry")),
        (502, f"<html><style>p {{}}</style><p>{WORDS}</p></html>", ("api_error", "retry")),
        (529, anthropic("overloaded_error"), ("overloaded_error", "cool down")),
        (
            429,
            anthropic("rate_limit_error", details={"error_code": "org_spend_limit_reached"}),
            ("rate_limit_error", "fail"),
        ),
        (None, {"error": WORDS}, ("api_error", "fail")),
        (None, WORDS, ("api_error", "fail")),
        (None, {"error": {"message": WORDS, "code": 400}}, ("invalid_request_error", "fail")),
        (None, {"error": {"message": WORDS, "code": 502}}, ("api_error", "retry")),
        (
            None,
            {"type": "error", "error": {"type": "throttlingException", "message": WORDS}},
            ("rate_limit_error", "cool down"),
        ),
        (None, anthropic("validationException"), ("invalid_request_error", "fail")),
        (None, anthropic("brand_new_error"), ("brand_new_error", "retry")),
    ],
)
def test_an_error_keeps_its_words_and_is_tried_again_only_if_it_says_so(status, body, expected):
    text = body if isinstance(body, str) else json.dumps(body)
    failure = of_response(status, {}, text.encode()) if status else of_error(body)
    assert (failure.message, verdict(failure)) == (WORDS, expected)


@pytest.mark.parametrize(
    ("status", "name", "expected"),
    [
        (400, "ValidationException:http://internal.amazon.com/", ("invalid_request_error", "fail")),
        (400, "ServiceQuotaExceededException", ("rate_limit_error", "cool down")),
        (408, "ModelTimeoutException", ("timeout_error", "retry")),
        (424, "ModelStreamErrorException", ("api_error", "retry")),
        (429, "ModelNotReadyException", ("overloaded_error", "cool down")),
        (503, "ServiceUnavailableException", ("overloaded_error", "cool down")),
    ],
)
def test_bedrock_names_its_errors_in_a_header(status, name, expected):
    assert verdict(of_response(status, {"x-amzn-errortype": name}, b'{"message": "No."}')) == expected


def test_details_and_the_wait_are_kept():
    body = json.dumps(anthropic("rate_limit_error", details={"error_code": "slow_down"})).encode()
    failure = of_response(429, {"retry-after": "7"}, body)
    assert (failure.details, failure.retry_after) == ({"error_code": "slow_down"}, 7)


def test_an_error_with_no_known_field_is_shown_whole():
    assert of_response(400, {}, b'{"fault": "No."}').message == '{"fault":"No."}'


@pytest.mark.parametrize(
    "script",
    [
        {"faults": [{"status": 400, "body": json.dumps({"message": WORDS})}]},
        {"faults": [{"status": 500, "body": json.dumps({"error": {"code": 400, "message": WORDS}})}]},
        {"sse": f"event: error\ndata: {json.dumps({'error': WORDS})}\n\n"},
        {"sse": json.dumps({"detail": WORDS})},
    ],
)
async def test_a_generation_fails_once_with_upstreams_own_words(api, script):
    done = await api.run(request(**script))
    assert (done["status"], done["error"]["message"], len(done["attempts"])) == ("failed", WORDS, 1)
