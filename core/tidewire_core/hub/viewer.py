"""A viewer is a cursor and a way to write. It has no queue: what it misses, it gets from the log."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tidewire.errors import TidewireError
from tidewire.protocol.jsonio import dumps
from tidewire_core.generation.views import Sight

Write = Callable[[bytes], object]


class Style(NamedTuple):
    """How frames are turned into bytes. Viewers of one style share one encoding of each frame."""

    wrap: Callable[[bytes, bytes], bytes]  # (cursor, the frame's JSON) -> bytes for the transport
    sight: Sight
    conversation: str | None = None

    def encode(self, id: bytes, cursor: bytes, events: bytes) -> bytes:
        events = self.sight.encoded_events(events)
        if events == b"[]":
            return b""
        if self.conversation is not None:
            events += b',"conversation":' + dumps(self.conversation)
        return self.wrap(
            cursor, b'{"type":"frame","id":"%b","cursor":"%b","events":%b}' % (id, cursor, events)
        )


Writers = tuple[tuple[Style, tuple[Write, ...]], ...]


class Viewer:
    """`on_end` gets None after the end event has been written, or the error that came instead."""

    __slots__ = ("cohort", "cursor", "id", "on_end", "style", "write")

    def __init__(
        self,
        id: str,
        cursor: bytes,
        style: Style,
        write: Write,
        on_end: Callable[[TidewireError | None], None],
    ) -> None:
        self.id = id
        self.cursor = cursor  # while in a cohort, the cohort's cursor is the true one
        self.style = style
        self.write = write
        self.on_end = on_end
        self.cohort: Cohort | None = None


class Cohort:
    """The viewers of one generation who are at one cursor. They share each log read."""

    __slots__ = ("_writers", "cursor", "viewers")

    def __init__(self, cursor: bytes) -> None:
        self.cursor = cursor
        self.viewers: dict[Viewer, None] = {}
        self._writers: Writers | None = None

    def add(self, viewer: Viewer) -> None:
        self.viewers[viewer] = None
        viewer.cohort, self._writers = self, None

    def remove(self, viewer: Viewer) -> None:
        del self.viewers[viewer]
        viewer.cursor, viewer.cohort, self._writers = self.cursor, None, None

    def send(self, id: bytes, events: bytes) -> None:
        """Write the frame at this cohort's cursor. A write may remove viewers; they still get this frame."""
        for style, writes in self._writers or self._group_writers():
            if data := style.encode(id, self.cursor, events):
                for write in writes:
                    write(data)

    def _group_writers(self) -> Writers:
        by_style: dict[Style, list[Write]] = {}
        for viewer in self.viewers:
            by_style.setdefault(viewer.style, []).append(viewer.write)
        self._writers = tuple((style, tuple(writes)) for style, writes in by_style.items())
        return self._writers
