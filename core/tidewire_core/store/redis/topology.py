"""Which server holds a hash slot: always the same one, or whichever Redis Cluster says."""

import asyncio
from collections.abc import Callable
from typing import Any, Protocol

from tidewire_core.store.redis.node import Duty, Node, Prepare
from tidewire_core.store.redis.subscriber import Subscriber
from tidewire_core.store.redis.wire import Arg

OnMessage = Callable[[bytes, bytes], None]
OnListening = Callable[[bytes], None]


class Caller(Protocol):
    """What `Link` offers."""

    def call(self, *args: Arg, replicated: bool = False) -> asyncio.Future[Any]: ...


class Listener(Protocol):
    """What `Subscriber` offers."""

    def add(self, channel: bytes) -> None: ...
    def remove(self, channel: bytes) -> None: ...
    async def listen(self) -> None: ...


class Topology(Protocol):
    def link(self, slot: int, duty: Duty) -> Caller: ...
    def node_of(self, slot: int) -> Node | None: ...
    def subscriber(self, on_message: OnMessage, on_listening: OnListening) -> Listener: ...
    async def refresh(self) -> None: ...
    def close(self) -> None: ...


class SingleRedis:
    """One primary, perhaps found through Sentinel."""

    def __init__(self, url: str, prepare: Prepare) -> None:
        self._node = Node(url, prepare)

    def link(self, slot: int, duty: Duty) -> Caller:
        return self._node.links[duty]

    def node_of(self, slot: int) -> Node:
        return self._node

    def subscriber(self, on_message: OnMessage, on_listening: OnListening) -> Listener:
        return Subscriber(self._node.endpoint, on_message, on_listening)

    async def refresh(self) -> None:
        """There is nothing to learn: its endpoint follows a failover by itself."""

    def close(self) -> None:
        self._node.close()
