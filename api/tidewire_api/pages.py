"""Pages of generations, limited both in number and in bytes."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Annotated, NamedTuple

from fastapi import Query, Response

from tidewire.errors import InvalidRequest, NotFound
from tidewire.protocol.jsonio import Json, dumps
from tidewire_api.context import Context
from tidewire_api.http import reply_encoded
from tidewire_core.store.queries import Place
from tidewire_core.store.records import Record

Limit = Annotated[int, Query(ge=1, le=1000)]
DEFAULT_LIMIT = 20

# A page is at most 16 MiB; the rest is room for its commas and its other fields.
_ITEM_BYTES = 16 * 1024 * 1024 - 2048


class Page(NamedTuple):
    items: dict[str, bytes]  # the JSON for each generation, by id
    has_more: bool

    def reply(self, *, reverse: bool = False, **more: object) -> Response:
        items = reversed(self.items.values()) if reverse else self.items.values()
        rest = dumps({"has_more": self.has_more, **more}).removeprefix(b"{")
        return reply_encoded(b'{"data":[%b],%b' % (b",".join(filter(None, items)), rest))


async def fill(
    records: AsyncIterator[Record], limit: int, show: Callable[[Record], Awaitable[list[Json]]]
) -> Page:
    """`show` gives what stands in `data` for one generation. The first is taken however large it is."""
    items: dict[str, bytes] = {}
    size = 0
    async for record in records:
        if len(items) == limit:
            return Page(items, has_more=True)
        encoded = b",".join(map(dumps, await show(record)))
        size += len(encoded)
        if items and size > _ITEM_BYTES:
            return Page(items, has_more=True)
        items[record.id] = encoded
    return Page(items, has_more=False)


async def place_of(context: Context, tenant: str, id: str, parameter: str) -> Place:
    try:
        return await context.generations.place_of(tenant, id.strip())
    except NotFound:
        raise InvalidRequest(f"{parameter}: no such generation; pass an id from the page you have") from None
