"""A pub/sub connection that says when it may have missed something."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from tidewire_core.service.process import next_beat
from tidewire_core.store.redis.endpoint import CONNECTION_ERRORS, Endpoint
from tidewire_core.store.redis.wire import Wire, pack

_SILENCE_S = 3


class Subscriber:
    """`on_listening` is called each time Redis confirms a channel, after a reconnection too.

    Whatever was published before that call may never arrive.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        on_message: Callable[[bytes, bytes], None],
        on_listening: Callable[[bytes], None],
        *,
        sharded: bool = False,
    ) -> None:
        self._endpoint = endpoint
        self._on_message = on_message
        self._on_listening = on_listening
        self._subscribe, self._unsubscribe = (
            ("SSUBSCRIBE", "SUNSUBSCRIBE") if sharded else ("SUBSCRIBE", "UNSUBSCRIBE")
        )
        self._channels: set[bytes] = set()
        self._wire: Wire | None = None

    def add(self, channel: bytes) -> None:
        self._channels.add(channel)
        self._send(self._subscribe, channel)

    def remove(self, channel: bytes) -> None:
        self._channels.discard(channel)
        self._send(self._unsubscribe, channel)

    def _send(self, *args: bytes | str) -> None:
        if self._wire:
            with contextlib.suppress(ConnectionError):
                self._wire.write(pack(*args))

    async def listen(self) -> None:
        """Serve one connection until it fails."""
        with contextlib.suppress(*CONNECTION_ERRORS):
            wire = self._wire = await self._endpoint.connect()
            watchdog = asyncio.create_task(self._watch(wire))
            try:
                for channel in self._channels:  # in a cluster, one command can't span slots
                    self._send(self._subscribe, channel)
                await wire.listen(self._take)
            finally:
                watchdog.cancel()
                wire.close()
                self._wire = None

    def _take(self, reply: Any) -> None:
        if type(reply) is not list:
            # A channel whose slot has moved is subscribed again where it now is.
            if isinstance(reply, Exception) and not str(reply).startswith("MOVED"):
                raise ConnectionError(str(reply))
        elif reply[0] in (b"message", b"smessage"):
            self._on_message(reply[1], reply[2])
        elif reply[0] in (b"subscribe", b"ssubscribe"):
            self._on_listening(reply[1])

    async def _watch(self, wire: Wire) -> None:
        silent_s = 0
        while silent_s < _SILENCE_S:
            heard = wire.heard
            self._send("PING")
            await next_beat(1)
            silent_s = silent_s + 1 if wire.heard == heard else 0
        wire.close()
