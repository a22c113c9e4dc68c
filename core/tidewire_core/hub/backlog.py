"""The cohorts that must read their logs to catch up, in the order in which they fell behind. No I/O."""

import asyncio
from itertools import islice

from tidewire_core.hub.topic import Topic
from tidewire_core.hub.viewer import Cohort


class Backlog:
    """Each shard has its own, so that one which is away holds up no other."""

    def __init__(self) -> None:
        self._behind: dict[Cohort, Topic] = {}
        self._filled = asyncio.Event()

    def add(self, topic: Topic, cohort: Cohort) -> None:
        self._behind[cohort] = topic
        self._filled.set()

    def discard(self, cohort: Cohort) -> bool:
        """Returns whether it was here."""
        return self._behind.pop(cohort, None) is not None

    async def take(self, most: int) -> list[tuple[Cohort, Topic]]:
        while not self._behind:
            self._filled.clear()
            await self._filled.wait()
        taken = list(islice(self._behind.items(), most))
        for cohort, _ in taken:
            del self._behind[cohort]
        return taken

    def put_back(self, unserved: list[tuple[Cohort, Topic]]) -> None:
        if unserved:
            self._behind = dict(unserved) | self._behind
