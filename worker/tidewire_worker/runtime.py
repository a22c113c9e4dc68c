"""The event loop side of a worker: it claims generations, keeps their leases and drains on a signal."""

import asyncio
import contextlib
import math

import structlog

from tidewire.errors import Unavailable
from tidewire_core.control import archiver
from tidewire_core.control import metrics as shared_metrics
from tidewire_core.control.generations import Generations
from tidewire_core.control.sweeper import Sweeper
from tidewire_core.generation.options import Priority
from tidewire_core.service import memory
from tidewire_core.service.process import Address, Tasks, persistently, unique_name
from tidewire_core.store import channels, claims, workers
from tidewire_core.store.store import Store
from tidewire_worker import metrics
from tidewire_worker.batches.pump import BatchPump
from tidewire_worker.frames.clock import WindowClock
from tidewire_worker.frames.hold import Hold
from tidewire_worker.frames.outbox import Outbox
from tidewire_worker.frames.repair import Repairs
from tidewire_worker.frames.window import Window
from tidewire_worker.frames.writer import Writer
from tidewire_worker.generation.run import Run
from tidewire_worker.generation.turns import Services
from tidewire_worker.tools.toolbox import Toolbox
from tidewire_worker.upstreams.errands import Errands
from tidewire_worker.upstreams.router import Router
from tidewire_worker.upstreams.upstream import Upstream
from tidewire_worker.webhooks.delivery import Webhooks

log = structlog.get_logger()

BACKGROUND_WINDOW_S = 0.2
# The share of its slots that a worker serving both priorities keeps from background work.
INTERACTIVE_RESERVE = 0.2
_HANDOVER_S = 5


def slot_limits(concurrency: int, priorities: list[Priority]) -> dict[str, int]:
    interactive = concurrency if "interactive" in priorities else 0
    background = max(concurrency - math.ceil(interactive * INTERACTIVE_RESERVE), 1)
    return {
        "slots": concurrency,
        "max_interactive": interactive,
        "max_background": background if "background" in priorities else 0,
    }


class Runtime:
    def __init__(self, store: Store, toolbox: Toolbox, concurrency: int, priorities: list[Priority]) -> None:
        self._name = unique_name()
        self._store = store
        self._settings = store.settings
        self._tasks = Tasks()
        self._services = Services(store, Generations(store), Router(store.settings), toolbox)
        self._limits = slot_limits(concurrency, priorities)
        self._priorities = priorities
        self._clocks = {
            "interactive": WindowClock(store.settings.window_ms / 1000),
            "background": WindowClock(BACKGROUND_WINDOW_S),
        }
        self._repairs = Repairs(store, self._name, self._tasks)
        self._writer = Writer(store, self._repairs)
        self._webhooks = Webhooks(store)
        self._batches = BatchPump(store, Upstream(store.settings))
        self._errands = Errands(store, self._services.router)
        self._runs: dict[str, Run] = {}
        self._hurry = asyncio.Event()
        self._claiming = 0
        self._consuming = self._stopping = self._closed = False

    async def start(self, address: Address) -> None:
        tasks, store = self._tasks, self._store
        await self._services.generations.open()
        shared_metrics.serve(address, store, tasks)
        metrics.SLOTS.set(self._limits["slots"])
        metrics.SLOTS_IN_USE.set_function(lambda: len(self._runs))
        control = channels.subscriber(store, lambda _, id: self._cancel(id.decode()), lambda _: None)
        control.add(channels.of_worker(store, self._name))
        tasks.repeat(control.listen, 0.2)
        tasks.repeat(self._writer.write, 0)
        tasks.repeat(self._heartbeat, 1)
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
        await persistently(self._publish_routing)
        self._consuming = True
        await persistently(self._heartbeat)
        log.info("worker ready", worker=self._name, **self._limits)

    async def _claim(self, id: str) -> claims.Claim | None:
        token = claims.new_token()
        self._claiming += 1
        try:
            # After a lost reply the claim may be ours, and only asking again with its token can tell.
            while not self._closed:
                with contextlib.suppress(Unavailable):
                    return await claims.claim_offered(
                        self._store, id, token, worker=self._name, stopping=self._stopping
                    )
                await asyncio.sleep(0.2)
            return None
        finally:
            self._claiming -= 1

    async def run(self, id: str) -> None:
        claim = await self._claim(id)
        if claim is None or self._closed:
            return
        box = Outbox(Hold(claim), claim.record.state(), self._writer.mark_due)
        window = Window(self._clocks[claim.record.plan.priority], box.state, box)
        if not claim.seq:
            box.start_over(claim)
        if stale := self._runs.get(id):
            stale.box.hold.abandon()
        run = self._runs[id] = Run(self._services, box, window)
        try:
            await run.finish()
        finally:
            if self._runs.get(id) is run:
                del self._runs[id]

    def _cancel(self, id: str) -> None:
        if run := self._runs.get(id):
            run.cancel()

    async def _heartbeat(self) -> None:
        boxes = {run.box.hold.claim.token: run.box for run in self._runs.values()}
        held = {token: box.hold.claim.record.id for token, box in boxes.items()}
        limits = self._limits if self._consuming and not self._stopping else self._limits | {"slots": 0}
        capacity = workers.Capacity(max_bytes=self._settings.max_prompt_bytes_held, **limits)
        renewal = await workers.heartbeat(self._store, self._name, capacity, held)
        for token in renewal.lost:
            box = boxes[token]
            if box.hold.claim.token == token and not box.concluded:
                self._repairs.reclaim(box)
        for id in renewal.cancelled:
            self._cancel(id)
        self._repairs.forget_old_results()
        if not renewal.has_routing:
            await self._publish_routing()

    async def _publish_routing(self) -> None:
        await workers.publish_routing(self._store, self._services.router.routing)

    def hurry(self) -> None:
        """Cut the grace period short."""
        self._hurry.set()

    async def drain(self) -> None:
        """Take no more work, finish what fits in the grace period, and hand the rest over."""
        self._stopping = self._batches.stopping = True
        log.info("worker stopping", running=len(self._runs))
        self._tasks.spawn(self._heartbeat())
        await self._until_idle(max(self._settings.shutdown_grace_s, 0.2))
        self._hurry.clear()
        self._closed = True
        for run in self._runs.values():
            run.hand_over()
        await self._until_idle(_HANDOVER_S)
        for run in self._runs.values():
            run.box.hold.abandon()
        await self._until_idle(1)
        await self._tasks.close()
        with contextlib.suppress(Unavailable):
            await workers.goodbye(self._store, self._name)
        services = self._services
        for part in (self._batches, self._webhooks, self._errands, services.router, services.toolbox):
            await part.close()

    async def _until_idle(self, limit_s: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(limit_s):
                while (self._runs or (self._claiming and not self._closed)) and not self._hurry.is_set():
                    await asyncio.sleep(0.05)
