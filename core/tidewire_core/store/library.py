"""The Lua files as one Redis function library, headed by the keys and constants that Python shares."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tidewire.protocol.events import PAGE_BYTES
from tidewire.protocol.jsonio import dumps
from tidewire_core.generation import cursors
from tidewire_core.generation.lifecycle import LIVE_STATUSES, NEXT_PHASES, STATUSES
from tidewire_core.generation.recovery import SUSPECT_AFTER_CRASHES
from tidewire_core.generation.state import ANSWER_PART, State
from tidewire_core.store.keys import Keys, lua_builders

FORMAT = 2
LEASE_S = 7
ID_ALPHABET = "abcdefghijklmnopqrstuvwxyz234567"
# Redis can lose its last writes, so a worker keeps each result for this long, to write it again.
KEEP_ENDED_S = 60
# The most generations that may be live in one conversation, with `on_busy: enqueue`.
MOST_IN_LINE = 100
# The share of Redis's maxmemory that new work may fill. The rest is for the work that is running.
MEMORY_SHARES = {"interactive": 0.85, "background": 0.7, "batch": 0.7}

# Each helper uses only those before it. Every file in `lua/operations` follows them.
_HELPERS = (
    "base",
    "mail",
    "indexes",
    "frames",
    "usage",
    "accounts",
    "pace",
    "lanes",
    "slots",
    "lifecycle",
    "admit",
    "conversations",
    "webhooks",
    "archive",
    "finish",
)


class Library(NamedTuple):
    name: str
    code: str


def build(shards: Sequence[Keys]) -> Library:
    folder = Path(__file__).with_name("lua")
    operations = sorted((folder / "operations").rglob("*.lua"))
    lines = [
        lua_builders(),
        *(f"local {name} = {_literal(value)}" for name, value in _constants(shards).items()),
    ]
    lines += [(folder / f"{name}.lua").read_text(encoding="utf-8") for name in _HELPERS]
    # Each operation gets a block of its own, so its local names are private to it.
    lines += [f"do\n{file.read_text(encoding='utf-8')}\nend" for file in operations]
    body = "\n".join(lines)
    # It is named by its content, so that two versions or two prefixes can share one Redis.
    name = "tidewire_" + hashlib.sha256(body.encode()).hexdigest()[:12]
    return Library(name, f"#!lua name={name}\nlocal LIBRARY = '{name}'\n{body}")


def _constants(shards: Sequence[Keys]) -> dict[str, object]:
    return {
        "SHARDS": len(shards),
        "SHARD_OF_STEM": {keys.stem.decode(): number for number, keys in enumerate(shards)},
        "PUBLISH": "SPUBLISH" if len(shards) > 1 else "PUBLISH",
        "ID_ALPHABET": ID_ALPHABET,
        "FORMAT": FORMAT,
        "LEASE_MS": LEASE_S * 1000,
        "ANSWER_PART": ANSWER_PART,
        "MOST_IN_LINE": MOST_IN_LINE,
        "MEMORY_SHARES": MEMORY_SHARES,
        "SUSPECT_AFTER_CRASHES": SUSPECT_AFTER_CRASHES,
        "PAGE_BYTES": PAGE_BYTES,
        "STATUSES": STATUSES,
        "LIVE_STATUSES": LIVE_STATUSES,
        "NEXT_PHASES": {phase: dict.fromkeys(later, True) for phase, later in NEXT_PHASES.items()},
        "FRAME_CURSOR": cursors.FRAME_FORM.decode().replace("%b", "%s"),
        "END_CURSOR": cursors.END_FORM.decode(),
        "NO_USAGE": dumps(State().usage).decode(),
    }


def _literal(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"[{_literal(name)}] = {_literal(item)}" for name, item in value.items()) + "}"
    if isinstance(value, tuple):
        return "{" + ", ".join(map(_literal, value)) + "}"
    return dumps(value).decode()  # Lua reads plain JSON strings, numbers and booleans as they are
