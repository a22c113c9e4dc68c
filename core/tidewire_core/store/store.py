"""A process's access to Redis.

Code outside this package only passes a `Store` to the typed functions in the modules beside this one.
They alone name operations, keys and commands.
"""

from collections.abc import Callable
from typing import Any

import hiredis

from tidewire.protocol.jsonio import Json, dumps
from tidewire_core.service.settings import Settings
from tidewire_core.store import library
from tidewire_core.store.keys import Keys
from tidewire_core.store.redis.endpoint import CONNECT_TIMEOUT_S, Endpoint
from tidewire_core.store.redis.link import Link
from tidewire_core.store.redis.wire import Arg, Wire, pack

Offer = tuple[str, str]  # a generation's id and priority


class Store:
    """`on_offers` is told of each generation that a call admitted."""

    def __init__(self, settings: Settings, on_offers: Callable[[list[Offer]], None] | None = None) -> None:
        self.settings = settings
        self.keys = Keys(settings.prefix)
        self.endpoint = Endpoint(settings.redis_url)
        self.replicas = 0
        self.on_due: Callable[[float], None] = lambda _: None  # told in how many seconds to sweep
        self._on_offers = on_offers
        self._library = library.build(self.keys)
        # A duty that mustn't wait behind the others has a link of its own, which connects at its first use.
        self.link = Link(self._connect, timeout_s=3)
        self.prompt_link = Link(self._connect, timeout_s=3)
        self.frame_link = Link(self._connect, timeout_s=3)
        self.bulk_link = Link(self._connect, timeout_s=3)
        self.lease_link = Link(self._connect, timeout_s=2)

    def close(self) -> None:
        for link in (self.link, self.prompt_link, self.frame_link, self.bulk_link, self.lease_link):
            link.close()

    async def _connect(self) -> Wire:
        wire = await self.endpoint.connect()
        try:
            (reply,) = await wire.exchange([pack("FUNCTION", "LOAD", self._library.code)], CONNECT_TIMEOUT_S)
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
        named = dumps({name: value for name, value in params.items() if value is not None})
        function = f"{self._library.name}_{operation}"
        result, offers, due_ms = await (link or self.link).call(
            "FCALL", function, 0, named, *blobs, replicated=durable and self.replicas > 0
        )
        if offers and self._on_offers:
            self._on_offers([(id.decode(), priority.decode()) for id, priority in offers])
        if due_ms is not None:
            self.on_due(due_ms / 1000)
        return result


def as_dict(flat: list[bytes]) -> dict[str, bytes]:
    return {name.decode(): value for name, value in zip(flat[::2], flat[1::2], strict=True)}
