"""The pub/sub channels. Anything that is published on them may be lost."""

from collections.abc import Callable

from tidewire_core.store.redis.subscriber import Subscriber
from tidewire_core.store.store import Store


def subscriber(
    store: Store, on_message: Callable[[bytes, bytes], None], on_listening: Callable[[bytes], None]
) -> Subscriber:
    return Subscriber(store.endpoint, on_message, on_listening)


def of_frames(store: Store, id: str) -> bytes:
    """It carries each entry of a generation's log."""
    return store.keys("frames", id=id)


def of_conversation(store: Store, tenant: str, name: str) -> bytes:
    """It carries the id of each new generation."""
    return store.keys("conversation", tenant=tenant, name=name)


def of_worker(store: Store, worker: str) -> bytes:
    """It carries the id of each generation that the worker must stop."""
    return store.keys("control", worker=worker)
