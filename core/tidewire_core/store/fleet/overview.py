"""What the fleet is doing, for metrics and `tidewire status`."""

from dataclasses import dataclass
from typing import NamedTuple

from tidewire_core.generation.options import PRIORITIES
from tidewire_core.store.store import Store

_FAILURES_SHOWN = 20


@dataclass(frozen=True)
class Overview:
    workers: int
    depths: dict[str, int]
    ages_s: dict[str, float]
    backing_off: int
    batches: int
    webhooks: int
    archive_backlog: int  # results that have yet to reach the database
    archive_backlog_age_s: float


@dataclass
class WorkerLoad:
    slots: int
    interactive: int = 0
    background: int = 0


class Failure(NamedTuple):
    at_ms: int
    id: str
    error_type: str


class RollCall(NamedTuple):
    workers: dict[str, WorkerLoad]
    viewers: int
    failures: list[Failure]  # the latest, newest first


async def overview(store: Store) -> Overview:
    replies = await store.on_each(lambda shard: shard.run("overview", {}))
    # Each of these is a list of figures, and each figure has a value for every shard.
    depths, ages, counts, backlogs = (list(zip(*part, strict=True)) for part in zip(*replies, strict=True))
    workers, backing_off, batches, webhooks = counts
    backlog, backlog_ms = backlogs
    return Overview(
        workers=max(workers),
        depths={name: sum(int(n or 0) for n in each) for name, each in zip(PRIORITIES, depths, strict=True)},
        ages_s={name: max(0, *each) / 1000 for name, each in zip(PRIORITIES, ages, strict=True)},
        backing_off=sum(backing_off),
        batches=sum(batches),
        webhooks=sum(webhooks),
        archive_backlog=sum(backlog),
        archive_backlog_age_s=max(backlog_ms) / 1000,
    )


async def roll_call(store: Store) -> RollCall:
    loads: dict[str, WorkerLoad] = {}
    all_viewers, all_failures = 0, []
    for workers, viewers, failures in await store.on_each(lambda shard: shard.run("roll_call", {})):
        for name, (slots, interactive, background) in workers:
            load = loads.setdefault(name.decode(), WorkerLoad(int(slots or 0)))
            load.interactive += int(interactive or 0)
            load.background += int(background or 0)
        all_viewers += viewers
        for failure in failures:
            at_ms, id, error_type = failure.decode().split()
            all_failures.append(Failure(int(at_ms), id, error_type))
    return RollCall(loads, all_viewers, sorted(all_failures, reverse=True)[:_FAILURES_SHOWN])
