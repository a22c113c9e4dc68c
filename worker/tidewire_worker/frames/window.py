"""One generation's window: when its events go out, and when its socket is read.

A message's first content and its first text go out at once. Anything else waits for its window to end,
or after a quiet spell for the next tick. Being woken for each delta costs more than all the rest, so while
deltas flow the socket is muted, and is read on the window's own ticks.
"""

from enum import Enum, auto
from typing import Protocol

from tidewire_core.generation.state import State
from tidewire_worker.frames.clock import TICKS_PER_WINDOW, WindowClock
from tidewire_worker.frames.outbox import Outbox

# While Redis is away events gather, and they are merged whenever this many more have come.
_MERGE_EVERY = 64
# A look at a silent socket costs far less than being woken by it, so a slow stream stays muted this long.
_QUIET_TICKS = 10


class Source(Protocol):
    def read_now(self) -> bool: ...

    def mute(self, muted: bool) -> None: ...


class Reading(Enum):
    """How often the source is read."""

    ON_ARRIVAL = auto()  # The first text may be next.
    EACH_TICK = auto()  # The model is thinking, and its first text will wait for a tick at most.
    EACH_WINDOW = auto()


class Window:
    def __init__(self, clock: WindowClock, state: State, outbox: Outbox, offset: int | None = None) -> None:
        self._clock = clock
        self._offset = offset
        self._state = state
        self._outbox = outbox
        self._source: Source | None = None
        self._muted: Source | None = None  # the source, while it wakes nobody
        self._reading = Reading.ON_ARRIVAL
        self._open = False  # whether the clock will call `_look`
        self._ends = 0  # the tick before which no more frames go out
        self._quiet_ticks = 0
        self._merge_at = _MERGE_EVERY

    def read_from(self, source: Source | None) -> None:
        self.set_reading(Reading.ON_ARRIVAL)
        self._source = source

    def set_reading(self, reading: Reading) -> None:
        self._reading = reading
        if reading is Reading.ON_ARRIVAL:
            self._unmute()

    def push(self, *, at_once: bool = False) -> None:
        """The state has new events."""
        if at_once:
            self._outbox.send()
            self._begin(self._clock.tick())
        if not self._open:
            self._open = True
            self._look_after(self._clock.next_tick() - 1)
        if not self._muted and self._source and self._reading is not Reading.ON_ARRIVAL:
            self._muted = self._source
            self._muted.mute(True)
        if len(self._state.pending) > self._merge_at:
            self._merge_at = self._state.merge_pending() * 2 + _MERGE_EVERY

    def save_soon(self) -> None:
        """Store the state with the next frame, or at the next tick if there is none to wait for."""
        if self._outbox.mark_changed():
            self._clock.at(self._clock.next_tick(), self._save)

    def _begin(self, tick: int) -> None:
        """A window that begins on another tick than its own is cut short, so that the next begins on it."""
        late = 0 if self._offset is None else (tick - self._offset) % TICKS_PER_WINDOW
        self._ends = tick + TICKS_PER_WINDOW - late

    def _save(self, _tick: int) -> None:
        if self._outbox.changed and not (self._open and self._state.pending):
            self._outbox.send()

    def _look_after(self, tick: int) -> None:
        soonest = tick + 1
        self._clock.at(
            soonest if self._reading is Reading.EACH_TICK else max(soonest, self._ends), self._look
        )

    def _look(self, tick: int) -> None:
        if self._muted and not self._muted.read_now():
            self._open = False  # The attempt is over, and its run will store the rest.
        elif self._state.pending:
            if tick >= self._ends:
                self._outbox.send()
                self._begin(tick)
                self._merge_at = _MERGE_EVERY
            self._quiet_ticks = 0
            self._look_after(tick)
        elif self._muted and self._quiet_ticks < _QUIET_TICKS:
            self._quiet_ticks += 1
            self._look_after(tick)
        else:
            self._open, self._quiet_ticks = False, 0
            self._unmute()

    def _unmute(self) -> None:
        if self._muted:
            self._muted.mute(False)
            self._muted = None
