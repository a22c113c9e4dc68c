"""Once a generation's log is gone, its stored result stands in for it, as pages of events. No I/O."""

from typing import NamedTuple, Self

from tidewire.protocol.events import paginate
from tidewire.protocol.jsonio import Json
from tidewire_core.generation import cursors
from tidewire_core.generation.state import State
from tidewire_core.store.records import Record


def replay(record: Record, state: State) -> list[Json]:
    """Events that bring a viewer from nothing to where the generation is."""
    events = state.replay(record.options.get("display"), started=bool(state.attempts or state.fold.drafts))
    return [*events, record.outcome] if record.outcome else events


class ResultPage(NamedTuple):
    cursor: bytes
    events: bytes
    is_first: bool


class Result(NamedTuple):
    order: int
    pages: list[bytes]

    @classmethod
    def of(cls, record: Record) -> Self:
        return cls(record.order, paginate(replay(record, record.state())))

    def page_after(self, cursor: bytes) -> ResultPage:
        """A cursor that isn't on one of these pages gets the first."""
        held = cursors.page_of(cursor, self.order)
        number = held + 1 if held is not None and held + 1 < len(self.pages) else 0
        is_last = number == len(self.pages) - 1
        at = cursors.of_end(self.order) if is_last else cursors.of_page(self.order, number)
        return ResultPage(at, self.pages[number], is_first=number == 0)
