"""Store a new generation."""

import asyncio
import dataclasses
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tidewire.errors import TidewireError, Unavailable
from tidewire.protocol.jsonio import Json, dumps
from tidewire_core.generation.plan import Plan
from tidewire_core.store.library import FORMAT, MOST_IN_LINE
from tidewire_core.store.life import idempotency
from tidewire_core.store.life.idempotency import Lookup, digest_of
from tidewire_core.store.metering import accounts
from tidewire_core.store.queries import home_of_conversation
from tidewire_core.store.records import Record, dump_options, dump_plan, new_id
from tidewire_core.store.store import Shard, Store

_UPLOAD_MS = 60_000


class Busy(TidewireError):
    """The conversation has a live generation, and the create asked neither to wait nor to cancel it."""

    def __init__(self, live: str) -> None:
        advice = "Wait, or set on_busy to enqueue or cancel_previous."
        super().__init__("conflict_error", f"conversation: {live} is still running in it. {advice}")
        self.live = live

    @property
    def detail(self) -> Json:
        return super().detail | {"generation": self.live}


class KeyReused(TidewireError):
    def __init__(self, first: str) -> None:
        message = "Idempotency-Key: it was used with a different body; use a new key."
        super().__init__("idempotency_error", message, details={"generation": first})


class Idempotency(NamedTuple):
    """Digests of an idempotency key, and of the request that came with it."""

    key: str
    body: str

    @classmethod
    def of(cls, key: str, body: bytes) -> "Idempotency":
        return cls(digest_of(key.encode()), digest_of(body))


@dataclass(frozen=True, slots=True)
class Parent:
    """The generation to follow. It has no tree if its request wasn't kept, and no order if it is gone."""

    id: str
    order: int | None = None
    tree: str | None = None
    expires_ms: int | None = None

    @classmethod
    def of(cls, record: Record) -> "Parent":
        return cls(record.id, record.order, record.tree, record.expires_ms)


@dataclass(frozen=True, slots=True)
class Seed:
    """What a retry starts with: a state that holds the turns already made, and the frames that show them."""

    state: bytes
    parts: Mapping[str, bytes]
    pages: Sequence[bytes]


@dataclass(frozen=True, slots=True, kw_only=True)
class NewGeneration:
    """All that a create stores."""

    plan: Plan
    options: Json
    prompt: bytes
    once: Idempotency | None = None
    parent: Parent | None = None
    follows_latest: bool = False  # follow the conversation's newest, if Redis has one newer than `parent`
    seed: Seed | None = None
    nonce: str = dataclasses.field(default_factory=lambda: secrets.token_hex(8))  # tells it from a repeat


class Created(NamedTuple):
    record: Record
    cancelling: list[str]  # the generations that it replaced, where their workers have yet to end them


class Repeated(NamedTuple):
    id: str  # the generation that the idempotency key already stands for


def place(store: Store, new: NewGeneration) -> Shard:
    """A conversation is whole in one shard, and a repeated request goes where the first one went."""
    if new.plan.conversation:
        return home_of_conversation(store, new.plan.tenant, new.plan.conversation)
    if new.parent:
        return store.shard_of(new.parent.id)
    return idempotency.home_of(store, new.once.key) if new.once else store.next_shard()


async def create(
    store: Store, new: NewGeneration, lookup: Lookup | None = None
) -> Created | Repeated | Lookup:
    """It returns a Lookup if the database may know its key. Call it again, with what the database has."""
    shard = place(store, new)
    if new.once is None or len(store.shards) == 1:
        return await _create_in(store, shard, new, lookup)
    pin = (store, new.plan.tenant, new.once.key, shard, new.nonce)
    pinned = await idempotency.pin(*pin)
    try:
        outcome = await _create_in(store, shard, new, pinned if pinned and pinned.found else lookup or pinned)
    except TidewireError as error:
        if not isinstance(error, Unavailable):  # it was refused, so the key is free for another request
            await idempotency.unpin(*pin)
        raise
    if isinstance(outcome, Repeated) and lookup and lookup.found:
        await idempotency.unpin(*pin)
    return outcome


async def _create_in(
    store: Store, shard: Shard, new: NewGeneration, lookup: Lookup | None
) -> Created | Repeated | Lookup:
    id = new_id(store, shard)
    plan = dataclasses.replace(new.plan, idempotency=new.once.key) if new.once else new.plan
    fields = {"digest": new.once.body.encode()} if new.once else {}
    pages = [dumps([{"type": "generation.queued", "display": new.options.get("display")}])]
    if new.seed:
        fields |= {"state": new.seed.state, **new.seed.parts}
        pages += new.seed.pages
    params = {
        "id": id,
        "digest": new.once and new.once.body,
        "parent": new.parent and _parent_params(new.parent),
        "latest": new.follows_latest,
        "fields": list(fields),
        "memory_share": shard.memory_share,
        "database": bool(store.settings.database_url),
        "lookup": lookup and {"as_of": str(lookup.as_of), **(lookup.found._asdict() if lookup.found else {})},
    }
    stored = {"plan": dump_plan(plan), "options": dump_options(new.options), **fields}

    async def send(has_tickets: bool) -> Any:
        link = shard.prompt_link
        upload = link.call("SET", shard.keys("upload", id=id), new.prompt, "PX", _UPLOAD_MS)
        upload.add_done_callback(_disregard)
        named = params | {"has_tickets": has_tickets}
        return await shard.run("create", named, *stored.values(), *pages, link=link, durable=True)

    match await accounts.within_limits(store, plan, send):
        case [b"created", order, tree, follows, cancelling]:
            stored |= {"format": b"%d" % FORMAT, "status": b"queued", "order": order}
            stored |= {name: value for name, value in (("tree", tree), ("follows", follows)) if value}
            return Created(Record(id, stored), [other.decode() for other in cancelling])
        case [b"repeat", first]:
            return Repeated(first.decode())
        case [b"look up", as_of]:
            return Lookup(int(as_of))
        case reason:
            raise _why_not(reason, plan)


def _disregard(upload: asyncio.Future[Any]) -> None:
    """If the upload fails, so does the create that is sent behind it, and that error is the one to raise."""
    upload.exception()


def _parent_params(parent: Parent) -> Json:
    values = {
        "id": parent.id,
        "order": None if parent.order is None else str(parent.order),
        "tree": parent.tree,
        "expires_ms": parent.expires_ms,
    }
    return {name: value for name, value in values.items() if value is not None}


def _why_not(reason: list[Any], plan: Plan) -> TidewireError:
    match reason:
        case [b"mismatch", first]:
            return KeyReused(first.decode())
        case [b"busy", live]:
            return Busy(live.decode())
        case [b"crowded"]:
            message = f"conversation: {MOST_IN_LINE} generations are in line in it. Wait for some to end."
            return TidewireError("queue_limit_error", message, retry_after=2)
        case [b"unkept", id]:
            message = f"follows: the request of {id.decode()} wasn't kept. Create it with keep_request."
            return TidewireError("conflict_error", message)
        case [b"unfinished", id]:
            advice = "Wait for it, or join its conversation with on_busy set to enqueue."
            return TidewireError("conflict_error", f"follows: {id.decode()} hasn't ended. {advice}")
        case [b"expired"]:
            return TidewireError(
                "not_found_error", "follows: no such generation; it may be expired or deleted."
            )
        case _:
            return Unavailable(f"Redis is too full to take {plan.priority} work; try again later.")
