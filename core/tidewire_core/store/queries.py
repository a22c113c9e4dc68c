"""Finding generations: lists, groups, conversations and trees."""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from tidewire.protocol.jsonio import loads
from tidewire_core.generation.lifecycle import STATUSES, Status
from tidewire_core.store.store import Shard, Store


class Listed(NamedTuple):
    id: str
    order: int


class ListPage(NamedTuple):
    found: list[Listed]
    next_before: int | None  # where to go on from, or None at the end


class Place(NamedTuple):
    """Where a generation stands, or stood, in its tenant's lists and in its tree."""

    tenant: str
    order: int
    tree: str | None
    follows: str | None


class TreeLink(NamedTuple):
    id: str
    order: int
    follows: str | None


class GroupCount(NamedTuple):
    counts: dict[Status, int]  # of the members that the database isn't yet known to have
    moving: list[str]  # those of them that it may have all the same
    batches: list[int]  # each shard's changes whenever others set out


class InConversation(NamedTuple):
    found: Listed | None
    is_certain: bool  # the database can have no better answer


class TreeLife(NamedTuple):
    """What Redis knows of a tree. With none of it in Redis, both are 0."""

    live: int
    expires_ms: int


def merge(pages: Iterable[ListPage]) -> ListPage:
    """One page from several that began at the same place. It goes only as far back as all have looked."""
    pages = list(pages)
    oldest = max(page.next_before or 0 for page in pages)
    found = {listed for page in pages for listed in page.found if listed.order >= oldest}
    return ListPage(sorted(found, key=lambda listed: -listed.order), oldest or None)


def home_of_conversation(store: Store, tenant: str, conversation: str) -> Shard:
    return store.home_of(f"{tenant}:{conversation}")


async def newest_first(
    store: Store,
    tenant: str,
    *,
    statuses: Sequence[Status],
    filters: Mapping[str, str],
    before: int | None,
    most: int,
) -> ListPage:
    """`filters` names a conversation, group or customer, the narrowest first.

    It looks at `most` entries of the first filter, so with a second one a page may hold fewer, or none.
    """
    params = {
        "tenant": tenant,
        "statuses": statuses,
        "scopes": [f"{name}:{value}" for name, value in filters.items()] or ["all"],
        "before": "+inf" if before is None else str(before),
        "count": most,
    }
    conversation = filters.get("conversation")
    shards = [home_of_conversation(store, tenant, conversation)] if conversation else store.shards
    replies = await asyncio.gather(*(shard.run("list", params) for shard in shards))
    return merge(
        ListPage([Listed(id.decode(), int(order)) for id, order in found], int(next_before) or None)
        for found, next_before in replies
    )


async def count_group(store: Store, tenant: str, group: str) -> GroupCount:
    replies = await store.on_each(lambda shard: shard.run("count_group", {"tenant": tenant, "group": group}))
    totals = map(sum, zip(*(counts for counts, _, _ in replies), strict=True))
    return GroupCount(
        dict(zip(STATUSES, totals, strict=True)),
        [id.decode() for _, moving, _ in replies for id in moving],
        [int(batch) for _, _, batch in replies],
    )


async def in_conversation(store: Store, tenant: str, conversation: str, since: int | None) -> InConversation:
    """The first generation whose order is `since` or later; with None, the newest."""
    params = {"tenant": tenant, "conversation": conversation, "from": None if since is None else str(since)}
    found, is_certain = await home_of_conversation(store, tenant, conversation).run("in_conversation", params)
    return InConversation(Listed(found[0].decode(), int(found[1])) if found else None, bool(is_certain))


async def conversations_of(store: Store, ids: Sequence[str]) -> set[str]:
    """Of those generations that Redis holds."""
    shards = map(store.shard_of, ids)
    reads = (
        shard.link.call("HGET", shard.keys("record", id=id), "plan")
        for id, shard in zip(ids, shards, strict=True)
    )
    return {
        name for plan in await asyncio.gather(*reads) if plan and (name := loads(plan).get("conversation"))
    }


async def with_pending_webhooks(
    store: Store, tenant: str, filters: Mapping[str, str], most: int
) -> AsyncIterator[list[str]]:
    """Pages of the generations that match, and have a webhook to deliver. It may outlast their results."""
    for shard in store.shards:
        link, cursor = shard.bulk_link, b""
        while cursor != b"0":
            cursor, flat = await link.call("ZSCAN", shard.keys("webhooks"), cursor or 0, "COUNT", most)
            deliveries = [delivery.decode() for delivery in flat[::2]]
            reads = (
                link.call("HMGET", shard.keys("webhook", id=id), "tenant", "options") for id in deliveries
            )
            yield [
                delivery.partition(".")[0]
                for delivery, (owner, options) in zip(deliveries, await asyncio.gather(*reads), strict=True)
                if owner == tenant.encode() and filters.items() <= loads(options).items()
            ]


async def tree_lives(store: Store, roots: Collection[str]) -> dict[str, TreeLife]:
    homes = {root: store.shard_of(root) for root in roots}
    reads = (
        home.link.call("HMGET", home.keys("tree", root=root), "live", "expires")
        for root, home in homes.items()
    )
    return {
        root: TreeLife(int(live or 0), int(expires_ms or 0))
        for root, (live, expires_ms) in zip(homes, await asyncio.gather(*reads), strict=True)
    }


async def tree_links(
    store: Store, root: str, *, before: int, most: int, beside: str | None = None
) -> list[TreeLink]:
    """The links of a tree that are older than an order, newest first. Deleted members have one too.

    They are those in the shard of the member `beside`, which is the root by default.
    """
    shard = store.shard_of(beside or root)
    flat = await shard.link.call(
        "ZREVRANGEBYSCORE",
        shard.keys("links", root=root),
        f"({before}",
        "-inf",
        "WITHSCORES",
        "LIMIT",
        0,
        most,
    )
    links = []
    for member, order in zip(flat[::2], flat[1::2], strict=True):
        id, _, follows = member.decode().partition(" ")
        links.append(TreeLink(id, int(order), follows or None))
    return links


async def place_of_gone(store: Store, id: str) -> Place | None:
    """Where a generation stood, for 15 minutes after it was deleted or expired."""
    shard = store.shard_of(id)
    if (stored := await shard.link.call("HGET", shard.keys("gone"), id)) is None:
        return None
    place = loads(stored)
    return Place(place["tenant"], int(place["order"]), place.get("tree"), place.get("follows"))
