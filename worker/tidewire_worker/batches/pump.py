"""Gather waiting generations into batches, and take each batch's next step when it is due."""

import asyncio
import itertools

from tidewire_core.control.generations import Generations
from tidewire_core.service.process import Tasks
from tidewire_core.store.duties import batches
from tidewire_core.store.store import Store
from tidewire_worker.batches.api import BatchApi
from tidewire_worker.batches.batch import LEASE_MS, Batch
from tidewire_worker.batches.members import Members
from tidewire_worker.upstreams.router import Router

# Far below the API's 100,000 requests and 256 MB. One Lua call forms a batch and one request body
# holds it, so these bound both the pause in Redis and a worker's memory.
MAX_MEMBERS = 1000
MAX_BYTES = 32 * 1024 * 1024
_STEPS_AT_ONCE = 2


class BatchPump:
    def __init__(self, store: Store, router: Router, generations: Generations) -> None:
        self._store = store
        self._generations = generations
        self._router = router
        self._shards = itertools.cycle(store.shards)
        self._steps = Tasks()
        self.stopping = False

    async def take_due(self) -> None:
        """Returns once no shard has anything more that is due."""
        idle_shards = 0
        while not self.stopping and idle_shards < len(self._store.shards):
            if len(self._steps) >= _STEPS_AT_ONCE:
                await asyncio.sleep(0.05)
                continue
            lease = await batches.take_due(
                next(self._shards),
                gather_s=self._store.settings.batch_gather_s,
                most_members=MAX_MEMBERS,
                most_bytes=MAX_BYTES,
                lease_ms=LEASE_MS,
            )
            idle_shards = 0 if lease else idle_shards + 1
            if lease:
                self._steps.spawn(self._batch(lease).step())

    def _batch(self, lease: batches.BatchLease) -> Batch:
        # Format 1 knew only one upstream for batches.
        name = lease.upstream or next(
            (name for name, config in self._router.file.upstreams.items() if config.has_batches), ""
        )
        members = Members(self._generations, self._router, lease, name)
        return Batch(self._store, BatchApi(self._router, name, lease.headers), members, lease)

    async def close(self) -> None:
        await self._steps.close()
