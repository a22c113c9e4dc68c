"""One step in a batch's life: submit it, find it again, poll it, read its results, or delete it.

The intent to submit is stored before the request is sent. If the reply never gets stored, the batch
is looked for upstream, and only submitted again once it is known not to be there.
"""

import asyncio
import contextlib
import dataclasses

import structlog

from tidewire.protocol.jsonio import Json
from tidewire_core.generation.recovery import Failure
from tidewire_core.service.process import persistently
from tidewire_core.store.duties import batches
from tidewire_core.store.store import Store
from tidewire_worker.batches.api import BatchApi
from tidewire_worker.batches.members import NO_RESULT, Members

log = structlog.get_logger()

LEASE_MS = 8000
_SETTLE_S = 10  # how long a request that we lost sight of may take to show up in the list
_CLOCK_SKEW_S = 300
_GIVE_UP_S = 3 * 86_400  # upstream ends every batch within a day
# Redis may lose its last second of writes, so upstream's copy of the results is kept a little longer.
_KEEP_RESULTS_S = 2

_DELETED = Failure(
    "refused",
    "not_found_error",
    "The batch was deleted at upstream before its results were read, or the key no longer reaches it.",
    retryable=False,
)


class LeaseLost(Exception):
    pass


class Batch:
    def __init__(self, store: Store, api: BatchApi, members: Members, lease: batches.BatchLease) -> None:
        self._store = store
        self._lease = lease
        self._fields = dict(lease.progress)
        self._now_s = lease.now_s
        self._api = api
        self._members = members

    async def step(self) -> None:
        renewing = asyncio.create_task(self._renew())
        try:
            with contextlib.suppress(LeaseLost):
                if "since" not in self._fields:
                    await self._update(since=self._now_s)
                wait_s = await self._advance()
                renewing.cancel()
                if wait_s is None:
                    await batches.close(self._lease)
                else:
                    await self._update(next_ms=int(wait_s * 1000), release=True)
        finally:
            renewing.cancel()

    async def _renew(self) -> None:
        with contextlib.suppress(LeaseLost):
            while True:
                await asyncio.sleep(LEASE_MS / 4000)
                await persistently(self._update)

    async def _update(self, *, next_ms: int = LEASE_MS, release: bool = False, **fields: object) -> None:
        changed = {name: str(value) for name, value in fields.items()}
        if not await batches.update(self._lease, changed, next_ms=next_ms, release=release):
            raise LeaseLost
        self._fields |= changed

    def _age_s(self, field: str) -> float:
        return self._now_s - float(self._fields[field])

    async def _advance(self) -> float | None:
        """Returns the seconds until the next step, or None if there is none."""
        backoff_s = min(max(self._age_s("since") / 10, 1), 60)
        try:
            if "read" in self._fields:
                await self._api.delete(self._fields["id"])
                return None
            if "id" in self._fields:
                await self._poll()
            elif self._fields.get("sent"):
                await self._find()
            else:
                await self._submit()
        except Failure as failure:
            log.warning("batch call failed", batch=self._fields.get("id"), error=failure.type)
            if self._is_hopeless(failure):
                await self._members.settle_rest(dataclasses.replace(failure, retryable=False))
                return None
            return max(backoff_s, min(failure.retry_after or 0, 3600))
        if await self._members.ids():
            return backoff_s
        if "id" not in self._fields:
            return None
        await self._update(read=self._now_s)
        return _KEEP_RESULTS_S

    def _is_hopeless(self, failure: Failure) -> bool:
        if "read" in self._fields and not failure.retryable:
            return True
        submitted = "id" in self._fields or self._fields.get("sent")
        return self._age_s("since") > (
            _GIVE_UP_S if submitted else self._store.settings.background_retry_budget_s
        )

    async def _submit(self) -> None:
        if self._lease.paused or not (requests := await self._members.requests()):
            return
        await self._update(sent=self._now_s, count=len(requests), missed="")
        try:
            created = await self._api.create(requests)
        except Failure as failure:
            # After a broken connection or a server error, the batch may exist all the same.
            if failure.kind in ("broken", "malformed") or (
                failure.kind == "refused" and failure.retryable and not failure.overload
            ):
                raise
            await self._update(sent="")
            if failure.retryable:
                raise
            await self._refused(failure)
        else:
            await persistently(lambda: self._update(id=created["id"]))

    async def _refused(self, failure: Failure) -> None:
        """One bad request spoils a whole submit, so halve the batch until it stands alone."""
        ids = await self._members.ids()
        if len(ids) > 1 and failure.type in ("invalid_request_error", "request_too_large"):
            await batches.split(self._lease, ids[::2])
        else:
            await self._members.settle_rest(failure)

    async def _find(self) -> None:
        """A batch carries no label of ours, and shows its custom_ids only once it has ended."""
        undecided = False
        async for batch in self._api.created_since(float(self._fields["sent"]) - _CLOCK_SKEW_S):
            if sum(batch["request_counts"].values()) != int(self._fields["count"]):
                continue
            if await batches.is_known(self._store, batch["id"]):
                continue
            if batch["processing_status"] != "ended":
                undecided = True
            elif await self._is_ours(batch):
                await self._update(id=batch["id"])
                await self._poll()
                return
        if undecided:
            return
        if not self._fields.get("missed"):
            await self._update(missed=self._now_s)
        elif self._age_s("missed") > _SETTLE_S:
            await self._submit()

    async def _is_ours(self, batch: Json) -> bool:
        async with contextlib.aclosing(self._api.results(batch)) as results:
            async for lines in results:
                return self._members.id_in(lines[0]) is not None
        return False

    async def _poll(self) -> None:
        id = self._fields["id"]
        try:
            batch = await self._api.retrieve(id)
        except Failure as failure:
            if failure.type != "not_found_error":
                raise
            await self._members.settle_rest(None if "cancelled" in self._fields else _DELETED, id)
            return
        # Tidewire cancels only a batch that nobody wants, so for any member left this was someone else.
        cancelled = bool(batch.get("cancel_initiated_at"))
        if cancelled and "cancelled" not in self._fields:
            await self._update(cancelled=self._now_s)
        if batch["processing_status"] == "ended":
            async with contextlib.aclosing(self._api.results(batch)) as results:
                async for lines in results:
                    await self._members.take_results(id, lines, may_go_on=not cancelled)
            await self._members.settle_rest(None if cancelled else NO_RESULT, id)
        elif batch["processing_status"] == "in_progress" and not await batches.is_wanted(self._lease):
            await self._api.cancel(id)
