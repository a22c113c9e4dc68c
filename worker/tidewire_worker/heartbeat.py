"""Tell each shard, once a second, what room this worker has and which of its generations it still runs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tidewire_core.generation.options import Priority
from tidewire_core.store.fleet import workers
from tidewire_core.store.fleet.workers import Capacity
from tidewire_core.store.store import Shard
from tidewire_worker.frames.repair import Repairs
from tidewire_worker.runs import Runs

# The share of its slots that a worker serving both priorities keeps from background work.
INTERACTIVE_RESERVE = 0.2


def capacity_of(concurrency: int, priorities: list[Priority], max_bytes: int) -> Capacity:
    interactive = concurrency if "interactive" in priorities else 0
    background = max(concurrency - math.ceil(interactive * INTERACTIVE_RESERVE), 1)
    return Capacity(
        slots=concurrency,
        max_interactive=interactive,
        max_background=background if "background" in priorities else 0,
        max_bytes=max_bytes,
    )


class Heartbeat:
    def __init__(
        self,
        worker: str,
        capacity: Capacity,
        routing: Mapping[str, Sequence[str]],
        runs: Runs,
        repairs: Repairs,
    ) -> None:
        self._worker = worker
        self._full = capacity
        self._advertised = replace(capacity, slots=0)
        self._routing = routing
        self._runs = runs
        self._repairs = repairs
        self._has_our_routing: set[Shard] = set()

    def offer_slots(self, offered: bool) -> None:
        self._advertised = self._full if offered else replace(self._full, slots=0)

    async def beat(self, shard: Shard) -> None:
        if shard not in self._has_our_routing:
            await workers.publish_routing(shard, self._routing)
            self._has_our_routing.add(shard)
        runs = {run.box.hold.claim.token: run for run in self._runs.in_shard(shard)}
        held = {token: run.record.id for token, run in runs.items()}
        renewal = await workers.heartbeat(shard, self._worker, self._advertised, held, self._runs.load)
        for token in renewal.lost:
            box = runs[token].box
            if box.hold.claim.token == token and not box.concluded:
                self._repairs.reclaim(box)
        for id in renewal.cancelled:
            self._runs.cancel(id)
        if not renewal.has_routing:
            await workers.publish_routing(shard, self._routing)
