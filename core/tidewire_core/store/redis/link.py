"""One connection that pipelines whatever is asked of it in the same moment.

A burst of calls costs one round trip and one fsync, and there is no pool to run out of. After a
failure the batch is sent once more, so every command that goes through here must be safe to repeat.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

import hiredis

from tidewire.errors import Unavailable
from tidewire_core.store.redis.endpoint import CONNECTION_ERRORS
from tidewire_core.store.redis.wire import Wire

Arg = bytes | str | int | float

_BATCH_BYTES = 4 * 1024 * 1024
_SLOWEST_BYTES_PER_S = 2 * 1024 * 1024
# Replies that mean "not now, or not here", and not that the command was wrong.
_TRY_AGAIN = ("LOADING", "READONLY", "MASTERDOWN", "BUSY", "MISCONF", "NOREPLICAS", "OOM", "ERR Function not")


def pack(*args: Arg) -> bytes:
    return hiredis.pack_command(args)  # type: ignore[arg-type,no-any-return]


class Link:
    def __init__(self, connect: Callable[[], Awaitable[Wire]], timeout_s: float) -> None:
        self._connect = connect
        self._timeout_s = timeout_s
        self._wire: Wire | None = None
        self._queue: deque[tuple[bytes, asyncio.Future[Any]]] = deque()
        self._pump: asyncio.Task[None] | None = None

    def call(self, *args: Arg) -> asyncio.Future[Any]:
        """Queue a command. Commands run in the order of these calls."""
        loop = asyncio.get_running_loop()
        reply = loop.create_future()
        self._queue.append((pack(*args), reply))
        if self._pump is None:
            self._pump = loop.create_task(self._run())
        return reply

    def close(self) -> None:
        if self._wire:
            self._wire.close()
            self._wire = None

    async def _run(self) -> None:
        try:
            while self._queue:
                await self._send_batch()
        finally:
            self._pump = None

    async def _send_batch(self) -> None:
        commands, waiting, size = [], [], 0
        while self._queue and size < _BATCH_BYTES:
            command, reply = self._queue.popleft()
            commands.append(command)
            waiting.append(reply)
            size += len(command)
        silence_s = self._timeout_s + size / _SLOWEST_BYTES_PER_S
        try:
            try:
                replies = await self._exchange(commands, silence_s)
            except CONNECTION_ERRORS:
                replies = await self._exchange(commands, silence_s)
        except CONNECTION_ERRORS as error:
            # Those still queued would only wait out the same failure.
            waiting += [reply for _, reply in self._queue]
            self._queue.clear()
            replies = [_unavailable(error) for _ in waiting]
        for future, value in zip(waiting, replies, strict=True):
            if future.done():
                continue
            if isinstance(value, Exception):
                future.set_exception(value)
            else:
                future.set_result(value)

    async def _exchange(self, commands: list[bytes], silence_s: float) -> list[Any]:
        try:
            wire = self._wire = self._wire or await self._connect()
            replies = await wire.exchange(commands, silence_s)
            for reply in replies:
                if type(reply) is hiredis.ReplyError and str(reply).startswith(_TRY_AGAIN):
                    raise ConnectionError(str(reply))
        except BaseException:
            self.close()
            raise
        return replies


def _unavailable(cause: BaseException) -> Unavailable:
    problem = "is full" if str(cause).startswith("OOM") else "isn't answering"
    error = Unavailable(f"Redis {problem}; try again shortly.")
    error.__cause__ = cause
    return error
