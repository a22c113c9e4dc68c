"""What the fleet is doing, for metrics and `tidewire status`."""

from dataclasses import dataclass

from tidewire_core.generation.options import PRIORITIES
from tidewire_core.store.store import Store, as_dict


@dataclass(frozen=True)
class Overview:
    workers: dict[str, dict[str, int]]
    depths: dict[str, int]
    ages_s: dict[str, float]
    backing_off: int
    batches: int
    webhooks: int
    viewers: int
    failures: list[list[str]]  # when (ms), id and error type, newest first
    archive_backlog: int  # results that have yet to reach the database
    archive_backlog_age_s: float


async def overview(store: Store) -> Overview:
    workers, depths, ages, counts, failures, (backlog, backlog_ms) = await store.run("overview", {})
    backing_off, batches, webhooks, viewers = counts
    return Overview(
        {name.decode(): {k: int(v) for k, v in as_dict(fields).items()} for name, fields in workers},
        {priority: int(depth or 0) for priority, depth in zip(PRIORITIES, depths, strict=True)},
        {priority: max(age, 0) / 1000 for priority, age in zip(PRIORITIES, ages, strict=True)},
        backing_off,
        batches,
        webhooks,
        viewers,
        [failure.decode().split() for failure in failures],
        backlog,
        backlog_ms / 1000,
    )
