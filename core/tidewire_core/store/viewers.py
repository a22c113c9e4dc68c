"""What servers report about their viewers."""

from collections.abc import Iterable

from tidewire_core.store.store import Store


async def note_watched(store: Store, ids: Iterable[str], *, slack_ms: int) -> None:
    """Put off the cancel that `on_unwatched` asks for. `slack_ms` is the time until the next such call."""
    await store.run("watched", {"slack_ms": slack_ms}, *ids, link=store.frame_link)


async def report_count(store: Store, server: str, viewers: int) -> None:
    await store.run("report_viewers", {"name": server, "viewers": viewers}, link=store.frame_link)
