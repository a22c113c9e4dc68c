"""What Redis says about itself, and which of its settings put generations at risk."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import structlog

from tidewire.errors import SetupError, Unavailable
from tidewire_core.store.library import MEMORY_SHARES
from tidewire_core.store.redis.node import Node, Server
from tidewire_core.store.setup import Unusable
from tidewire_core.store.store import Store

log = structlog.get_logger()

_START_UP_PATIENCE_S = 3


@dataclass(frozen=True)
class Health:
    """Of all the primaries that hold Tidewire's data. Each figure is that of the worst."""

    servers: Sequence[Server]

    @property
    def version(self) -> str:
        return min(server.version for server in self.servers)

    @property
    def replicas(self) -> int:
        return min(server.replicas for server in self.servers)

    @property
    def eviction(self) -> str:
        return next((each.eviction for each in self.servers if each.eviction != "noeviction"), "noeviction")

    @property
    def memory_share(self) -> float:
        return max(server.memory_share for server in self.servers)

    @property
    def dangers(self) -> list[str]:
        found = []
        if self.eviction != "noeviction":
            found.append(
                f"Redis may evict generations: maxmemory-policy is {self.eviction}. Set it to noeviction."
            )
        if not all(server.append_only for server in self.servers):
            found.append("A Redis restart will lose generations: appendonly is off. Set it to yes.")
        return found

    @property
    def too_full_for(self) -> list[str]:
        """The priorities whose creates are being refused."""
        return [priority for priority, share in MEMORY_SHARES.items() if self.memory_share >= share]


def _nodes(store: Store) -> list[Node]:
    found = (store.topology.node_of(shard.keys.slot) for shard in store.shards)
    return list(dict.fromkeys(node for node in found if node))


async def ping(store: Store) -> None:
    """Raises unless some shard answers. In a cluster, the others go on while one node is down."""
    calls = [shard.link.call("EXISTS", shard.keys.stem) for shard in store.shards]
    for call in calls:
        call.add_done_callback(asyncio.Future.exception)  # those that aren't awaited mustn't be logged
    for number, answered in enumerate(asyncio.as_completed(calls), 1):
        try:
            await answered
            return
        except Unavailable:
            if number == len(calls):
                raise


async def inspect(store: Store) -> Health:
    await store.topology.refresh()
    return Health(await asyncio.gather(*(node.inspect() for node in _nodes(store))))


async def require_usable(store: Store) -> None:
    """Raises a SetupError if Redis answers and can't work. One that is away doesn't stop start-up."""
    try:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_START_UP_PATIENCE_S):
                await inspect(store)
    except Unavailable as error:
        if isinstance(error.__cause__, Unusable) or str(error.__cause__).startswith("WRONGPASS"):
            raise SetupError(f"TIDEWIRE_REDIS_URL: {error.__cause__}") from None


class ServerWatch:
    """Follows failovers and replicas. `on_restart` is called when a shard is found in a new process."""

    def __init__(self, store: Store, on_restart: Callable[[], None] = lambda: None) -> None:
        self._store = store
        self._on_restart = on_restart
        self._run_ids: dict[int, str] = {}
        self._dangers: list[str] = []
        self._away = False

    async def check(self) -> None:
        try:
            health = await inspect(self._store)
        except Unavailable as error:
            if not self._away:
                log.warning("Redis isn't answering", cause=str(error.__cause__ or error) or "timed out")
            self._away = True
        else:
            if self._away:
                log.info("Redis is back")
            for danger in health.dangers:
                if danger not in self._dangers:
                    log.warning(danger)
            self._away, self._dangers = False, health.dangers
        run_ids = {shard.number: shard.server.run_id for shard in self._store.shards if shard.server}
        if any(self._run_ids.get(number, run_id) != run_id for number, run_id in run_ids.items()):
            self._on_restart()
        self._run_ids |= run_ids
