"""The Lua files as one Redis function library, and the way to call it."""

import asyncio
import hashlib
from collections.abc import Callable
from importlib.resources import files
from typing import Any

import hiredis

from tidewire.protocol.jsonio import Json, dumps
from tidewire_core.service.settings import Settings
from tidewire_core.store.keys import Keys
from tidewire_core.store.redis.endpoint import CONNECT_TIMEOUT_S, Endpoint
from tidewire_core.store.redis.link import Arg, Link, pack
from tidewire_core.store.redis.wire import Wire

# Helpers, each using only those before it. Every file in `lua/operations` follows them.
_HELPERS = ("base", "frames", "accounts", "pace", "lanes", "admit", "finish")

_REPLICA_WAIT_MS = 500

Offer = tuple[str, str]  # a generation's id and priority


def _source(keys: Keys) -> tuple[str, str]:
    folder = files("tidewire_core.store") / "lua"
    operations = sorted((folder / "operations").iterdir(), key=lambda file: file.name)
    parts = [folder / f"{name}.lua" for name in _HELPERS] + operations
    body = "\n".join([keys.as_lua(), *(part.read_text(encoding="utf-8") for part in parts)])
    # Named by content, so that two versions or two prefixes can share one Redis.
    name = "tidewire_" + hashlib.sha256(body.encode()).hexdigest()[:12]
    return name, f"#!lua name={name}\nlocal LIBRARY = '{name}'\n{body}"


class Store:
    """A process's access to Redis. `on_offers` is told of each generation that a call admitted."""

    def __init__(self, settings: Settings, on_offers: Callable[[list[Offer]], None] | None = None) -> None:
        self.settings = settings
        self.keys = Keys(settings.prefix)
        self.endpoint = Endpoint(settings.redis_url)
        self.replicas = 0
        self.on_due: Callable[[float], None] = lambda _: None  # told in how many seconds to sweep
        self._on_offers = on_offers
        self._name, self._code = _source(self.keys)
        self.link = self.new_link()
        self.prompt_link = self.new_link()  # so that nothing else waits behind megabytes

    def new_link(self, timeout_s: float = 3) -> Link:
        """A connection of its own, for a duty that mustn't wait behind others."""
        return Link(self._connect, timeout_s)

    async def _connect(self) -> Wire:
        wire = await self.endpoint.connect()
        try:
            (reply,) = await wire.exchange([pack("FUNCTION", "LOAD", self._code)], CONNECT_TIMEOUT_S)
            # A full Redis refuses the load, but may well have the library already.
            problem = str(reply) if isinstance(reply, hiredis.ReplyError) else None
            if problem and "already exists" not in problem and not problem.startswith("OOM"):
                raise ConnectionError(f"loading Tidewire's functions (Redis 7 or later): {problem[:200]}")
        except BaseException:
            wire.close()
            raise
        return wire

    async def run(
        self, operation: str, params: Json, *blobs: Arg, link: Link | None = None, durable: bool = False
    ) -> Any:
        """Call an operation. `params` holds only plain names and numbers; users' JSON goes in `blobs`.

        A `durable` call also waits for a replica, if there is one.
        """
        link = link or self.link
        named = dumps({name: value for name, value in params.items() if value is not None})
        reply = link.call("FCALL", f"{self._name}_{operation}", 0, named, *blobs)
        if durable and self.replicas:
            (result, offers, due_ms), _ = await asyncio.gather(reply, link.call("WAIT", 1, _REPLICA_WAIT_MS))
        else:
            result, offers, due_ms = await reply
        if offers and self._on_offers:
            self._on_offers([(id.decode(), priority.decode()) for id, priority in offers])
        if due_ms is not None:
            self.on_due(due_ms / 1000)
        return result


def as_dict(flat: list[bytes]) -> dict[str, bytes]:
    return {name.decode(): value for name, value in zip(flat[::2], flat[1::2], strict=True)}
