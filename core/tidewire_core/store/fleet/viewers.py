"""What servers report about their viewers."""

import asyncio
from collections.abc import Iterable

from tidewire_core.store.store import Shard, Store


async def note_watched(store: Store, ids: Iterable[str], *, slack_ms: int) -> None:
    """Put off the cancel that `on_unwatched` asks for. `slack_ms` is the time until the next such call."""
    by_shard: dict[Shard, list[str]] = {}
    for id in ids:
        by_shard.setdefault(store.shard_of(id), []).append(id)
    params = {"slack_ms": slack_ms}
    await asyncio.gather(
        *(shard.run("watched", params, *its, link=shard.frame_link) for shard, its in by_shard.items())
    )


async def report_count(store: Store, server: str, viewers: int) -> None:
    shard = store.home_of(server)
    await shard.run("report_viewers", {"name": server, "viewers": viewers}, link=shard.frame_link)
