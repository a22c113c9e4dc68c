"""Questions that the API has a worker put to upstream, and the replies."""

from typing import Any, Literal, NamedTuple

import hiredis

from tidewire.errors import Unavailable
from tidewire.protocol.jsonio import Json, dumps, loads
from tidewire_core.generation.plan import ApiHeaders
from tidewire_core.store.store import Shard, Store

_BLOCK_S = 5
_SHARD_HAS_MOVED = ("UNBLOCKED", "MOVED", "ASK", "CLUSTERDOWN")


class Errand(NamedTuple):
    kind: Literal["count_tokens", "models"]
    tenant: str
    headers: ApiHeaders
    model: str = ""  # empty for the list of all models
    query: str = ""
    body: bytes = b""


class Reply(NamedTuple):
    status: int
    body: bytes
    retry_after: float | None = None


def _shard(store: Store) -> Shard:
    """All errands are in one shard, so that a worker waits on one list."""
    return store.home_of("errands")


async def _run(store: Store, operation: str, params: Json, *blobs: bytes) -> Any:
    # A body may be large, and one link also keeps an errand's calls in order.
    shard = _shard(store)
    return await shard.run(operation, params, *blobs, link=shard.bulk_link)


async def post(store: Store, id: str, errand: Errand) -> bool:
    """Returns false, and stores nothing, if no worker is running."""
    question = dumps([errand.kind, errand.tenant, list(errand.headers), errand.model, errand.query])
    return bool(await _run(store, "post_errand", {"id": id}, question, errand.body))


async def start(store: Store, id: str, *, lease_ms: int) -> Errand | None:
    """None means that nobody waits for it. Unless there is a reply within the lease, it is queued again."""
    if not (found := await _run(store, "start_errand", {"id": id, "lease_ms": lease_ms})):
        return None
    kind, tenant, headers, model, query = loads(found[0])
    return Errand(kind, tenant, ApiHeaders(*headers), model, query, found[1])


async def reply_to(store: Store, id: str, reply: Reply) -> None:
    await _run(store, "reply_to_errand", {"id": id}, dumps([reply.status, reply.retry_after]), reply.body)


async def collect(store: Store, id: str) -> Reply | None:
    if not (found := await _run(store, "collect_errand", {"id": id})):
        return None
    status, retry_after = loads(found[0])
    return Reply(status, found[1], retry_after)


async def forget(store: Store, id: str) -> None:
    await _run(store, "forget_errand", {"id": id})


class ErrandQueue:
    """A worker's place in line. It has a connection of its own, because it blocks."""

    def __init__(self, store: Store) -> None:
        self._key = _shard(store).keys("errands")
        self._link = _shard(store).blocking_link(_BLOCK_S + 3)

    async def next_id(self) -> str | None:
        """Waits a few seconds for one."""
        try:
            popped = await self._link.call("BLPOP", self._key, _BLOCK_S)
        except hiredis.ReplyError as error:
            self._link.close()
            if not str(error).startswith(_SHARD_HAS_MOVED):
                raise
            raise Unavailable("The errands have moved to another Redis.") from None
        return popped[1].decode() if popped else None

    def close(self) -> None:
        self._link.close()
