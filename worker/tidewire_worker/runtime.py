"""The event loop side of a worker: it claims generations, keeps their leases and drains on a signal."""

import asyncio
import contextlib
import dataclasses
import time
from functools import partial

import structlog

from tidewire.errors import Unavailable
from tidewire_core.control import archiver
from tidewire_core.control import metrics as shared_metrics
from tidewire_core.control.generations import Generations
from tidewire_core.control.reports import report_wait
from tidewire_core.control.sweeper import Sweeper
from tidewire_core.generation.options import Priority
from tidewire_core.service import memory, traces
from tidewire_core.service.process import Address, Tasks, persistently, unique_name
from tidewire_core.store import channels
from tidewire_core.store.fleet import workers
from tidewire_core.store.life import claims
from tidewire_core.store.store import Store
from tidewire_worker import metrics
from tidewire_worker.batches.pump import BatchPump
from tidewire_worker.frames.clock import WindowClock, offset_of
from tidewire_worker.frames.hold import Hold
from tidewire_worker.frames.outbox import Outbox
from tidewire_worker.frames.repair import Repairs
from tidewire_worker.frames.window import Window
from tidewire_worker.frames.writer import Writer
from tidewire_worker.generation.run import Run
from tidewire_worker.generation.turns import Services
from tidewire_worker.heartbeat import Heartbeat, capacity_of
from tidewire_worker.runs import Runs
from tidewire_worker.tools.toolbox import Toolbox
from tidewire_worker.upstreams.errands import Errands
from tidewire_worker.upstreams.router import Router
from tidewire_worker.webhooks.delivery import Webhooks

log = structlog.get_logger()

BACKGROUND_WINDOW_S = 0.2
_HANDOVER_S = 5
_SHARD_PATIENCE_S = 2  # after which the worker is ready, even if a shard has yet to hear of it


class Runtime:
    def __init__(self, store: Store, toolbox: Toolbox, concurrency: int, priorities: list[Priority]) -> None:
        self._name = unique_name()
        self._store = store
        self._settings = store.settings
        self._tasks = Tasks()
        self._services = Services(store, Generations(store), Router(store.settings), toolbox)
        self._capacity = capacity_of(concurrency, priorities, store.settings.max_prompt_bytes_held)
        self._priorities = priorities
        self._clocks = {
            "interactive": WindowClock(store.settings.window_ms / 1000),
            "background": WindowClock(BACKGROUND_WINDOW_S),
        }
        self._repairs = Repairs(store, self._name, self._tasks)
        self._writers = {shard: Writer(store, shard, self._repairs) for shard in store.shards}
        self._runs = Runs(store)
        routing = self._services.router.routing
        self._heartbeat = Heartbeat(self._name, self._capacity, routing, self._runs, self._repairs)
        self._webhooks = Webhooks(store)
        self._batches = BatchPump(store, self._services.router, self._services.generations)
        self._errands = Errands(store, self._services.router)
        self._hurry = asyncio.Event()
        self._claiming = 0
        self._stopping = self._closed = False

    async def start(self, address: Address) -> None:
        tasks, store = self._tasks, self._store
        await self._services.generations.open()
        shared_metrics.serve(address, store, tasks)
        metrics.SLOTS.set(self._capacity.slots)
        metrics.SLOTS_IN_USE.set_function(lambda: len(self._runs))
        control = channels.subscriber(store, lambda _, id: self._runs.cancel(id.decode()), lambda _: None)
        for channel in channels.of_worker_in_each_shard(store, self._name):
            control.add(channel)
        tasks.repeat(control.listen, 0.2)
        for shard in store.shards:  # Each has loops of its own, so that one that is away stalls no other.
            tasks.repeat(self._writers[shard].write, 0)
            tasks.repeat(partial(self._heartbeat.beat, shard), 1)
        tasks.repeat(self._repairs.expire_results, 1)
        tasks.repeat(memory.tidy, 0)
        Sweeper(store, tasks, self._repairs.check_results).start()
        archiver.start(self._services.generations, tasks)
        tasks.repeat(self._errands.take_next, 0)
        if self._settings.webhook_secret:
            tasks.repeat(self._webhooks.send_due, 0.25)
        if "batch" in self._priorities:
            tasks.repeat(self._batches.take_due, 1)

    async def open(self) -> None:
        """Celery is taking messages, so the slots can be advertised."""
        self._heartbeat.offer_slots(not self._stopping)
        beats = [
            self._tasks.spawn(persistently(partial(self._heartbeat.beat, each)))
            for each in self._store.shards
        ]
        await asyncio.wait(beats, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait(beats, timeout=_SHARD_PATIENCE_S)
        log.info("worker ready", worker=self._name, **dataclasses.asdict(self._capacity))

    async def _claim(self, id: str) -> claims.Claim | None:
        token = claims.new_token()
        self._claiming += 1
        try:
            # After a lost reply the claim may be ours, and only asking again with its token can tell.
            while not self._closed:
                with contextlib.suppress(Unavailable):
                    return await claims.claim_offered(
                        self._store,
                        id,
                        token,
                        worker=self._name,
                        stopping=self._stopping,
                        running=self._runs.load,
                    )
                await asyncio.sleep(0.2)
            return None
        finally:
            self._claiming -= 1

    async def run(self, id: str) -> None:
        claim = await self._claim(id)
        if claim is None or self._closed:
            return
        record, state = claim.record, claim.record.state()
        report_wait(record, state, time.time())
        shard = self._store.shard_of(id)
        box = Outbox(Hold(claim), state, self._writers[shard].mark_due)
        if not claim.seq:
            box.start_over(claim)
        offset = offset_of(shard.number, len(self._store.shards), len(self._runs))
        run = Run(self._services, box, Window(self._clocks[record.plan.priority], state, box, offset))
        self._runs.add(run)
        try:
            await run.finish()
        finally:
            self._runs.remove(run)
        if record.plan.webhook:
            self._webhooks.expect(id)

    def hurry(self) -> None:
        """Cut the grace period short."""
        self._hurry.set()

    async def drain(self) -> None:
        """Take no more work, finish what fits in the grace period, and hand the rest over."""
        self._stopping = self._batches.stopping = True
        log.info("worker stopping", running=len(self._runs))
        self._heartbeat.offer_slots(False)
        for shard in self._store.shards:
            self._tasks.spawn(self._heartbeat.beat(shard))
        await self._until_idle(max(self._settings.shutdown_grace_s, 0.2))
        self._hurry.clear()
        self._closed = True
        for run in self._runs.all():
            run.hand_over()
        await self._until_idle(_HANDOVER_S)
        for run in self._runs.all():
            run.box.hold.abandon()
        await self._until_idle(1)
        await self._tasks.close()
        with contextlib.suppress(Unavailable):
            await workers.goodbye(self._store, self._name)
        services = self._services
        for part in (self._batches, self._webhooks, self._errands, services.router, services.toolbox):
            await part.close()
        traces.flush()

    async def _until_idle(self, limit_s: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(limit_s):
                while (self._runs or (self._claiming and not self._closed)) and not self._hurry.is_set():
                    await asyncio.sleep(0.05)
