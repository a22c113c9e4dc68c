"""Redis Cluster: `redis+cluster://host:port,host:port`, or `rediss+cluster://` for TLS.

A shard's keys share one hash slot, and its Lua may touch any of them. While Redis moves that slot, some
keys are on each node and no call could be atomic. So calls don't follow an ASK. They wait, in order,
until the whole slot has arrived. Each call declares a key that never exists, which makes Redis answer ASK
from the first moment of a move, before anything has been written.
"""

import asyncio
import contextlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import hiredis
from redis.crc import key_slot

from tidewire.errors import SetupError, Unavailable
from tidewire_core.service.process import Tasks
from tidewire_core.store.redis.endpoint import Endpoint
from tidewire_core.store.redis.link import Link
from tidewire_core.store.redis.node import Duty, Node, Prepare
from tidewire_core.store.redis.subscriber import Subscriber
from tidewire_core.store.redis.topology import Caller, Listener, OnListening, OnMessage
from tidewire_core.store.redis.wire import Arg

_URL = re.compile(r"(rediss?)\+cluster://(.*@)?([^/?@]+)/?0?(\?.*)?")
_ELSEWHERE = ("MOVED ", "ASK ", "TRYAGAIN", "CLUSTERDOWN")
_PATIENCE_S = 5
_RETRY_EVERY_S = 0.05
_ASK_TIMEOUT_S = 0.5


def is_cluster_url(url: str) -> bool:
    return "+cluster://" in url


class Cluster:
    """Follows the primaries that hold `slots`."""

    def __init__(self, url: str, slots: Iterable[int], prepare: Prepare) -> None:
        if not (found := _URL.fullmatch(url)):
            raise SetupError(
                "TIDEWIRE_REDIS_URL: the form is redis+cluster://[user:password@]host:port,host:port"
            )
        self._scheme, self._login, seeds, self._query = found.groups("")
        self._prepare = prepare
        self._slots = list(slots)
        self._owners: dict[int, str] = {}
        self._nodes: dict[str, Node] = {}
        # Whom to ask about the slots, the latest one that answered first. The seeds are never dropped.
        self._seeds = [seed.strip() for seed in seeds.split(",")]
        self._informants = {seed: self._informant(seed) for seed in self._seeds}
        self._refreshing: asyncio.Task[None] | None = None

    def link(self, slot: int, duty: Duty) -> Caller:
        return _SlotLink(self, slot, duty)

    def node_of(self, slot: int) -> Node | None:
        return self._nodes.get(self._owners.get(slot, ""))

    def subscriber(self, on_message: OnMessage, on_listening: OnListening) -> Listener:
        return _ShardedSubscriber(self, on_message, on_listening)

    async def refresh(self) -> None:
        """Ask where the slots are now. Callers at the same moment share one question."""
        if self._refreshing is None or self._refreshing.done():
            self._refreshing = asyncio.create_task(self._ask())
        await asyncio.shield(self._refreshing)

    def close(self) -> None:
        for node in self._nodes.values():
            node.close()
        for link in self._informants.values():
            link.close()

    def _url_of(self, address: str) -> str:
        return f"{self._scheme}://{self._login}{address}{self._query}"

    def _informant(self, address: str) -> Link:
        return Link(Endpoint(self._url_of(address)).connect, _ASK_TIMEOUT_S)

    async def _ask(self) -> None:
        problem = Unavailable("No node of the Redis cluster knows where Tidewire's slots are.")
        for address in list(self._informants):
            try:
                if ranges := await self._informants[address].call("CLUSTER", "SLOTS"):
                    return self._learn(ranges, address)
            except hiredis.ReplyError as error:
                raise SetupError(
                    f"TIDEWIRE_REDIS_URL names a cluster, but CLUSTER SLOTS gives: {error}"
                ) from None
            except Unavailable as error:
                problem = error
            self._informants[address] = self._informants.pop(address)
        raise problem

    def _learn(self, ranges: list[Any], informant: str) -> None:
        for first, last, (host, port, *_), *_ in ranges:
            # A node that doesn't know its own address leaves it out.
            name = host.decode() if host else informant.rpartition(":")[0].strip("[]")
            address = f"[{name}]:{port}" if ":" in name else f"{name}:{port}"
            self._owners |= {slot: address for slot in self._slots if first <= slot <= last}
        primaries = set(self._owners.values())
        for address in self._nodes.keys() - primaries:
            self._nodes.pop(address).close()
        for address in primaries - self._nodes.keys():
            self._nodes[address] = Node(self._url_of(address), self._prepare)
        for address in primaries - self._informants.keys():
            self._informants[address] = self._informant(address)
        for address in self._informants.keys() - primaries - set(self._seeds):
            self._informants.pop(address).close()


@dataclass(slots=True)
class _Call:
    args: tuple[Arg, ...]
    replicated: bool
    reply: asyncio.Future[Any]
    give_up_at: float


class _SlotLink:
    """Sends each call down its node's link, where it shares a round trip with those of other slots."""

    def __init__(self, cluster: Cluster, slot: int, duty: Duty) -> None:
        self._cluster = cluster
        self._slot = slot
        self._duty = duty
        self._held: list[_Call] = []
        self._tasks = Tasks()

    def call(self, *args: Arg, replicated: bool = False) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()
        call = _Call(args, replicated, loop.create_future(), loop.time() + _PATIENCE_S)
        self._send(call)
        return call.reply

    def _send(self, call: _Call) -> None:
        node = self._cluster.node_of(self._slot)
        if node is None or self._held:
            self._hold(call)
        else:
            sent = node.links[self._duty].call(*call.args, replicated=call.replicated)
            sent.add_done_callback(partial(self._settle, call))

    def _settle(self, call: _Call, sent: asyncio.Future[Any]) -> None:
        error = sent.exception()
        if call.reply.done():
            return
        if error is None:
            call.reply.set_result(sent.result())
        elif not (isinstance(error, hiredis.ReplyError) and str(error).startswith(_ELSEWHERE)):
            call.reply.set_exception(error)
        elif asyncio.get_running_loop().time() < call.give_up_at:
            self._hold(call)
        else:
            call.reply.set_exception(
                Unavailable("The Redis cluster is moving or failing over; try again shortly.")
            )

    def _hold(self, call: _Call) -> None:
        if not self._held:
            self._tasks.spawn(self._send_held())
        self._held.append(call)

    async def _send_held(self) -> None:
        if self._cluster.node_of(self._slot):
            await asyncio.sleep(_RETRY_EVERY_S)
        problem: Exception = Unavailable("No node of the Redis cluster holds this part of Tidewire's data.")
        try:
            await self._cluster.refresh()
        except (Unavailable, SetupError) as error:
            problem = error
        held, self._held = self._held, []
        for call in sorted(held, key=lambda call: call.give_up_at):
            if self._cluster.node_of(self._slot):
                self._send(call)
            elif not call.reply.done():
                call.reply.set_exception(problem)


class _ShardedSubscriber:
    """Keeps each channel subscribed on whichever node holds its slot."""

    def __init__(self, cluster: Cluster, on_message: OnMessage, on_listening: OnListening) -> None:
        self._cluster = cluster
        self._callbacks = (on_message, on_listening)
        self._channels: dict[int, set[bytes]] = {}
        self._placed: dict[int, Node] = {}
        self._subscribers: dict[Node, tuple[Subscriber, Tasks]] = {}

    def add(self, channel: bytes) -> None:
        slot = key_slot(channel)
        self._channels.setdefault(slot, set()).add(channel)
        if node := self._placed.get(slot):
            self._on(node).add(channel)
        else:
            self._place(slot)

    def remove(self, channel: bytes) -> None:
        slot = key_slot(channel)
        self._channels.get(slot, set()).discard(channel)
        if node := self._placed.get(slot):
            self._on(node).remove(channel)

    async def listen(self) -> None:
        """Follow the slots as they move, until cancelled."""
        try:
            while True:
                if not self._placed:
                    with contextlib.suppress(Unavailable):
                        await self._cluster.refresh()
                for slot in self._channels:
                    self._place(slot)
                for node in self._subscribers.keys() - set(self._placed.values()):
                    await self._subscribers.pop(node)[1].close()
                await asyncio.sleep(0.2)
        finally:
            for _, tasks in self._subscribers.values():
                await tasks.close()
            self._subscribers.clear()
            self._placed.clear()

    def _place(self, slot: int) -> None:
        old, new = self._placed.get(slot), self._cluster.node_of(slot)
        if new is None or new is old:
            return
        self._placed[slot] = new
        for channel in self._channels[slot]:
            if old:
                self._on(old).remove(channel)
            self._on(new).add(channel)

    def _on(self, node: Node) -> Subscriber:
        if node not in self._subscribers:
            subscriber, tasks = Subscriber(node.endpoint, *self._callbacks, sharded=True), Tasks()
            tasks.repeat(subscriber.listen, 0.2)
            self._subscribers[node] = (subscriber, tasks)
        return self._subscribers[node][0]
