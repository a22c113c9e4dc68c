"""Refuse query parameters that a route doesn't take.

A misspelt filter would otherwise be ignored, and the caller would get, and perhaps delete, everything.
"""

from starlette.requests import Request

from tidewire.errors import InvalidRequest
from tidewire.protocol.jsonio import Json

# A viewer token may come in the address, and Anthropic's SDKs add `beta=true`.
_ALWAYS_TAKEN = ("token", "beta")


def by_operation(document: Json) -> dict[tuple[str, str], dict[str, bool]]:
    """The query parameters that an OpenAPI document lists for each method and path under /v1.

    Each maps to whether it is a list, and so may be given more than once.
    """
    return {
        (method.upper(), path): {
            parameter["name"]: _is_list(parameter["schema"])
            for parameter in operation.get("parameters", ())
            if parameter["in"] == "query"
        }
        for path, operations in document["paths"].items()
        if path.startswith("/v1/")
        for method, operation in operations.items()
    }


def _is_list(schema: Json) -> bool:
    return any(choice.get("type") == "array" for choice in schema.get("anyOf", [schema]))


async def refuse_unknown(request: Request) -> None:
    if not request.scope["query_string"]:
        return
    taken = request.app.state.parameters.get((request.method, request.scope["route"].path_format))
    if taken is None:
        return
    for name in request.query_params:
        if name not in taken and name not in _ALWAYS_TAKEN:
            known = ", ".join(taken) or "none"
            raise InvalidRequest(f"{name[:64]}: unknown parameter; this route takes {known}")
        if len(request.query_params.getlist(name)) > 1 and not taken.get(name):
            raise InvalidRequest(f"{name}: given more than once; give one value")
