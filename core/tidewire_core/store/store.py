"""A process's access to Redis.

The data is in shards. Each is a complete Tidewire, whose keys share one hash slot so that its Lua can be
atomic. One Redis is one shard; Redis Cluster holds many, and places, moves and fails them over itself.

Code outside this package only passes a `Store` or a `Shard` to the typed functions in its other
modules. They alone name operations, keys and commands.
"""

import asyncio
import hashlib
import itertools
import random
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from tidewire.protocol.jsonio import Json, dumps
from tidewire_core.service.settings import Settings
from tidewire_core.store import library
from tidewire_core.store.keys import Keys, cluster_keys
from tidewire_core.store.redis.cluster import Cluster, is_cluster_url
from tidewire_core.store.redis.link import Link
from tidewire_core.store.redis.node import Duty, Server
from tidewire_core.store.redis.topology import Caller, SingleRedis, Topology
from tidewire_core.store.redis.wire import Arg, Wire
from tidewire_core.store.setup import Setup

T = TypeVar("T")

Offer = tuple[str, str]  # a generation's id and priority
OnOffers = Callable[[list[Offer]], None]


class Shard:
    def __init__(
        self, number: int, keys: Keys, topology: Topology, library: str, on_offers: OnOffers | None
    ) -> None:
        self.number = number
        self.keys = keys
        self.on_due: Callable[[float], None] | None = None  # told in how many seconds to sweep this shard
        self.link = topology.link(keys.slot, Duty.CALLS)
        self.prompt_link = topology.link(keys.slot, Duty.PROMPTS)
        self.frame_link = topology.link(keys.slot, Duty.FRAMES)
        self.bulk_link = topology.link(keys.slot, Duty.BULK)
        self.lease_link = topology.link(keys.slot, Duty.LEASES)
        self._topology = topology
        self._library = library
        self._on_offers = on_offers

    @property
    def server(self) -> Server | None:
        """What the Redis that holds it has last said about itself."""
        node = self._topology.node_of(self.keys.slot)
        return node.server if node else None

    @property
    def memory_share(self) -> float:
        """What Lua's `memory_share` is to be given."""
        return server.memory_share if (server := self.server) else 0

    def blocking_link(self, timeout_s: float) -> Link:
        """A connection for a command that blocks. Close it after an error, and it finds its node again."""

        async def connect() -> Wire:
            await self._topology.refresh()
            if node := self._topology.node_of(self.keys.slot):
                return await node.connect()
            raise ConnectionError("no node of the cluster holds this shard")

        return Link(connect, timeout_s)

    async def run(
        self, operation: str, params: Json, *blobs: Arg, link: Caller | None = None, durable: bool = False
    ) -> Any:
        """Call an operation. `params` holds only plain names and numbers; users' JSON goes in `blobs`.

        A `durable` call also waits for a replica, if there is one.
        """
        named = dumps({name: value for name, value in params.items() if value is not None})
        server = self.server if durable else None
        result, offers, due_ms = await (link or self.link).call(
            "FCALL",
            f"{self._library}_{operation}",
            1,
            self.keys.stem,
            named,
            *blobs,
            replicated=server is not None and server.replicas > 0,
        )
        if offers and self._on_offers:
            self._on_offers([(id.decode(), priority.decode()) for id, priority in offers])
        if due_ms is not None and self.on_due:
            self.on_due(due_ms / 1000)
        return result


class Store:
    """`on_offers` is told of each generation that a call admitted."""

    def __init__(self, settings: Settings, on_offers: OnOffers | None = None) -> None:
        self.settings = settings
        url = settings.redis_url
        sharded = is_cluster_url(url)
        all_keys = cluster_keys(settings.prefix) if sharded else [Keys(settings.prefix)]
        code = library.build(all_keys)
        prepare = Setup(code, all_keys[0], sharded=sharded).prepare
        self.topology: Topology
        if sharded:
            self.topology = Cluster(url, [keys.slot for keys in all_keys], prepare)
        else:
            self.topology = SingleRedis(url, prepare)
        self.shards = [Shard(n, keys, self.topology, code.name, on_offers) for n, keys in enumerate(all_keys)]
        self._turns = itertools.cycle(random.sample(self.shards, len(self.shards)))

    def next_shard(self) -> Shard:
        """For work that could go anywhere. Taking turns spreads it more evenly than chance would."""
        return next(self._turns)

    def shard_of(self, id: str) -> Shard:
        """The shard that holds a generation. The first character after `gen_` says which."""
        return self.shards[library.ID_ALPHABET.find(id[4:5]) % len(self.shards)]

    def home_of(self, name: str) -> Shard:
        """The shard that keeps what belongs to a name, such as `tenant:customer`. Lua's `home_of` agrees."""
        digest = hashlib.sha1(name.encode(errors="surrogatepass"), usedforsecurity=False).hexdigest()
        return self.shards[int(digest[:6], 16) % len(self.shards)]

    async def on_each(self, call: Callable[[Shard], Awaitable[T]]) -> list[T]:
        """Make a call on every shard at once. If any fails, so does this."""
        return await asyncio.gather(*map(call, self.shards))

    def close(self) -> None:
        self.topology.close()


def as_dict(flat: list[bytes]) -> dict[str, bytes]:
    return {name.decode(): value for name, value in zip(flat[::2], flat[1::2], strict=True)}
