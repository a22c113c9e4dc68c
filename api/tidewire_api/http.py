"""JSON in and out, and errors as HTTP."""

import asyncio
import math
from collections.abc import Mapping

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from tidewire.errors import InvalidRequest, TidewireError
from tidewire.protocol.jsonio import RawObject, dumps

SMALL_BODY_BYTES = 64 * 1024
_BODY_SILENCE_S = 30


def reply(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(
        dumps(value), status, {"cache-control": "no-store", **(headers or {})}, "application/json"
    )


def error_reply(error: TidewireError, headers: Mapping[str, str] | None = None) -> Response:
    wait = {} if error.retry_after is None else {"retry-after": str(math.ceil(error.retry_after))}
    return reply(error.body, error.status, {**wait, **(headers or {})})


async def read_object(request: Request, limit: int = SMALL_BODY_BYTES, inner: str | None = None) -> RawObject:
    too_large = TidewireError("request_too_large", f"The body is over the limit of {limit} bytes.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    chunks, size = [], 0
    try:
        async with asyncio.timeout(_BODY_SILENCE_S) as silence:
            async for chunk in request.stream():
                if (size := size + len(chunk)) > limit:
                    raise too_large
                chunks.append(chunk)
                silence.reschedule(asyncio.get_running_loop().time() + _BODY_SILENCE_S)
        return RawObject.parse(b"".join(chunks), inner)
    except (ClientDisconnect, TimeoutError):
        raise InvalidRequest("The body stopped arriving.") from None
    except ValueError as error:
        raise InvalidRequest(f"The body must be a JSON object in UTF-8: {error}") from None
