"""What Redis says about itself, and which of its settings put generations at risk."""

from collections.abc import Callable
from dataclasses import dataclass

import structlog

from tidewire.errors import Unavailable
from tidewire_core.store.library import MEMORY_SHARES
from tidewire_core.store.store import Store

log = structlog.get_logger()


@dataclass(frozen=True)
class Server:
    version: str
    run_id: str
    replicas: int
    eviction: str
    append_only: bool
    memory_share: float  # how much of maxmemory is used, or 0 if there is no limit

    @property
    def dangers(self) -> list[str]:
        found = []
        if self.eviction != "noeviction":
            found.append(
                f"Redis may evict generations: maxmemory-policy is {self.eviction}. Set it to noeviction."
            )
        if not self.append_only:
            found.append("A Redis restart will lose generations: appendonly is off. Set it to yes.")
        return found

    @property
    def too_full_for(self) -> list[str]:
        """The priorities whose creates are being refused."""
        return [priority for priority, share in MEMORY_SHARES.items() if self.memory_share >= share]


async def ping(store: Store) -> None:
    await store.link.call("PING")


async def inspect(store: Store) -> Server:
    text = await store.lease_link.call("INFO", "server", "memory", "persistence", "replication")
    info = dict(line.partition(":")[::2] for line in text.decode(errors="replace").splitlines())
    replicas = sum("state=online" in value for name, value in info.items() if name.startswith("slave"))
    return Server(
        info.get("valkey_version", info["redis_version"]),
        info.get("run_id", ""),
        replicas,
        info.get("maxmemory_policy", "noeviction"),
        info.get("aof_enabled") != "0",
        int(info["used_memory"]) / most if (most := int(info.get("maxmemory", 0))) else 0,
    )


class ServerWatch:
    """Follows failovers and replicas. `on_restart` is called when Redis turns out to be another process."""

    def __init__(self, store: Store, on_restart: Callable[[], None] = lambda: None) -> None:
        self._store = store
        self._on_restart = on_restart
        self._server: Server | None = None
        self._away = False

    async def check(self) -> None:
        await self._store.endpoint.follow_master()
        try:
            server = await inspect(self._store)
        except Unavailable as error:
            if not self._away:
                log.warning("Redis isn't answering", cause=str(error.__cause__) or "timed out")
            self._away = True
            return
        if self._away:
            log.info("Redis is back")
        before, self._server, self._away = self._server, server, False
        self._store.replicas = server.replicas
        for danger in server.dangers:
            if before is None or danger not in before.dangers:
                log.warning(danger)
        if before and before.run_id != server.run_id:
            self._on_restart()
