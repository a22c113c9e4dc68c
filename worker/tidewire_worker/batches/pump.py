"""Gather waiting generations into batches, and take each batch's next step when it is due."""

import asyncio

from tidewire_core.service.process import Tasks
from tidewire_core.store.claims import new_token
from tidewire_core.store.store import Store, as_dict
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
            owner = new_token().decode()
            params = {
                "tag": new_token().decode(),
                "owner": owner,
                "gather_ms": self._store.settings.batch_gather_s * 1000,
                "count": MAX_MEMBERS,
                "bytes": MAX_BYTES,
                "lease_ms": LEASE_MS,
            }
            if not (taken := await self._store.run("take_batch", params)):
                return
            tag, fields, now_ms = taken
            batch = Batch(self._store, self._upstream, tag.decode(), owner, as_dict(fields), now_ms / 1000)
            self._steps.spawn(batch.step())

    async def close(self) -> None:
        await self._steps.close()
