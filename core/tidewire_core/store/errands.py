"""Questions that the API has a worker put to upstream, and the replies."""

from typing import Literal, NamedTuple

import hiredis

from tidewire.protocol.jsonio import dumps, loads
from tidewire_core.generation.plan import ApiHeaders
from tidewire_core.store.redis.link import Link
from tidewire_core.store.store import Store

_BLOCK_S = 5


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


async def post(store: Store, id: str, errand: Errand) -> bool:
    """Returns false, and stores nothing, if no worker is running."""
    question = dumps([errand.kind, errand.tenant, list(errand.headers), errand.model, errand.query])
    return bool(await store.run("post_errand", {"id": id}, question, errand.body, link=store.bulk_link))


async def start(store: Store, id: str, *, lease_ms: int) -> Errand | None:
    """None means that nobody waits for it. Unless there is a reply within the lease, it is queued again."""
    if not (found := await store.run("start_errand", {"id": id, "lease_ms": lease_ms}, link=store.bulk_link)):
        return None
    kind, tenant, headers, model, query = loads(found[0])
    return Errand(kind, tenant, ApiHeaders(*headers), model, query, found[1])


async def reply_to(store: Store, id: str, reply: Reply) -> None:
    await store.run("reply_to_errand", {"id": id}, dumps([reply.status, reply.retry_after]), reply.body)


async def collect(store: Store, id: str) -> Reply | None:
    if not (found := await store.run("collect_errand", {"id": id})):
        return None
    status, retry_after = loads(found[0])
    return Reply(status, found[1], retry_after)


async def forget(store: Store, id: str) -> None:
    # It goes the way that `post` went, so that it can't overtake it.
    await store.run("forget_errand", {"id": id}, link=store.bulk_link)


class ErrandQueue:
    """A worker's place in line. It has a connection of its own, because it blocks."""

    def __init__(self, store: Store) -> None:
        self._key = store.keys("errands")
        self._link = Link(store.endpoint.connect, timeout_s=_BLOCK_S + 3)

    async def next_id(self) -> str | None:
        """Waits a few seconds for one."""
        try:
            popped = await self._link.call("BLPOP", self._key, _BLOCK_S)
        except hiredis.ReplyError as error:
            if not str(error).startswith("UNBLOCKED"):  # This is how a failover ends the wait.
                raise
            return None
        return popped[1].decode() if popped else None

    def close(self) -> None:
        self._link.close()
