"""Class upstream's errors, whether they come as a status or as an event, in anyone's shape. No I/O.

Each error is given the HTTP status that it stands for, and that status decides whether to try again.
"""

import html
import re
from collections.abc import Mapping
from typing import Any

import httpx

from tidewire.errors import STATUS_OF_TYPE, type_of_status
from tidewire.protocol.jsonio import Json, dumps, parse
from tidewire_core.generation.recovery import Failure
from tidewire_worker.http.retry_after import retry_after_s

_MESSAGE_CHARS = 2000
_DETAILS_BYTES = 8 * 1024
_MARKUP = re.compile(r"<(script|style)\b.*?(?:</\1>|$)|<[^<>]*>", re.DOTALL | re.IGNORECASE)
_WRAPPERS = ("error", "errors", "detail")
_WORDS = ("message", "Message", "msg", "error_description", "error", "detail", "title")
_CODES = ("code", "status", "status_code", "statusCode", "type", "__type")
# Where `type_of_status` would name one of Tidewire's own errors, or none that fits.
_TYPE_OF_STATUS: dict[int | None, str] = {408: "timeout_error", 422: "invalid_request_error"}

# What other providers call their errors, in lower case, and the status that each stands for.
_STATUS_OF_NAME = STATUS_OF_TYPE | {
    # Amazon Bedrock
    "validationexception": 400,
    "accessdeniedexception": 403,
    "resourcenotfoundexception": 404,
    "modeltimeoutexception": 408,
    "throttlingexception": 429,
    "servicequotaexceededexception": 429,
    "internalserverexception": 500,
    "modelerrorexception": 500,
    "modelstreamerrorexception": 500,
    "modelnotreadyexception": 529,
    "serviceunavailableexception": 529,
    # Google
    "invalid_argument": 400,
    "failed_precondition": 400,
    "unauthenticated": 401,
    "permission_denied": 403,
    "not_found": 404,
    "resource_exhausted": 429,
    "internal": 500,
    "deadline_exceeded": 504,
    "unavailable": 529,
    # OpenAI, and the servers that follow it
    "context_length_exceeded": 400,
    "exceed_context_size_error": 400,
    "content_filter": 400,
    "invalid_api_key": 401,
    "insufficient_quota": 402,
    "model_not_found": 404,
    "rate_limit_exceeded": 429,
    "server_error": 500,
    "server_is_overloaded": 529,
}


def of_body(body: bytes, status: int | None = None, *, name: str = "") -> Failure:
    try:
        data = parse(body)
    except ValueError:  # a 413, or a proxy's own page
        data = body.decode(errors="replace")
    return of_error(data, status, name=name)


def of_response(status: int, headers: Mapping[str, str], body: bytes) -> Failure:
    failure = of_body(body, status, name=headers.get("x-amzn-errortype", "").partition(":")[0])
    failure.retry_after = retry_after_s(headers)
    if (verdict := headers.get("x-should-retry")) in ("true", "false"):
        failure.retryable = verdict == "true"
    return failure


def of_error(data: Any, status: int | None = None, *, name: str = "") -> Failure:
    """`data` is the whole body or event. An error that nothing classes is not tried again."""
    layers = _layers(data)
    error = layers[-1] if layers else {}
    codes = [name, *(layer.get(field) for layer in reversed(layers) for field in _CODES)]
    stands_for = _status_meant(codes, status)
    kind = error.get("type")
    if (
        len(layers) > 1
        and layers[0].get("type") == "error"
        and isinstance(kind, str)
        and kind.endswith("_error")
    ):
        # Anthropic's own shape keeps its type, and a new type is taken for a fault of the server.
        kind, stands_for = kind[:100], stands_for or 500
    else:
        kind = _TYPE_OF_STATUS.get(stands_for) or type_of_status(stands_for or 500)

    details = error.get("details")
    if not isinstance(details, dict) or len(dumps(details)) > _DETAILS_BYTES:
        details = None
    spent = details is not None and str(details.get("error_code")).endswith("spend_limit_reached")
    retryable = not spent and stands_for is not None and _is_transient(stands_for)
    overload = retryable and (stands_for in (429, 529) or kind == "overloaded_error")
    message = _words(data, layers) or (
        f"Upstream answered with HTTP {status}." if status else "Upstream sent an error."
    )
    return Failure("refused", kind, message[:_MESSAGE_CHARS], retryable, overload, details=details)


def of_network(error: BaseException) -> Failure:
    # Our transport's sentences hold no URL. Any other exception's text might, and with it a proxy's password.
    said = str(error) if isinstance(error, httpx.TransportError) else ""
    cause = said.rstrip(".") or type(error.__cause__ or error).__name__
    return Failure("broken", "upstream_connection_error", f"The connection to upstream failed: {cause}.")


def unfit(reason: str) -> Failure:
    """The route can't carry this request, which was therefore never sent."""
    return Failure("unfit", "invalid_request_error", reason, retryable=False)


def _layers(data: Any) -> list[Json]:
    """The objects that an error is wrapped in, outermost first."""
    if isinstance(data, list) and data:
        data = data[0]
    if not isinstance(data, dict):
        return []
    inner = (_layers(data.get(field)) for field in _WRAPPERS)
    return [data, *next(filter(None, inner), [])]


def _is_transient(status: int) -> bool:
    return status in (408, 409, 429) or status >= 500


def _status_meant(codes: list[Any], status: int | None) -> int | None:
    """A body can say more than its status: gateways answer 500 for what the model's server refused."""
    named = [_STATUS_OF_NAME[word] for code in codes if (word := str(code).lower()) in _STATUS_OF_NAME]
    numbered = [int(code) for code in codes if re.fullmatch(r"[45][0-9][0-9]", str(code))]
    meant = min(named + numbered, default=None, key=_is_transient)  # the first that says "don't", if any does
    if status is None or status < 300:
        return meant
    # A refusal stays one, unless its body names a quota or, as in Bedrock's 424, a fault of the model.
    if meant and (status >= 500 or status == 424 or meant in (402, 429, 529)) and status != 529:
        return meant
    return status


def _words(data: Any, layers: list[Json]) -> str:
    for layer in reversed(layers):
        for field in _WORDS:
            if isinstance(words := layer.get(field), str) and words.strip():
                return words
    if not isinstance(data, str):
        return dumps(data).decode() if data else ""
    if data.lstrip().startswith("<"):
        data = html.unescape(_MARKUP.sub(" ", data))
    return " ".join(data.split())
