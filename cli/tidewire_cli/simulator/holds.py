"""Answers that wait until a test releases them, so that it never has to race the clock."""

import asyncio
from collections import Counter

from tidewire_cli.simulator.script import Script

_DURING_THINKING = -1


class Holds:
    """A key's first release opens its first hold, and so on. An open hold stays open."""

    def __init__(self) -> None:
        self._releases: Counter[str | None] = Counter()
        self._changed = asyncio.Condition()

    def is_open(self, script: Script, deltas: float) -> bool:
        """Whether an answer may go past this many text deltas."""
        return self._releases[script.key] >= sum(hold <= deltas for hold in script.holds)

    async def wait(self, script: Script, deltas: int) -> None:
        async with self._changed:
            await self._changed.wait_for(lambda: self.is_open(script, deltas))

    async def think(self, script: Script) -> None:
        await asyncio.sleep(script.hidden_thinking or 0)
        await self.wait(script, _DURING_THINKING)

    async def release(self, key: str | None) -> int:
        async with self._changed:
            self._releases[key] += 1
            self._changed.notify_all()
        return self._releases[key]
