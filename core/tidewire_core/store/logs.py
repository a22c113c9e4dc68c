"""Reading logs."""

from collections.abc import Iterable
from typing import NamedTuple

from tidewire.protocol.events import PAGE_BYTES
from tidewire.protocol.fold import Fold
from tidewire.protocol.jsonio import Json, loads
from tidewire_core.generation import cursors
from tidewire_core.store.redis.link import Link
from tidewire_core.store.store import Store


class Page(NamedTuple):
    """`lua/operations/read.lua` explains the kinds."""

    kind: bytes
    entries: bytes
    more: bool
    needs_a_viewer: bool

    def unpack(self) -> tuple[list[Json], bytes]:
        """The events of all entries, and the cursor of the last."""
        rows = [entry.split(b" ", 2) for entry in self.entries.split(b"\n")]
        return loads(b"[%b]" % b",".join(events[1:-1] for _, _, events in rows)), rows[-1][1]


async def read(store: Store, wanted: Iterable[tuple[str, bytes]], link: Link | None = None) -> list[Page]:
    """A page after each (id, cursor), for as many of the first ones as fit one reply."""
    flat = [part for id, cursor in wanted for part in (id.encode(), cursor)]
    return [Page(*page) for page in await store.run("read", {"page_bytes": PAGE_BYTES}, *flat, link=link)]


async def fold_log(store: Store, id: str) -> Fold | None:
    """What a viewer holds by now, or None if the log is gone."""
    fold, cursor = Fold(), cursors.START
    while True:
        (page,) = await read(store, [(id, cursor)])
        if not page.entries:
            return None
        if page.kind == b"reset":
            fold = Fold()
        events, cursor = page.unpack()
        for event in events:
            fold.apply(event)
        if not page.more:
            return fold
