"""Idle connections, at a cost that doesn't grow with their number."""

import asyncio
from collections.abc import Hashable

from tidewire_worker.http.connection import Connection

IDLE_S = 30


class Pool:
    def __init__(self, max_idle: int) -> None:
        self._room = max_idle
        self._idle: dict[Hashable, dict[Connection, asyncio.TimerHandle]] = {}

    def take(self, origin: Hashable) -> Connection | None:
        """The connection that was used last, so that spare ones grow old and are closed."""
        while origin in self._idle:
            connection = next(reversed(self._idle[origin]))
            self._remove(origin, connection)
            # The server may have closed it since the event loop last looked.
            if _is_usable(connection):
                return connection
            connection.close()
        return None

    def keep(self, origin: Hashable, connection: Connection) -> None:
        if self._room <= 0:
            connection.close()
            return
        self._room -= 1
        expiry = asyncio.get_running_loop().call_later(IDLE_S, self._drop, origin, connection)
        self._idle.setdefault(origin, {})[connection] = expiry
        connection.watch(lambda: self._check(origin, connection))

    def close(self) -> None:
        for origin, connections in list(self._idle.items()):
            for connection in list(connections):
                self._drop(origin, connection)
        self._room = 0

    def _check(self, origin: Hashable, connection: Connection) -> None:
        if not _is_usable(connection):
            self._drop(origin, connection)

    def _drop(self, origin: Hashable, connection: Connection) -> None:
        self._remove(origin, connection)
        connection.close()

    def _remove(self, origin: Hashable, connection: Connection) -> None:
        self._room += 1
        connection.watch(None)
        self._idle[origin].pop(connection).cancel()
        if not self._idle[origin]:
            del self._idle[origin]


def _is_usable(connection: Connection) -> bool:
    """All that a server has to say on an idle connection is that it is closing it."""
    return not connection.read() and not connection.ended
