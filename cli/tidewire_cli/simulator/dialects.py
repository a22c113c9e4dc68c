"""How each cloud's route differs from Anthropic's own: what it takes, and how it words an error."""

from collections.abc import Callable

from aiohttp import web

from tidewire.errors import InvalidRequest
from tidewire.protocol.fold import without
from tidewire.protocol.jsonio import Json

_AWS_ERRORS = {
    400: "ValidationException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    424: "ModelErrorException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
}
_GOOGLE_ERRORS = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}


class Dialect:
    """Anthropic's own, which Foundry shares."""

    request_id_header = "request-id"
    is_gateway = False

    def read(self, body: Json, request: web.Request) -> Json:
        """The Messages request that a body stands for."""
        return body

    def error(self, status: int, error: Json) -> tuple[object, int, dict[str, str]]:
        """The body, status and headers of an error."""
        return {"type": "error", "error": error}, status, {}

    def whole(self, message: Json) -> Json:
        return message

    def renderer(self, body: Json) -> Callable[[bytes], bytes] | None:
        """What turns each Messages event of one stream into this dialect's, if they differ."""
        return None


def without_529(status: int) -> int:
    return 503 if status == 529 else status


class Bedrock(Dialect):
    request_id_header = "x-amzn-requestid"

    def error(self, status: int, error: Json) -> tuple[object, int, dict[str, str]]:
        name = _AWS_ERRORS.get(status := without_529(status), "InternalServerException")
        return {"message": error.get("message")}, status, {"x-amzn-errortype": name}


class Vertex(Dialect):
    def read(self, body: Json, request: web.Request) -> Json:
        if "anthropic_version" not in body:
            raise InvalidRequest("anthropic_version: Field required")
        if not (model := request.match_info.get("model")):
            return body
        if "model" in body:
            raise InvalidRequest("model: Extra inputs are not permitted")
        return {**without(body, ("anthropic_version",)), "model": model}

    def error(self, status: int, error: Json) -> tuple[object, int, dict[str, str]]:
        name = _GOOGLE_ERRORS.get(status := without_529(status), "INTERNAL")
        return [{"error": {"code": status, "message": error.get("message"), "status": name}}], status, {}


def bedrock_or_foundry(body: Json) -> Dialect:
    """The two have the same path. Only Bedrock puts `anthropic.` in its models' names."""
    return Bedrock() if "anthropic." in str(body.get("model")) else Dialect()
