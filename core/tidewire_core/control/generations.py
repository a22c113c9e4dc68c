"""The one reader of generations, and the calls that must agree with it: create and delete."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence

from tidewire.errors import NotFound
from tidewire_core.control import takeover
from tidewire_core.generation.lifecycle import Status
from tidewire_core.generation.plan import Plan
from tidewire_core.store import creating, ending, queries, records
from tidewire_core.store.creating import NewGeneration, Repeated
from tidewire_core.store.queries import Listed, Place
from tidewire_core.store.records import Record
from tidewire_core.store.store import Store

_RECORDS_AT_ONCE = 25
_LINKS_AT_ONCE = 200


class Generations:
    def __init__(self, store: Store) -> None:
        self.store = store

    async def fetch(self, id: str) -> Record:
        return await records.fetch(self.store, id)

    async def fetch_plan(self, id: str) -> Plan:
        return await records.fetch_plan(self.store, id)

    async def fetch_prompt(self, id: str) -> bytes | None:
        return await records.fetch_prompt(self.store, id)

    async def fetch_prompts(self, ids: Sequence[str]) -> list[bytes | None]:
        return await asyncio.gather(*map(self.fetch_prompt, ids))

    async def place_of(self, tenant: str, id: str) -> Place:
        """Where one of a tenant's generations stands, or stood if it has just been deleted or has expired."""
        if record := (await records.fetch_many(self.store, [id])).get(id):
            place: Place | None = Place(record.plan.tenant, record.order, record.tree, record.follows)
        else:
            place = await queries.place_of_gone(self.store, id)
        if place is None or place.tenant != tenant:
            raise NotFound
        return place

    async def newest_first(
        self, tenant: str, statuses: Sequence[Status], filters: Mapping[str, str], before: int | None
    ) -> AsyncIterator[Record]:
        """`filters` names a conversation, group or customer, the narrowest first. `before` is an order."""
        while True:
            page = await queries.newest_first(
                self.store, tenant, statuses=statuses, filters=filters, before=before, most=_RECORDS_AT_ONCE
            )
            for record in (await records.fetch_many(self.store, [id for id, _ in page.found])).values():
                yield record
            if (before := page.next_before) is None:
                return

    async def count_group(self, tenant: str, group: str) -> dict[Status, int]:
        return await queries.count_group(self.store, tenant, group)

    async def in_conversation(
        self, tenant: str, conversation: str, since: int | None = None
    ) -> Listed | None:
        """The first generation whose order is `since` or later; by default, the newest."""
        return await queries.in_conversation(self.store, tenant, conversation, since)

    async def branch(self, after: Record | Place) -> AsyncIterator[Record]:
        """The turns that lead to a generation, newest first, without it and without deleted ones."""
        wanted, before = after.follows, after.order
        while wanted and after.tree:
            links = await queries.tree_links(self.store, after.tree, before=before, most=_LINKS_AT_ONCE)
            if not links:
                raise NotFound
            ids = []
            for link in links:
                if link.id == wanted:
                    ids.append(link.id)
                    wanted = link.follows
            before = links[-1].order
            for start in range(0, len(ids), _RECORDS_AT_ONCE):
                for record in (
                    await records.fetch_many(self.store, ids[start : start + _RECORDS_AT_ONCE])
                ).values():
                    yield record

    async def create(self, new: NewGeneration) -> Record:
        """Returns the new generation, once any that it replaces has ended; or the one its key stands for."""
        created = await creating.create(self.store, new)
        if isinstance(created, Repeated):
            return await self.fetch(created.id)
        for id in created.cancelling:
            await takeover.see_cancelled(self.store, id)
        return created.record

    async def delete(self, id: str) -> None:
        while not await ending.erase(self.store, id):
            await takeover.cancel(self.store, id)
