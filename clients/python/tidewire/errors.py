"""The one family of errors that callers see, over HTTP, the socket and the Python client."""

from typing import Any

STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "conflict_error": 409,
    "request_too_large": 413,
    "idempotency_error": 422,
    "rate_limit_error": 429,
    "queue_limit_error": 429,
    "budget_limit_error": 429,
    "api_error": 500,
    "unavailable_error": 503,
    "timeout_error": 504,
    "overloaded_error": 529,
}


def type_of_status(status: int) -> str:
    """Name an HTTP error whose body doesn't, such as a proxy's."""
    known = (kind for kind, code in STATUS_OF_TYPE.items() if code == status)
    return next(known, "invalid_request_error" if 400 <= status < 500 else "api_error")


class TidewireError(Exception):
    """An error with a stable `type` and a message that says how to mend it.

    `details` holds facts for a program to act on, such as upstream's `error_code`.
    """

    def __init__(
        self,
        type: str,
        message: str,
        *,
        status: int | None = None,
        retry_after: float | None = None,
        details: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.type = type
        self.message = message
        self.status = status or STATUS_OF_TYPE.get(type, 500)
        self.retry_after = retry_after
        self.details = details

    def __reduce__(self) -> tuple[Any, ...]:
        """Exceptions are pickled by calling their class with `args`, which these classes don't take."""
        return _rebuild, (self.__class__, self.message), self.__dict__

    @property
    def detail(self) -> dict[str, Any]:
        details = {} if self.details is None else {"details": self.details}
        return {"type": self.type, "message": self.message, **details}

    @property
    def body(self) -> dict[str, Any]:
        return {"type": "error", "error": self.detail}


def _rebuild(kind: type[TidewireError], message: str) -> TidewireError:
    return kind.__new__(kind, message)


class InvalidRequest(TidewireError):
    def __init__(self, message: str) -> None:
        super().__init__("invalid_request_error", message)


class NotFound(TidewireError):
    def __init__(self) -> None:
        super().__init__("not_found_error", "No such generation: the id is wrong, expired or deleted.")


class Unavailable(TidewireError):
    def __init__(self, message: str) -> None:
        super().__init__("unavailable_error", message, retry_after=1)


class SetupError(Exception):
    """The process can't start as it is configured."""
