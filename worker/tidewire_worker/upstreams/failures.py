"""Class upstream's errors, whether they come as a status or as an event. No I/O."""

import contextlib
import math
import time
from collections.abc import Callable, Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from tidewire.errors import STATUS_OF_TYPE, type_of_status
from tidewire.protocol.jsonio import parse
from tidewire_core.generation.recovery import Failure

_MESSAGE_CHARS = 2000


def of_response(status: int, headers: Mapping[str, str], body: bytes) -> Failure:
    try:
        error = parse(body)["error"]
    except (ValueError, KeyError, TypeError):
        error = None  # a 413, or a proxy's own page
    failure = of_error(error, status)
    failure.retry_after = _retry_after(headers)
    if (verdict := headers.get("x-should-retry")) in ("true", "false"):
        failure.retryable = verdict == "true"
    return failure


def of_error(error: Any, status: int | None = None) -> Failure:
    """An error without a status is classed by the status that its type stands for."""
    error = error if isinstance(error, dict) else {}
    kind, message, details = error.get("type"), error.get("message"), error.get("details")
    if not isinstance(kind, str):
        kind = type_of_status(status or 500)
    if not isinstance(message, str):
        message = f"Upstream answered with HTTP {status}." if status else "Upstream sent an error."
    status = status or STATUS_OF_TYPE.get(kind, 500)
    spent = isinstance(details, dict) and str(details.get("error_code")).endswith("spend_limit_reached")
    retryable = not spent and (status in (408, 409, 429) or status >= 500)
    overload = retryable and (status in (429, 529) or kind == "overloaded_error")
    return Failure("refused", kind[:100], message[:_MESSAGE_CHARS], retryable, overload)


def of_network(error: BaseException) -> Failure:
    # The exception's own text can hold the URL, and with it a proxy's password.
    cause = type(error.__cause__ or error).__name__
    return Failure("broken", "upstream_connection_error", f"The connection to upstream failed ({cause}).")


def _retry_after(headers: Mapping[str, str]) -> float | None:
    readings: tuple[Callable[[], float], ...] = (
        lambda: float(headers["retry-after-ms"]) / 1000,
        lambda: float(headers["retry-after"]),
        lambda: parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(),
    )
    for reading in readings:
        with contextlib.suppress(KeyError, ValueError, OverflowError):
            if 0 < (seconds := reading()) < math.inf:
                return seconds
    return None
