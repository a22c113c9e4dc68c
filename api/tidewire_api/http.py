"""JSON replies, and errors as HTTP."""

import math
from collections.abc import Mapping

from starlette.responses import Response

from tidewire.errors import TidewireError
from tidewire.protocol.jsonio import dumps


def reply(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return reply_encoded(dumps(value), status, headers)


def reply_encoded(json: bytes, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json, status, {"cache-control": "no-store", **(headers or {})}, "application/json")


def error_reply(error: TidewireError, headers: Mapping[str, str] | None = None) -> Response:
    wait = {} if error.retry_after is None else {"retry-after": str(math.ceil(error.retry_after))}
    return reply(error.body, error.status, {**wait, **(headers or {})})
