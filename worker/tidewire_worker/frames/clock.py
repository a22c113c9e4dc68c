"""The clock that ends windows. Streams share its ticks, so that their frames share a round trip."""

import asyncio
import math
from collections.abc import Callable

TICKS_PER_WINDOW = 2
# A frame cut this soon after a tick counts as that tick's, so a steady stream keeps its place.
# When the process is too busy for that, streams slide to later ticks and their windows stretch.
_SLACK_S = 0.02
# A tick with more streams than this is taken in slices, so that a first delta needn't wait behind them all.
_CROWD, _SLICE = 200, 32


def offset_of(shard: int, shards: int, streams: int) -> int | None:
    """On which of a window's ticks a new stream writes, so that its Redis is woken once a window.

    A node of a cluster holds neighbouring shards. On one Redis, a crowd of streams would delay one another
    if all wrote at once, so there each keeps the tick on which it began, and this returns None.
    """
    if shards == 1 and streams >= _CROWD:
        return None
    return shard * TICKS_PER_WINDOW // shards


class WindowClock:
    def __init__(self, window_s: float) -> None:
        self._loop = asyncio.get_running_loop()
        self._tick_s = window_s / TICKS_PER_WINDOW
        self._due: dict[int, list[Callable[[int], None]]] = {}

    def tick(self) -> int:
        """The tick that has just passed, or else the next."""
        return math.ceil((self._loop.time() - _SLACK_S) / self._tick_s)

    def next_tick(self) -> int:
        return math.floor(self._loop.time() / self._tick_s) + 1

    def at(self, tick: int, callback: Callable[[int], None]) -> None:
        """The callback is given the tick that it counts as, which is later if the process is behind."""
        waiting = self._due.get(tick)
        if waiting is None:
            waiting = self._due[tick] = []
            self._loop.call_at(tick * self._tick_s, self._fire, tick)
        waiting.append(callback)

    def _fire(self, tick: int) -> None:
        waiting = self._due.pop(tick)
        self._run(waiting, max(tick, self.tick()), len(waiting) if len(waiting) <= _CROWD else _SLICE)

    def _run(self, waiting: list[Callable[[int], None]], tick: int, count: int) -> None:
        if rest := waiting[count:]:
            self._loop.call_soon(self._run, rest, tick, count)
        for callback in waiting[:count]:
            callback(tick)
