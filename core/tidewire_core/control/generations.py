"""The one reader of generations, and the calls that must agree with it: create and delete.

A generation only ever moves from Redis to the database, and is in both for a while. So every read asks
Redis first and the database second, and can't miss one that moves between the two. Where there is no
database, the second half finds nothing. Where it is away, a read that needs it raises Unavailable.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from itertools import compress
from typing import TYPE_CHECKING

from tidewire.errors import NotFound, SetupError, Unavailable
from tidewire_core.control import pairing, takeover
from tidewire_core.generation.lifecycle import LIVE_STATUSES, STATUSES, Status
from tidewire_core.generation.plan import Plan
from tidewire_core.store import queries, records, revocations
from tidewire_core.store.duties import archiving
from tidewire_core.store.life import creating, ending
from tidewire_core.store.life.creating import Created, NewGeneration, Repeated
from tidewire_core.store.life.idempotency import KeyUse, Lookup
from tidewire_core.store.queries import Listed, ListPage, Place, TreeLink
from tidewire_core.store.records import ID_FORM, Record
from tidewire_core.store.store import Shard, Store

if TYPE_CHECKING:
    from tidewire_core.archive.database import Database
    from tidewire_core.archive.results import Archive, Life

_RECORDS_AT_ONCE = 25
_LINKS_AT_ONCE = _PROMPTS_AT_ONCE = 200
_COUNT_TRIES = 20
_DELETED_AT_ONCE = 500
_ENDED_STATUSES = tuple(status for status in STATUSES if status not in LIVE_STATUSES)


class Generations:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.archive = pairing.open_archive(store)

    @property
    def database(self) -> "Database | None":
        return self.archive.database if self.archive else None

    async def open(self) -> None:
        """At start-up: raises SetupError for the wrong database. A store that is away is checked later."""
        with contextlib.suppress(Unavailable):
            await (
                self.database.open()
                if self.database
                else pairing.in_any_shard(self.store, pairing.check_unpaired)
            )

    async def fetch(self, id: str) -> Record:
        if found := await self._fetch_many([id]):
            return found[0]
        raise NotFound

    async def fetch_plan(self, id: str) -> Plan:
        with contextlib.suppress(NotFound):
            return await records.fetch_plan(self.store, id)
        stored = (
            await archive.plan(id) if ID_FORM.fullmatch(id) and (archive := await self._archive(id)) else None
        )
        if stored is None or not await self._expiries({id: stored.life}):
            raise NotFound
        return records.load_plan(stored.value)

    async def fetch_prompt(self, id: str) -> bytes | None:
        return (await self.fetch_prompts([id]))[0]

    async def fetch_prompts(self, ids: Sequence[str]) -> list[bytes | None]:
        held = await asyncio.gather(*(records.fetch_prompt(self.store, id) for id in ids))
        found = {id: prompt for id, prompt in zip(ids, held, strict=True) if prompt is not None}
        missing = [id for id in ids if id not in found]
        if missing and (archive := await self._archive(missing[0])):
            for start in range(0, len(missing), _PROMPTS_AT_ONCE):
                found |= await archive.prompts(missing[start : start + _PROMPTS_AT_ONCE])
        return [found.get(id) for id in ids]

    async def place_of(self, tenant: str, id: str) -> Place:
        """Where one of a tenant's generations stands, or stood if it has just been deleted or has expired."""
        if record := (await records.fetch_many(self.store, [id])).get(id):
            place: Place | None = Place(record.plan.tenant, record.order, record.tree, record.follows)
        else:
            place = await queries.place_of_gone(self.store, id)
        if place is None and ID_FORM.fullmatch(id) and (archive := await self._archive(id)):
            place = await archive.place(id)
        if place is None or place.tenant != tenant:
            raise NotFound
        return place

    async def newest_first(
        self,
        tenant: str,
        statuses: Sequence[Status],
        filters: Mapping[str, str],
        before: int | None,
        since: int | None = None,
    ) -> AsyncIterator[Record]:
        """`filters` names a conversation, group or customer, the narrowest first.

        It gives those whose order is less than `before`, and no less than `since`.
        """
        async for page in self._pages(tenant, statuses, filters, before, _RECORDS_AT_ONCE):
            ids = [id for id, order in page if order >= (since or 0)]
            async for record in self._fetch_each(ids):
                yield record
            if len(ids) < len(page):
                return

    async def count_group(self, tenant: str, group: str) -> dict[Status, int]:
        """Redis counts a member until the database is known to have it, so none is counted twice."""
        held = await queries.count_group(self.store, tenant, group)
        if (archive := await self._archive(self.store.shards[0])) is None:
            return held.counts
        for _ in range(_COUNT_TRIES):
            archived = await archive.count_group(tenant, group, without=held.moving)
            counted, held = held, await queries.count_group(self.store, tenant, group)
            # A batch that set out meanwhile may have taken members that Redis had counted.
            if held.batches == counted.batches or not any(counted.counts.values()):
                return {status: count + archived[status] for status, count in counted.counts.items()}
        raise Unavailable("The database is too slow to count this group; try again shortly.")

    async def in_conversation(
        self, tenant: str, conversation: str, since: int | None = None, *, recent: bool = False
    ) -> Listed | None:
        """The first generation whose order is `since` or later; by default, the newest.

        `recent` says that the one sought has only just been created, so it can't have left Redis.
        """
        held, is_certain = await queries.in_conversation(self.store, tenant, conversation, since)
        home = queries.home_of_conversation(self.store, tenant, conversation)
        if is_certain or (recent and held) or (archive := await self._archive(home)) is None:
            return held
        filters = {"conversation": conversation}
        found = await archive.listed(tenant, _ENDED_STATUSES, filters, most=1, since=since)
        return min([*found, held] if held else found, key=lambda listed: listed.order, default=None)

    async def branch(self, after: Record | Place) -> AsyncIterator[Record]:
        """The turns that lead to a generation, newest first, without it and without deleted ones."""
        wanted, before = after.follows, after.order
        while wanted and after.tree:
            chain = await self._chain(after.tree, wanted, before)
            async for record in self._fetch_each([link.id for link in chain]):
                yield record
            wanted, before = chain[-1].follows, chain[-1].order

    async def create(self, new: NewGeneration) -> Record:
        """Returns the new generation, once any that it replaces has ended; or the one its key stands for."""
        lookup = None
        while True:
            match await creating.create(self.store, new, lookup):
                case Lookup(as_of):
                    lookup = Lookup(as_of, await self._key_use(new))
                case Repeated(id):
                    return await self.fetch(id)
                case Created(record, cancelling):
                    for id in cancelling:
                        await takeover.see_cancelled(self.store, id)
                    return record

    async def delete(self, id: str) -> None:
        await self._delete_many([id])

    async def delete_all(self, tenant: str, filters: Mapping[str, str]) -> None:
        """Cancel and erase all that a list would show, and end the tokens for its conversations.

        It works a page at a time, so that nothing else waits long.
        """
        # Running work stops first, even if the database is away.
        async for page in self._pages(tenant, LIVE_STATUSES, filters, None, _DELETED_AT_ONCE):
            await self._end_all([id for id, _ in page])
        async for page in self._pages(tenant, STATUSES, filters, None, _DELETED_AT_ONCE):
            ids = [id for id, _ in page]
            # Tokens go first, since nothing would name the conversations if this had to be repeated.
            await revocations.revoke(self.store, tenant, "conversation", await self._conversations_of(ids))
            await self._delete_many(ids)
        async for ids in queries.with_pending_webhooks(self.store, tenant, filters, _DELETED_AT_ONCE):
            await self._delete_many(ids)

    async def _conversations_of(self, ids: Sequence[str]) -> set[str]:
        names = await queries.conversations_of(self.store, ids)
        return names | await self.archive.conversations_of(ids) if self.archive else names

    async def _end_all(self, ids: Sequence[str]) -> None:
        live = await asyncio.gather(*(records.is_live(self.store, id) for id in ids))
        await asyncio.gather(*(takeover.cancel(self.store, id) for id in compress(ids, live)))

    async def _delete_many(self, ids: Sequence[str]) -> None:
        """The database is told before Redis, so that a copy which is on its way there is refused."""
        while ids:
            await self._end_all(ids)
            if archive := await self._archive(ids[0]):
                held = await asyncio.gather(*(archiving.as_deleted(self.store, id) for id in ids))
                await archive.mark_deleted(ids, [deleted for deleted in held if deleted])
            erased = await asyncio.gather(*(ending.erase(self.store, id) for id in ids))
            ids = [id for id, is_erased in zip(ids, erased, strict=True) if not is_erased]

    async def _archive(self, about: str | Shard) -> "Archive | None":
        """A process that started before the others had a database mustn't answer as if there were none.

        It asks a shard that the call needs anyway: the one given, or that of the id.
        """
        if self.archive is None:
            try:
                await pairing.check_unpaired(
                    about if isinstance(about, Shard) else self.store.shard_of(about)
                )
            except SetupError:
                raise Unavailable("This server has yet to be restarted with TIDEWIRE_DATABASE_URL.") from None
        return self.archive

    async def _fetch_many(self, ids: Sequence[str]) -> list[Record]:
        """Those that exist, in the order of `ids`."""
        found = await records.fetch_many(self.store, ids)
        missing = [id for id in ids if id not in found and ID_FORM.fullmatch(id)]
        if missing and (archive := await self._archive(missing[0])):
            stored = await archive.records(missing)
            expiries = await self._expiries({id: life for id, (life, _) in stored.items()})
            found |= {id: Record(id, stored[id][1], expires_ms) for id, expires_ms in expiries.items()}
        return [found[id] for id in ids if id in found]

    async def _fetch_each(self, ids: Sequence[str]) -> AsyncIterator[Record]:
        for start in range(0, len(ids), _RECORDS_AT_ONCE):
            for record in await self._fetch_many(ids[start : start + _RECORDS_AT_ONCE]):
                yield record

    async def _expiries(self, lives: Mapping[str, "Life"]) -> dict[str, int]:
        """When each archived generation expires, leaving out those that have. Redis may extend a tree."""
        trees = await queries.tree_lives(self.store, {life.tree for life in lives.values() if life.tree})
        expiries = {}
        for id, (root, expires_ms) in lives.items():
            live, tree_expires_ms = trees[root] if root else (0, 0)
            expires_ms = max(expires_ms, tree_expires_ms)
            if live or expires_ms > time.time() * 1000:
                expiries[id] = expires_ms
        return expiries

    async def _pages(
        self,
        tenant: str,
        statuses: Sequence[Status],
        filters: Mapping[str, str],
        before: int | None,
        size: int,
    ) -> AsyncIterator[list[Listed]]:
        ended = [status for status in statuses if status in _ENDED_STATUSES]
        home = queries.home_of_conversation(self.store, tenant, filters.get("conversation", ""))
        while True:
            held: list[Listed] = []
            reached = before
            # A second filter can leave Redis's pages nearly empty, so read on until there is a full one.
            while len(held) < size:
                more, reached = await queries.newest_first(
                    self.store, tenant, statuses=statuses, filters=filters, before=reached, most=size
                )
                held += more
                if reached is None:
                    break
            page = ListPage(held, reached)
            if ended and (archive := await self._archive(home)):
                found = await archive.listed(tenant, ended, filters, most=size, before=before)
                page = queries.merge([page, ListPage(found, found[-1].order if len(found) == size else None)])
            # Each shard may have given a full page.
            for start in range(0, len(page.found), size):
                yield page.found[start : start + size]
            if (before := page.next_before) is None:
                return

    async def _chain(self, root: str, wanted: str, before: int) -> list[TreeLink]:
        """The link of `wanted`, which is older than `before`, and some of those that it leads back to."""
        while links := await queries.tree_links(
            self.store, root, before=before, most=_LINKS_AT_ONCE, beside=wanted
        ):
            if chain := follow(links, wanted):
                return chain
            before = links[-1].order
        if (archive := await self._archive(wanted)) and (
            chain := await archive.chain(wanted, _LINKS_AT_ONCE)
        ):
            return chain
        raise NotFound

    async def _key_use(self, new: NewGeneration) -> KeyUse | None:
        archive = await self._archive(creating.place(self.store, new))
        use = await archive.key_use(new.plan.tenant, new.once.key) if archive and new.once else None
        try:
            if use:
                await self.fetch_plan(use.id)
        except NotFound:  # it has expired
            return None
        return use


def follow(links: Sequence[TreeLink], first: str) -> list[TreeLink]:
    """Of links that are newest first, those on the way from `first` towards the root."""
    chain: list[TreeLink] = []
    for link in links:
        if link.id == (chain[-1].follows if chain else first):
            chain.append(link)
    return chain
