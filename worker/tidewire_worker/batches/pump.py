"""Gather waiting generations into batches, and take each batch's next step when it is due."""

import asyncio

from tidewire_core.service.process import Tasks
from tidewire_core.store import batches
from tidewire_core.store.store import Store
from tidewire_worker.batches.batch import LEASE_MS, Batch
from tidewire_worker.upstreams.upstream import Upstream

# Far below the API's 100,000 requests and 256 MB. One Lua call forms a batch and one request body
# holds it, so these bound both the pause in Redis and a worker's memory.
MAX_MEMBERS = 1000
MAX_BYTES = 32 * 1024 * 1024
_STEPS_AT_ONCE = 2


class BatchPump:
    def __init__(self, store: Store, upstream: Upstream) -> None:
        self._store = store
        self._upstream = upstream
        self._steps = Tasks()
        self.stopping = False

    async def take_due(self) -> None:
        """Returns once nothing more is due."""
        while not self.stopping:
            if len(self._steps) >= _STEPS_AT_ONCE:
                await asyncio.sleep(0.05)
                continue
            gather_s = self._store.settings.batch_gather_s
            lease = await batches.take_due(
                self._store,
                gather_s=gather_s,
                most_members=MAX_MEMBERS,
                most_bytes=MAX_BYTES,
                lease_ms=LEASE_MS,
            )
            if lease is None:
                return
            batch = Batch(self._store, self._upstream, lease)
            self._steps.spawn(batch.step())

    async def close(self) -> None:
        await self._steps.close()
