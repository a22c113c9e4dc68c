"""Find Redis and open connections to it: `redis://`, `rediss://` or `sentinel://`."""

import asyncio
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlsplit
from weakref import WeakSet

import hiredis
from redis.asyncio import ConnectionPool, Sentinel
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from tidewire.errors import SetupError
from tidewire_core.store.redis.wire import Wire

CONNECT_TIMEOUT_S = 2
CONNECTION_ERRORS = (RedisError, OSError, TimeoutError, hiredis.ProtocolError)


@dataclass(frozen=True)
class SentinelUrl:
    """sentinel://[user:password@]host:port,host:port/MASTER[/db][?sentinel_password=...]"""

    sentinels: list[tuple[str, int]]
    master: str
    db: int
    username: str | None
    password: str | None
    sentinel_password: str | None

    @classmethod
    def parse(cls, url: str) -> Self:
        address, _, query = url.removeprefix("sentinel://").partition("?")
        login, _, address = address.rpartition("@")
        hosts, *path = address.split("/")
        username, _, password = login.partition(":")
        try:
            found = [urlsplit(f"//{host.strip()}") for host in hosts.split(",")]
            sentinels = [(host.hostname or "", host.port or 26379) for host in found]
            master, db = unquote(path[0]), int(path[1]) if path[1:] else 0
        except (ValueError, IndexError):
            raise SetupError(f"A Sentinel URL has the form {cls.__doc__}") from None
        secret = dict(parse_qsl(query)).get("sentinel_password")
        return cls(sentinels, master, db, unquote(username) or None, unquote(password) or None, secret)


class Endpoint:
    def __init__(self, url: str) -> None:
        self._wires: WeakSet[Wire] = WeakSet()
        self._sentinel = SentinelUrl.parse(url) if url.startswith("sentinel://") else None
        self._master: tuple[str, int] | None = None
        options: dict[str, Any] = {"protocol": 2, "retry": Retry(NoBackoff(), 0), "driver_info": None}
        if found := self._sentinel:
            self._pool = ConnectionPool(
                db=found.db, username=found.username, password=found.password, **options
            )
            asking = {
                "password": found.sentinel_password,
                "socket_timeout": 0.5,
                "socket_connect_timeout": 0.5,
            }
            self._sentinels = Sentinel(found.sentinels, sentinel_kwargs=asking | options)
        else:
            try:
                self._pool = ConnectionPool.from_url(url, **options)
            except ValueError as error:
                raise SetupError(f"TIDEWIRE_REDIS_URL: {error}") from None

    async def connect(self) -> Wire:
        await self.follow_master()
        address: dict[str, Any] = dict(zip(("host", "port"), self._master or (), strict=False))
        connection = self._pool.connection_class(**self._pool.connection_kwargs | address)
        async with asyncio.timeout(CONNECT_TIMEOUT_S):
            await connection.connect()  # type: ignore[no-untyped-call]
        wire = Wire(connection)
        self._wires.add(wire)
        return wire

    async def follow_master(self) -> None:
        """Leave a deposed master at once: it goes on taking writes that will be thrown away."""
        if self._sentinel is None:
            return
        try:
            master = await self._sentinels.discover_master(self._sentinel.master)
        except RedisError:
            if self._master is None:
                raise
            return
        if master != self._master:
            self._master = master
            for wire in list(self._wires):
                wire.close()
