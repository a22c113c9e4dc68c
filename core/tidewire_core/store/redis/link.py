"""One connection that pipelines whatever is asked of it in the same moment.

A burst of calls costs one round trip and one fsync, and there is no pool to run out of. After a
failure the batch is sent once more, so every command that goes through here must be safe to repeat.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import hiredis

from tidewire.errors import Unavailable
from tidewire_core.store.redis.endpoint import CONNECTION_ERRORS
from tidewire_core.store.redis.wire import Arg, Wire, pack

_BATCH_BYTES = 4 * 1024 * 1024
_SLOWEST_BYTES_PER_S = 2 * 1024 * 1024
# Replies that mean "not now, or not here", and not that the command was wrong.
_TRY_AGAIN = ("LOADING", "READONLY", "MASTERDOWN", "BUSY", "MISCONF", "NOREPLICAS", "OOM", "ERR Function not")


_AWAIT_REPLICA = pack("WAIT", 1, 500)


class _Call(NamedTuple):
    command: bytes
    reply: asyncio.Future[Any]
    replicated: bool


class Link:
    def __init__(self, connect: Callable[[], Awaitable[Wire]], timeout_s: float) -> None:
        self._connect = connect
        self._timeout_s = timeout_s
        self._wire: Wire | None = None
        self._queue: deque[_Call] = deque()
        self._pump: asyncio.Task[None] | None = None

    def call(self, *args: Arg, replicated: bool = False) -> asyncio.Future[Any]:
        """Queue a command. Commands run in the order of these calls.

        A `replicated` one is answered once a replica has it too, or after half a second without.
        """
        loop = asyncio.get_running_loop()
        reply = loop.create_future()
        self._queue.append(_Call(pack(*args), reply, replicated))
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
        batch: list[_Call] = []
        size = 0
        while self._queue and size < _BATCH_BYTES:
            batch.append(self._queue.popleft())
            size += len(batch[-1].command)
        commands = [call.command for call in batch]
        if any(call.replicated for call in batch):
            commands.append(_AWAIT_REPLICA)  # one wait covers every write before it
        silence_s = self._timeout_s + size / _SLOWEST_BYTES_PER_S
        try:
            try:
                replies = await self._exchange(commands, silence_s)
            except CONNECTION_ERRORS:
                replies = await self._exchange(commands, silence_s)
        except Exception as error:
            # Those still queued would only wait out the same failure.
            batch += self._queue
            self._queue.clear()
            replies = [_unavailable(error) for _ in batch]
        for (_, future, _), value in zip(batch, replies, strict=False):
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
    # The text of the system's own errors holds Redis's address, which callers have no use for.
    said = str(cause) if isinstance(cause, ConnectionError) and cause.errno is None else type(cause).__name__
    problem = "is full" if said.startswith("OOM") else f"isn't answering ({said})"
    error = Unavailable(f"Redis {problem}; try again shortly.")
    error.__cause__ = cause
    return error
