"""The pub/sub channels. Anything that is published on them may be lost."""

from collections.abc import Callable

from tidewire_core.store.redis.topology import Listener
from tidewire_core.store.store import Store


def subscriber(
    store: Store, on_message: Callable[[bytes, bytes], None], on_listening: Callable[[bytes], None]
) -> Listener:
    return store.topology.subscriber(on_message, on_listening)


def of_frames(store: Store, id: str) -> bytes:
    """It carries each entry of a generation's log."""
    return store.shard_of(id).keys("frames", id=id)


def of_conversation(store: Store, tenant: str, name: str) -> bytes:
    """It carries the id of each new generation."""
    return store.home_of(f"{tenant}:{name}").keys("conversation", tenant=tenant, name=name)


def of_worker_in_each_shard(store: Store, worker: str) -> list[bytes]:
    """They carry the id of each generation that the worker must stop."""
    return [shard.keys("control", worker=worker) for shard in store.shards]
