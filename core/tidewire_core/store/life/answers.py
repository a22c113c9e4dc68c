"""Answers to the calls that a paused generation waits for."""

from typing import cast

from tidewire.protocol.jsonio import Json, dumps
from tidewire_core.store.store import Store


async def answer(store: Store, id: str, key: str, *, content: bytes, event: Json) -> bytes | None:
    """Store a call's answer and log `event`, unless it has one already.

    Returns the answer that stands, or None if the call has none and isn't waiting.
    """
    reply = await store.shard_of(id).run(
        "answer", {"id": id, "key": key}, content, dumps(event), durable=True
    )
    return cast(bytes, reply) if reply else None
