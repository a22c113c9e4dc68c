"""The generations that this worker is running."""

from collections import Counter
from collections.abc import Collection

from tidewire_core.store.fleet.workers import Load
from tidewire_core.store.store import Shard, Store
from tidewire_worker.generation.run import Run


class Runs:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._by_shard: dict[Shard, dict[str, Run]] = {shard: {} for shard in store.shards}
        self._by_priority: Counter[str] = Counter()
        self._bytes = 0

    def __len__(self) -> int:
        return self._by_priority.total()

    @property
    def load(self) -> Load:
        return Load(self._by_priority["interactive"], self._by_priority["background"], self._bytes)

    def all(self) -> list[Run]:
        return [run for runs in self._by_shard.values() for run in runs.values()]

    def in_shard(self, shard: Shard) -> Collection[Run]:
        return self._by_shard[shard].values()

    def add(self, run: Run) -> None:
        """A run of the same generation that is still here has lost its claim to this one."""
        runs = self._beside(run.record.id)
        if stale := runs.get(run.record.id):
            stale.box.hold.abandon()
            self.remove(stale)
        runs[run.record.id] = run
        self._count(run, 1)

    def remove(self, run: Run) -> None:
        runs = self._beside(run.record.id)
        if runs.get(run.record.id) is run:
            del runs[run.record.id]
            self._count(run, -1)

    def cancel(self, id: str) -> None:
        if run := self._beside(id).get(id):
            run.cancel()

    def _beside(self, id: str) -> dict[str, Run]:
        return self._by_shard[self._store.shard_of(id)]

    def _count(self, run: Run, sign: int) -> None:
        plan = run.record.plan
        self._by_priority[plan.priority] += sign
        self._bytes += sign * (plan.bytes + plan.history_bytes)
