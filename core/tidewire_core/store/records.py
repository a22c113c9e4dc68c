"""A generation's record, as it is read back from Redis."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import cast

from tidewire.errors import NotFound, TidewireError
from tidewire.protocol.jsonio import Json, dumps, loads
from tidewire_core.generation.plan import Plan
from tidewire_core.generation.state import State
from tidewire_core.store.store import Store, as_dict

FORMAT = 1
ID_FORM = re.compile(r"gen_[a-z2-7]{24}")

# Options with these values are left out of a record. That is part of the format, so they stay as they
# are even if the API's defaults change.
_IMPLIED: Json = {
    "priority": "interactive",
    "on_interrupt": "fail",
    "on_unwatched": "continue",
    "fallback_models": [],
    "run_tools": [],
    "on_busy": "reject",
    "viewer": {"can_cancel": False, "view": "full"},
    "deadline": 300,
    "retention": 604_800,
}


def dump_options(options: Json) -> bytes:
    return dumps({name: value for name, value in options.items() if value != _IMPLIED.get(name)})


@dataclass
class Record:
    id: str
    fields: dict[str, bytes]

    def __post_init__(self) -> None:
        if int(self.fields["format"]) > FORMAT:
            raise TidewireError("api_error", "A newer Tidewire stored this generation; upgrade this server.")

    @cached_property
    def plan(self) -> Plan:
        return cast(Plan, loads(self.fields["plan"]))

    @cached_property
    def options(self) -> Json:
        return _IMPLIED | cast(Json, loads(self.fields["options"]))

    @cached_property
    def outcome(self) -> Json | None:
        """The end event."""
        return loads(self.fields["outcome"]) if "outcome" in self.fields else None

    @property
    def order(self) -> int:
        return int(self.fields["order"])

    @property
    def status(self) -> str:
        return self.fields["status"].decode()

    @property
    def ended_ms(self) -> int | None:
        return int(self.fields["ended"]) if "ended" in self.fields else None

    @property
    def running(self) -> bool:
        return self.fields.get("phase") == b"running"

    def state(self) -> State:
        """The stored state. That of a running generation has no messages: they are in its log."""
        return State.load(self.fields.get("state"))


async def fetch(store: Store, id: str) -> Record:
    fields = await store.link.call("HGETALL", store.keys("record", id=id))
    if b"plan" not in fields[::2]:
        raise NotFound
    return Record(id, as_dict(fields))


async def fetch_plan(store: Store, id: str) -> Plan:
    """Enough to check who may see a generation, without its result."""
    plan = (
        await store.link.call("HGET", store.keys("record", id=id), "plan") if ID_FORM.fullmatch(id) else None
    )
    if plan is None:
        raise NotFound
    return cast(Plan, loads(plan))


async def fetch_prompt(store: Store, id: str) -> bytes | None:
    return cast(bytes | None, await store.prompt_link.call("GET", store.keys("prompt", id=id)))
