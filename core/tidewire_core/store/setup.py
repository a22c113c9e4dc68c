"""Make a new connection ready: load the Lua, and find out at once if this Redis can't serve Tidewire.

Functions don't roll back. A right that turned out to be missing halfway through one would leave half a
record, so every right is checked before the first call.
"""

import re
from typing import Any

from tidewire_core.store.keys import Keys
from tidewire_core.store.library import Library
from tidewire_core.store.redis.endpoint import CONNECT_TIMEOUT_S
from tidewire_core.store.redis.wire import Arg, Wire, pack

# Commands that the search of the Lua for `call('NAME'` doesn't find.
_OTHER_COMMANDS = ("BLPOP", "SCAN", "ZMSCORE", "ZREVRANGEBYSCORE")
_FOR_GOOD = ("NOPERM", "NOAUTH", "DENIED", "ERR unknown", "ERR Error compiling")


class Unusable(ConnectionError):
    """This Redis answers, but can't work until its setup is mended."""


class Setup:
    def __init__(self, library: Library, keys: Keys, *, sharded: bool) -> None:
        self._library = library
        self._keys = keys
        self._sharded = sharded

    async def prepare(self, wire: Wire, first: bool) -> None:
        # Redis hangs up on a large command from a client that hasn't logged in, without saying why.
        if first and isinstance(pong := await _ask(wire, "PING"), Exception):
            raise _problem("PING", pong, "Add +ping to the ACL of Tidewire's user.")
        loaded = await _ask(wire, "FUNCTION", "LOAD", self._library.code)
        # A full Redis refuses the load, but may well have the library already.
        if isinstance(loaded, Exception) and not re.search("already exists|^OOM", str(loaded)):
            raise _problem(
                "FUNCTION LOAD", loaded, "Use Redis 7 or later, or Valkey, with +function|load allowed."
            )
        if first:
            await self._check_mode(wire)
            await self._check_rights(wire)

    async def _check_mode(self, wire: Wire) -> None:
        info = await _ask(wire, "INFO", "cluster")
        if isinstance(info, Exception):
            raise _problem("INFO", info, "Add +info to the ACL of Tidewire's user.")
        if b"cluster_enabled:1" in info and not self._sharded:
            raise Unusable("Redis is a cluster, so TIDEWIRE_REDIS_URL must start with redis+cluster://.")

    async def _check_rights(self, wire: Wire) -> None:
        pubsub = ("SPUBLISH", "SSUBSCRIBE") if self._sharded else ("PUBLISH", "SUBSCRIBE")
        commands = {*re.findall(r"\bcall\('([A-Z]+)'", self._library.code), *_OTHER_COMMANDS}
        function = f"{self._library.name}_missing_rights"
        missing = await _ask(
            wire, "FCALL", function, 0, self._keys.stem + b"check", *sorted(commands), *pubsub
        )
        if isinstance(missing, Exception):
            if "Function not found" in str(missing):
                raise ConnectionError("OOM: there is no room to load Tidewire's functions")
            raise _problem("FCALL", missing, "Add +fcall to the ACL of Tidewire's user.")
        if missing:
            names, prefix = b", ".join(missing).decode(), self._keys.prefix
            raise Unusable(
                f"Redis won't let Tidewire run {names}. Its user needs those commands under their own names, "
                f"the keys ~{prefix}:* and the channels &{prefix}:*."
            )


async def _ask(wire: Wire, *args: Arg) -> Any:
    (reply,) = await wire.exchange([pack(*args)], CONNECT_TIMEOUT_S)
    return reply


def _problem(command: str, error: Exception, mend: str) -> ConnectionError:
    # An unknown command's error quotes its arguments, which here are the whole of the Lua.
    said = str(error).partition(", with args")[0][:200]
    if said.startswith("NOAUTH"):
        mend = "Put its password in TIDEWIRE_REDIS_URL."
    if said.startswith(_FOR_GOOD):
        return Unusable(f"Redis refuses {command} ({said}). {mend}")
    return ConnectionError(said)
