"""A pub/sub connection that says when it may have missed something."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from tidewire.store.endpoint import CONNECTION_ERRORS, Endpoint, Wire
from tidewire.store.link import pack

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
    ) -> None:
        self._endpoint = endpoint
        self._on_message = on_message
        self._on_listening = on_listening
        self._channels: set[bytes] = set()
        self._wire: Wire | None = None
        self._heard = 0.0

    def add(self, channel: bytes) -> None:
        self._channels.add(channel)
        self._send("SUBSCRIBE", channel)

    def remove(self, channel: bytes) -> None:
        self._channels.discard(channel)
        self._send("UNSUBSCRIBE", channel)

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
                if self._channels:
                    self._send("SUBSCRIBE", *self._channels)
                while True:
                    replies = await wire.read()
                    self._heard = time.monotonic()
                    for reply in replies:
                        if type(reply) is not list:
                            if isinstance(reply, Exception):
                                return
                        elif reply[0] == b"message":
                            self._on_message(reply[1], reply[2])
                        elif reply[0] == b"subscribe":
                            self._on_listening(reply[1])
            finally:
                watchdog.cancel()
                wire.close()
                self._wire = None

    async def _watch(self, wire: Wire) -> None:
        unanswered = 0
        while unanswered < _SILENCE_S:
            asked = time.monotonic()
            self._send("PING")
            await asyncio.sleep(1)
            unanswered = 0 if self._heard > asked else unanswered + 1
        wire.close()
