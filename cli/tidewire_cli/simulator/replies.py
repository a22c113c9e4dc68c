"""JSON in and out."""

from collections.abc import Callable

from aiohttp import web

from tidewire.errors import InvalidRequest
from tidewire.protocol.jsonio import Json, dumps, parse


def reply(value: object, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(
        body=dumps(value), status=status, headers={"content-type": "application/json", **(headers or {})}
    )


async def read_object(request: web.Request) -> Json:
    try:
        return dict(parse(await request.read()))
    except (ValueError, TypeError):
        raise InvalidRequest("The request body is not a JSON object.") from None


def page_of(ids: list[str], request: web.Request, describe: Callable[[str], Json]) -> Json:
    query = request.query
    if not query.get("limit", "20").isdecimal() or not 1 <= (limit := int(query.get("limit", "20"))) <= 1000:
        raise InvalidRequest("limit: must be from 1 to 1000")
    if (before := query.get("before_id")) in ids:
        ids = ids[: ids.index(before)]
        page = ids[-limit:]
    else:
        ids = ids[ids.index(after) + 1 :] if (after := query.get("after_id")) in ids else ids
        page = ids[:limit]
    first, last = (page[0], page[-1]) if page else (None, None)
    return {"data": [*map(describe, page)], "has_more": len(ids) > limit, "first_id": first, "last_id": last}
