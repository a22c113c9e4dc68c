"""Find Redis and open connections to it: `redis://`, `rediss://` or `sentinel://`."""

import asyncio
from dataclasses import dataclass
from typing import Self, cast
from urllib.parse import parse_qsl, unquote, urlsplit
from weakref import WeakSet

import hiredis
from redis.asyncio import Connection, ConnectionPool, Sentinel, SSLConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from tidewire.errors import SetupError
from tidewire_core.store.redis.wire import Wire, pack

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
    """redis-py reads the URL, sets up TLS and asks the Sentinels. The sockets themselves are `Wire`s."""

    def __init__(self, url: str) -> None:
        self._wires: WeakSet[Wire] = WeakSet()
        self._sentinel = SentinelUrl.parse(url) if url.startswith("sentinel://") else None
        self._master: tuple[str, int] | None = None
        if found := self._sentinel:
            self._target = Connection(db=found.db, username=found.username, password=found.password)
            asking = {
                "password": found.sentinel_password,
                "socket_timeout": 0.5,
                "socket_connect_timeout": 0.5,
                "protocol": 2,
                "retry": Retry(NoBackoff(), 0),
                "driver_info": None,
            }
            self._sentinels = Sentinel(found.sentinels, sentinel_kwargs=asking)
        else:
            self._target = _target_of(url)

    async def connect(self) -> Wire:
        await self.follow_master()
        target = self._target
        host, port = self._master or (target.host, target.port)
        tls = target.ssl_context.get() if isinstance(target, SSLConnection) else None
        async with asyncio.timeout(CONNECT_TIMEOUT_S):
            _, wire = await asyncio.get_running_loop().create_connection(Wire, host, port, ssl=tls)
        try:
            await self._log_in(wire)
        except BaseException:
            wire.close()
            raise
        self._wires.add(wire)
        return wire

    async def _log_in(self, wire: Wire) -> None:
        target, commands = self._target, []
        if target.username or target.password:
            commands.append(pack("AUTH", target.username or "default", target.password or ""))
        if target.db:
            commands.append(pack("SELECT", target.db))
        if target.client_name:
            commands.append(pack("CLIENT", "SETNAME", target.client_name))
        for reply in await wire.exchange(commands, CONNECT_TIMEOUT_S) if commands else ():
            if isinstance(reply, hiredis.ReplyError):
                raise ConnectionError(str(reply))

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


def _target_of(url: str) -> Connection:
    """The URL's settings, in a connection of redis-py's that is never opened."""
    try:
        target = ConnectionPool.from_url(url).make_connection()  # type: ignore[no-untyped-call]
        if isinstance(target, SSLConnection):
            target.ssl_context.get()
    except (ValueError, TypeError, OSError, RedisError) as error:
        raise SetupError(f"TIDEWIRE_REDIS_URL: {error}. For TLS, start it with rediss://.") from None
    return cast(Connection, target)
