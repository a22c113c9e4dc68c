"""People who answer waiting calls from two tabs at once, and a check of what then ran."""

import asyncio
import time
from collections import defaultdict

from tests.harness.system import ENDED
from tests.harness.tools import calls_made

TOOL = "refund"
# What the two tabs say.
VERDICTS = [(True, True), (True, True), (True, False), (False, False)]


class Approvals:
    def __init__(self, audit, folder, approving, chance):
        self.audit, self.folder, self.chance = audit, folder, chance
        self._approving = approving  # an event that is set as each approval is sent
        self.spans = {}  # for each generation, the times of its first and last answer
        self._accepted = defaultdict(set)  # for each call, the verdicts that the API took

    def _runs(self, generation):
        return [id for name, id in calls_made(self.folder, generation) if name == TOOL]

    async def attend(self, created):
        """Answer whatever waits, until the generation ends. Redis may lose an answer, and then ask again."""
        verdicts, path = self.chance.choice(VERDICTS), f"/v1/generations/{created['id']}"
        async with asyncio.timeout(240):
            while (now := await self.audit.call("GET", f"{path}?wait=10")) and now["status"] not in ENDED:
                for call in now["pending_calls"] or ():
                    await asyncio.sleep(self.chance.uniform(0, 1))
                    if created["id"] not in self.spans:
                        self.audit.broken["calls run before any answer"] += len(self._runs(created))
                    await asyncio.gather(*(self._answer(created, call, approve) for approve in verdicts))

    async def _answer(self, created, call, approve):
        id, call_id = created["id"], call["tool_use_id"]
        await asyncio.sleep(self.chance.uniform(0, 0.005))
        span = self.spans.setdefault(id, [time.monotonic(), None])
        if approve:
            self._approving.set()
        path = f"/v1/generations/{id}/calls/{call_id}"
        if await self.audit.call("POST", path, {"approve": approve}, may_conflict=True):
            self._accepted[id, call_id].add(approve)
        span[1] = time.monotonic()

    def check(self, ends, in_a_lost_tail):
        """An answer whose write Redis was made to lose may be followed by a different one."""
        broken = self.audit.broken
        for done in ends:
            runs = self._runs(done)
            broken["approved calls run twice"] += len(runs) - len(set(runs))
            if done["id"] not in in_a_lost_tail:
                accepted = {id: self._accepted.get((done["id"], id), ()) for id in runs}
                broken["calls run without approval"] += sum(True not in each for each in accepted.values())
        broken["calls both approved and denied"] += sum(
            len(verdicts) > 1 for (id, _), verdicts in self._accepted.items() if id not in in_a_lost_tail
        )

    def summary(self, ends):
        """How many calls were approved, were denied and ran. A kill can leave an approved one unrun."""
        approved = sum(True in verdicts for verdicts in self._accepted.values())
        return approved, len(self._accepted) - approved, sum(len(self._runs(done)) for done in ends)
