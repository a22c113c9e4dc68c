"""Prometheus metrics that the services share. Labels come only from fixed sets."""

import asyncio
import sys
import time

from prometheus_client import Gauge, Histogram, start_http_server

from tidewire.errors import SetupError
from tidewire_core.service.process import Address, Tasks
from tidewire_core.store import health
from tidewire_core.store.fleet.overview import overview
from tidewire_core.store.store import Store

SHORT_BUCKETS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)

LOOP_LAG = Histogram("tidewire_event_loop_lag_seconds", "How late a timer fires", buckets=SHORT_BUCKETS)
REDIS_UP = Gauge("tidewire_redis_up", "Whether Redis answered the latest look at the queues")
QUEUE_DEPTH = Gauge("tidewire_queue_depth", "Generations waiting to start", ["priority"])
QUEUE_AGE = Gauge(
    "tidewire_queue_age_seconds", "Age of the oldest generation waiting for a slot", ["priority"]
)
HEAP_BLOCKS = Gauge(
    "tidewire_heap_blocks", "Live Python allocations; unlike resident memory, they follow load down"
)
WORKERS = Gauge("tidewire_workers", "Live worker processes")
WEBHOOKS_PENDING = Gauge("tidewire_webhooks_pending", "Webhooks not yet delivered")
ARCHIVE_BACKLOG = Gauge("tidewire_archive_backlog", "Results that have yet to reach the database")
ARCHIVE_BACKLOG_AGE = Gauge("tidewire_archive_backlog_age_seconds", "How long the oldest of them has waited")
REDIS_MEMORY = Gauge("tidewire_redis_memory_ratio", "The share of maxmemory in use; 0 if there is no limit")
REDIS_TOO_FULL = Gauge(
    "tidewire_redis_too_full", "Whether creates are refused for want of room", ["priority"]
)


def serve(address: Address, store: Store, tasks: Tasks) -> None:
    host, port = address.host, address.metrics_port
    if port is None:
        return
    try:
        start_http_server(port, host)
    except OSError as error:
        raise SetupError(f"Can't serve metrics on {host}:{port}: {error}") from None

    async def look_at_queues() -> None:
        answered = False
        try:
            fleet, server = await asyncio.gather(overview(store), health.inspect(store))
            answered = True
        finally:
            REDIS_UP.set(answered)
        for priority, depth in fleet.depths.items():
            QUEUE_DEPTH.labels(priority).set(depth)
            QUEUE_AGE.labels(priority).set(fleet.ages_s[priority])
            REDIS_TOO_FULL.labels(priority).set(priority in server.too_full_for)
        WORKERS.set(fleet.workers)
        WEBHOOKS_PENDING.set(fleet.webhooks)
        ARCHIVE_BACKLOG.set(fleet.archive_backlog)
        ARCHIVE_BACKLOG_AGE.set(fleet.archive_backlog_age_s)
        REDIS_MEMORY.set(server.memory_share)

    HEAP_BLOCKS.set_function(sys.getallocatedblocks)
    tasks.repeat(_time_the_loop, 0)
    tasks.repeat(look_at_queues, 1)


async def _time_the_loop() -> None:
    due = time.monotonic() + 0.25
    await asyncio.sleep(0.25)
    LOOP_LAG.observe(max(time.monotonic() - due, 0))
