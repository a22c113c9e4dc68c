"""Run SQL without blocking the event loop, and turn any trouble with the database into a quick 503."""

import asyncio
import contextlib
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from typing import TypeVar

import structlog
from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from tidewire.errors import SetupError, Unavailable
from tidewire_core.archive import engines, schema

log = structlog.get_logger()

T = TypeVar("T")
Work = Callable[[Connection], T]

TIMEOUT_S = 3
_OPEN_TIMEOUT_S = 10


class DatabaseUnavailable(Unavailable):
    """Callers see only the message. `cause` is for the operator."""

    def __init__(self, cause: str) -> None:
        super().__init__("The database isn't available; try again shortly.")
        self.cause = cause


class Database:
    """`accept` is given the database's identity before its first use, and may raise SetupError."""

    def __init__(self, url: str, prefix: str, accept: Callable[[str], Awaitable[None]]) -> None:
        self._engine = engines.make_engine(url)
        self._prefix = prefix
        self._accept = accept
        self._identity: str | None = None
        self._opening = asyncio.Lock()
        # Writes would only wait for one another, and meanwhile hold the connections that reads need.
        self._writing = asyncio.Lock()
        self._threads = asyncio.Semaphore(engines.CONNECTIONS)
        self._complained_at = -float("inf")

    @property
    def kind(self) -> str:
        return self._engine.dialect.name

    async def open(self) -> str:
        """Bring the schema up to date and return the identity. A wrong database raises SetupError."""
        async with self._promptly(_OPEN_TIMEOUT_S):
            return await self._open()

    async def read(self, work: Work[T], timeout_s: float = TIMEOUT_S) -> T:
        """Call `work` in a thread. Each of its statements sees all that was committed before it."""
        try:
            async with self._promptly(timeout_s):
                await self._open()
                return await self._in_thread(work)
        except SetupError as error:
            raise self._trouble(str(error)) from None

    async def write(self, work: Work[T], timeout_s: float = TIMEOUT_S) -> T:
        """Call `work` as one transaction. Writers take turns across all processes, so none sees a race.

        A write that raised Unavailable may still be committed, so each must be safe to repeat.
        """

        def transaction(connection: Connection) -> T:
            engines.begin_writing(connection)
            result = work(connection)
            connection.commit()
            return result

        async with self._promptly(timeout_s), self._writing:
            return await self.read(transaction, timeout_s)

    async def trouble(self) -> str | None:
        """Why it can't be written to, or None if it can."""
        try:
            await self.write(schema.touch)
        except DatabaseUnavailable as error:
            return error.cause
        return None

    def close(self) -> None:
        self._engine.dispose()

    async def _open(self) -> str:
        async with self._opening:
            if self._identity is None:
                identity = await self._in_thread(lambda sql: schema.prepare(sql, self._prefix))
                await self._accept(identity)
                self._identity = identity
            return self._identity

    @contextlib.asynccontextmanager
    async def _promptly(self, timeout_s: float) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(timeout_s):
                yield
        except TimeoutError:
            raise self._trouble(f"no answer in {timeout_s} s") from None
        except DBAPIError as error:
            self._identity = None  # whatever answers next may be another database
            # Later lines can quote a row.
            raise self._trouble(str(error.orig).partition("\n")[0]) from None

    async def _in_thread(self, work: Work[T]) -> T:
        """An executor would wait for its threads at exit, and a frozen server can hold one for ever."""
        loop = asyncio.get_running_loop()
        outcome: Future[T] = Future()
        outcome.set_running_or_notify_cancel()

        def run() -> None:
            try:
                with self._engine.connect() as connection:
                    result = work(connection)
                outcome.set_result(result)
            except Exception as error:
                outcome.set_exception(error)
            with contextlib.suppress(RuntimeError):  # the loop has closed meanwhile
                loop.call_soon_threadsafe(self._threads.release)

        await self._threads.acquire()
        threading.Thread(target=run, name="database", daemon=True).start()
        return await asyncio.wrap_future(outcome)

    def _trouble(self, cause: str) -> DatabaseUnavailable:
        if time.monotonic() - self._complained_at > 60:
            self._complained_at = time.monotonic()
            log.warning("the database isn't available", cause=cause)
        return DatabaseUnavailable(cause)
