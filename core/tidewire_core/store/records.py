"""A generation's record: how it is stored, and how it is read back."""

import asyncio
import dataclasses
import re
import secrets
from base64 import b32encode
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

from tidewire.errors import NotFound, TidewireError
from tidewire.protocol.jsonio import Json, dumps, loads
from tidewire_core.generation.lifecycle import Phase, Status
from tidewire_core.generation.plan import ApiHeaders, Plan
from tidewire_core.generation.state import ANSWER_PART, State
from tidewire_core.store.library import FORMAT, ID_ALPHABET
from tidewire_core.store.store import Shard, Store, as_dict

ID_FORM = re.compile(r"gen_[a-z2-7]{24}")

# Options with these values are left out of a record. That is part of the format, so they stay as they
# are even if the API's defaults change.
_IMPLIED: Json = {
    "priority": "interactive",
    "on_interrupt": "fail",
    "on_unwatched": "continue",
    "fallback_models": [],
    "run_tools": [],
    "client_tools": [],
    "on_busy": "reject",
    "keep_request": False,
    "deadline": 300,
    "action_timeout": 86_400,
    "retention": 604_800,
}
_IMPLIED_VIEWER: Json = {"can_cancel": False, "can_respond": False, "view": "full"}
_PLAN_DEFAULTS = {field.name: field.default for field in dataclasses.fields(Plan)}


def dump_options(options: Json) -> bytes:
    viewer = {name: value for name, value in options["viewer"].items() if value != _IMPLIED_VIEWER.get(name)}
    options = options | {"viewer": viewer or None}
    return dumps({name: value for name, value in options.items() if value != _IMPLIED.get(name)})


def load_options(stored: bytes) -> Json:
    options = _IMPLIED | cast(Json, loads(stored))
    options["viewer"] = _IMPLIED_VIEWER | options.get("viewer", {})
    return options


def dump_plan(plan: Plan) -> bytes:
    """Lua builds key names from the models and the headers, so each is stored as one string."""
    values = {
        name: value for name, default in _PLAN_DEFAULTS.items() if (value := getattr(plan, name)) != default
    }
    return dumps(values | {"models": "\t".join(plan.models), "headers": "\t".join(plan.headers)})


def load_plan(stored: bytes) -> Plan:
    values = loads(stored)
    values.update(models=tuple(values["models"].split("\t")), headers=load_headers(values["headers"]))
    return Plan(**values)


def load_headers(stored: str) -> ApiHeaders:
    return ApiHeaders(*stored.split("\t"))


def _check_format(format: bytes) -> None:
    if int(format) > FORMAT:
        raise TidewireError("api_error", "A newer Tidewire stored this generation; upgrade this server.")


@dataclass
class Record:
    """`fields` are those of its Redis hash. Only the store and the archive read them directly."""

    id: str
    fields: dict[str, bytes]
    tree_expires_ms: int = 0  # when the other ended members of its tree expire

    def __post_init__(self) -> None:
        _check_format(self.fields["format"])

    @cached_property
    def plan(self) -> Plan:
        return load_plan(self.fields["plan"])

    @cached_property
    def options(self) -> Json:
        return load_options(self.fields["options"])

    @cached_property
    def outcome(self) -> Json | None:
        """The end event."""
        return loads(self.fields["outcome"]) if "outcome" in self.fields else None

    @property
    def order(self) -> int:
        """When it was created, in microseconds on Redis's clock. No two generations share one."""
        return int(self.fields["order"])

    @property
    def status(self) -> Status:
        return cast(Status, self.fields["status"].decode())

    @property
    def ended_ms(self) -> int | None:
        return int(self.fields["ended"]) if "ended" in self.fields else None

    @property
    def expires_ms(self) -> int | None:
        ended_ms = self.ended_ms
        return None if ended_ms is None else max(ended_ms + self.plan.retention_ms, self.tree_expires_ms)

    @property
    def running(self) -> bool:
        return self._text("phase") == Phase.RUNNING

    @property
    def cancelling(self) -> bool:
        """Whether it has been asked to stop, and its worker has yet to end it."""
        return "cancel" in self.fields

    @property
    def token(self) -> bytes | None:
        """That of the claim on it."""
        return self.fields.get("token")

    @property
    def tree(self) -> str | None:
        """The root of its tree. It has one only if its request is kept."""
        return self._text("tree")

    @property
    def follows(self) -> str | None:
        return self._text("follows")

    @property
    def webhook(self) -> Json | None:
        """How the delivery of its end has gone, once it has been tried."""
        return loads(self.fields["webhook"]) if "webhook" in self.fields else None

    @property
    def size(self) -> int:
        return sum(map(len, self.fields.values()))

    @property
    def parts(self) -> dict[str, bytes]:
        """The pieces of its state that are stored apart. Their names hold a colon."""
        return {name: value for name, value in self.fields.items() if ":" in name}

    def answer_to(self, key: str) -> bytes | None:
        return self.fields.get(ANSWER_PART + key)

    def state(self) -> State:
        """The stored state. That of a running generation has no messages: they are in its log."""
        return State.load(self.fields.get("state"), self.parts)

    def _text(self, name: str) -> str | None:
        return self.fields[name].decode() if name in self.fields else None


def new_id(store: Store, shard: Shard) -> str:
    """A random id that names this shard."""
    first = secrets.choice(ID_ALPHABET[shard.number :: len(store.shards)])
    return f"gen_{first}{b32encode(secrets.token_bytes(15)).decode().lower()[1:]}"


def _read(store: Store, command: str, id: str, *fields: str) -> asyncio.Future[Any]:
    shard = store.shard_of(id)
    return shard.link.call(command, shard.keys("record", id=id), *fields)


async def fetch_many(store: Store, ids: Sequence[str]) -> dict[str, Record]:
    """Those of the records that Redis holds, in the order of `ids`."""
    replies = await asyncio.gather(*(_read(store, "HGETALL", id) for id in ids))
    found = {
        id: Record(id, as_dict(flat)) for id, flat in zip(ids, replies, strict=True) if b"plan" in flat[::2]
    }
    roots = {record.tree for record in found.values() if record.tree and record.ended_ms}
    for root in roots:
        shard = store.shard_of(root)
        expires_ms = int(await shard.link.call("HGET", shard.keys("tree", root=root), "expires") or 0)
        for record in found.values():
            if record.tree == root:
                record.tree_expires_ms = expires_ms
    return found


async def fetch(store: Store, id: str) -> Record:
    if record := (await fetch_many(store, [id])).get(id):
        return record
    raise NotFound


async def fetch_plan(store: Store, id: str) -> Plan:
    """Enough to check who may see a generation, without its result."""
    if not ID_FORM.fullmatch(id):
        raise NotFound
    plan, format = await _read(store, "HMGET", id, "plan", "format")
    if plan is None:
        raise NotFound
    _check_format(format)
    return load_plan(plan)


async def fetch_prompt(store: Store, id: str) -> bytes | None:
    shard = store.shard_of(id)
    return cast(bytes | None, await shard.prompt_link.call("GET", shard.keys("prompt", id=id)))


async def is_live(store: Store, id: str) -> bool:
    return bool(await _read(store, "HEXISTS", id, "phase"))
