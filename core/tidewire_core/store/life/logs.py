"""Appending to logs, and reading them."""

from collections.abc import Iterable
from enum import Enum
from itertools import chain
from typing import NamedTuple, cast

from tidewire.protocol.events import PAGE_BYTES
from tidewire.protocol.fold import Fold
from tidewire.protocol.jsonio import Json, loads
from tidewire_core.generation import cursors
from tidewire_core.store.store import Shard, Store


class Frame(NamedTuple):
    id: bytes
    token: bytes
    seq: int
    entry: bytes


class PageKind(Enum):
    FRAMES = b"frames"  # the entries that follow the cursor
    RESET = b"reset"  # the cursor isn't in the log, so these are its first entries
    RESULT = b"result"  # the generation has ended, and its log is gone
    MISSING = b"missing"  # Redis has no such generation


class Page(NamedTuple):
    kind: PageKind
    entries: bytes
    more: bool
    needs_a_viewer: bool

    def unpack(self) -> tuple[list[Json], bytes]:
        """The events of all entries, and the cursor of the last."""
        rows = [entry.split(b" ", 2) for entry in self.entries.split(b"\n")]
        return loads(b"[%b]" % b",".join(events[1:-1] for _, _, events in rows)), rows[-1][1]


async def append(shard: Shard, frames: Iterable[Frame]) -> set[bytes]:
    """Log and publish frames. Returns the tokens whose claim is gone, or whose log has lost frames."""
    fields = cast(Iterable[bytes | int], chain.from_iterable(frames))
    return set(await shard.run("append", {}, *fields, link=shard.frame_link))


async def read(shard: Shard, wanted: Iterable[tuple[str, bytes]]) -> list[Page]:
    """A page after each (id, cursor), for as many of the first ones as fit one reply."""
    flat = [part for id, cursor in wanted for part in (id.encode(), cursor)]
    pages = await shard.run("read", {"page_bytes": PAGE_BYTES}, *flat, link=shard.bulk_link)
    return [Page(PageKind(kind), entries, bool(more), bool(needed)) for kind, entries, more, needed in pages]


async def fold_log(store: Store, id: str) -> Fold | None:
    """What a viewer holds by now, or None if the log is gone."""
    fold, cursor = Fold(), cursors.START
    while True:
        (page,) = await read(store.shard_of(id), [(id, cursor)])
        if not page.entries:
            return None
        if page.kind is PageKind.RESET:
            fold = Fold()
        events, cursor = page.unpack()
        for event in events:
            fold.apply(event)
        if not page.more:
            return fold
