"""One Redis server: the links to it, and what it says about itself."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Enum
from typing import Self

from tidewire_core.store.redis.endpoint import Endpoint
from tidewire_core.store.redis.link import Link
from tidewire_core.store.redis.wire import Wire

# Makes a new connection ready for use. It is told whether this is the first to its server.
Prepare = Callable[[Wire, bool], Awaitable[None]]


class Duty(Enum):
    """Each has a connection of its own, so that none waits behind another."""

    CALLS = "calls"
    PROMPTS = "prompts"
    FRAMES = "frames"
    BULK = "bulk"
    LEASES = "leases"

    @property
    def timeout_s(self) -> float:
        return 2 if self is Duty.LEASES else 3


@dataclass(frozen=True)
class Server:
    version: str
    run_id: str
    replicas: int
    eviction: str
    append_only: bool
    memory_share: float  # how much of maxmemory is used, or 0 if there is no limit

    @classmethod
    def of(cls, text: bytes) -> Self:
        info = dict(line.partition(":")[::2] for line in text.decode(errors="replace").splitlines())
        most = int(info.get("maxmemory", 0))
        return cls(
            version=info.get("valkey_version", info["redis_version"]),
            run_id=info.get("run_id", ""),
            replicas=sum("state=online" in value for name, value in info.items() if name.startswith("slave")),
            eviction=info.get("maxmemory_policy", "noeviction"),
            append_only=info.get("aof_enabled") != "0",
            memory_share=int(info["used_memory"]) / most if most else 0,
        )


class Node:
    """Its links connect at their first use."""

    def __init__(self, url: str, prepare: Prepare) -> None:
        self.endpoint = Endpoint(url)
        self.server: Server | None = None  # as of the latest `inspect`
        self.links = {duty: Link(self.connect, duty.timeout_s) for duty in Duty}
        self._prepare = prepare
        self._prepared = False

    async def connect(self) -> Wire:
        wire = await self.endpoint.connect()
        try:
            await self._prepare(wire, not self._prepared)
        except BaseException:
            wire.close()
            raise
        self._prepared = True
        return wire

    async def inspect(self) -> Server:
        await self.endpoint.follow_master()
        self.server = Server.of(await self.links[Duty.LEASES].call("INFO"))
        return self.server

    def close(self) -> None:
        for link in self.links.values():
            link.close()
