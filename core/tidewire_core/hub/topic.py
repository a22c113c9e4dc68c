"""The viewers of one generation in this process, grouped by how far they have got. No I/O."""

from tidewire.errors import TidewireError
from tidewire_core.generation import cursors
from tidewire_core.hub.results import Result
from tidewire_core.hub.viewer import Cohort, Viewer


class Topic:
    __slots__ = (
        "channel",
        "cohorts",
        "exists",
        "heard",
        "id",
        "latest",
        "listening",
        "loading",
        "raw_id",
        "result",
    )

    def __init__(self, id: str, channel: bytes) -> None:
        self.id = id
        self.raw_id = id.encode()
        self.channel = channel
        self.cohorts: dict[bytes, Cohort] = {}
        self.listening = False
        self.heard = True  # whether a frame has come since the hub last looked
        self.latest = cursors.UNKNOWN  # the last frame published, unless any since may have been missed
        self.exists = False  # whether the generation was there at the last read
        self.result: Result | None = None
        self.loading = False  # whether the result is being fetched

    def add(self, viewer: Viewer) -> Cohort:
        cohort = self.cohorts.get(viewer.cursor)
        if cohort is None:
            cohort = self.cohorts[viewer.cursor] = Cohort(viewer.cursor)
        cohort.add(viewer)
        return cohort

    def remove(self, viewer: Viewer) -> None:
        if cohort := viewer.cohort:
            cohort.remove(viewer)
            if not cohort.viewers and self.cohorts.get(cohort.cursor) is cohort:
                del self.cohorts[cohort.cursor]

    def advance(self, cohort: Cohort, cursor: bytes, events: bytes) -> Cohort | None:
        """Send a cohort its next frame. Returns the cohort that its viewers are in now, if any."""
        del self.cohorts[cohort.cursor]
        cohort.cursor = cursor
        cohort.send(self.raw_id, events)
        if cursors.is_end(cursor):
            self.dismiss(cohort, None)
        if not cohort.viewers:
            return None
        there = self.cohorts.setdefault(cursor, cohort)
        if there is not cohort:
            for viewer in cohort.viewers:
                there.add(viewer)
        return there

    def dismiss(self, cohort: Cohort, error: TidewireError | None) -> None:
        for viewer in list(cohort.viewers):
            if viewer.cohort is cohort:
                self.remove(viewer)
                viewer.on_end(error)

    def behind(self, cursor: bytes) -> list[Cohort]:
        """The cohorts that may lack the frame at `cursor`."""
        return [cohort for held, cohort in self.cohorts.items() if not cursors.covers(held, cursor)]
