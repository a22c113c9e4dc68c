"""Find Redis and open connections to it: `redis://` or `sentinel://`, each with an `s` added for TLS."""

import asyncio
import ssl
from dataclasses import dataclass
from typing import Any, Self, cast
from urllib.parse import parse_qsl, unquote, urlsplit
from weakref import WeakSet

import hiredis
from redis.asyncio import Connection, ConnectionPool, Sentinel, SSLConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.exceptions import RedisError

from tidewire.errors import SetupError
from tidewire_core.store.redis.wire import Wire, pack

CONNECT_TIMEOUT_S = 2
CONNECTION_ERRORS = (RedisError, OSError, TimeoutError, hiredis.ProtocolError)


def is_sentinel_url(url: str) -> bool:
    return url.startswith(("sentinel://", "sentinels://"))


def tls_options(url: str) -> dict[str, Any]:
    """The `ssl_` options in any URL's query, as redis-py reads them."""
    try:
        given = parse_url(f"rediss://?{url.partition('?')[2]}")  # type: ignore[no-untyped-call]
    except ValueError as error:
        raise SetupError(str(error)) from None
    return {"ssl_cert_reqs": ssl.CERT_REQUIRED} | {
        name: given[name] for name in given if name.startswith("ssl_")
    }


@dataclass(frozen=True)
class SentinelUrl:
    """sentinel[s]://[user:password@]host:port,host:port/MASTER[/db][?sentinel_password=...]"""

    sentinels: list[tuple[str, int]]
    master: str
    db: int
    username: str | None
    password: str | None
    sentinel_password: str | None
    tls: dict[str, Any] | None  # for the Sentinels and the master alike

    @property
    def sentinel_options(self) -> dict[str, Any]:
        """How redis-py is to connect to the Sentinels."""
        options = {"password": self.sentinel_password, "socket_timeout": 0.5, "socket_connect_timeout": 0.5}
        return options | ({"ssl": True, **self.tls} if self.tls else {})

    @classmethod
    def parse(cls, url: str) -> Self:
        address, _, query = url.partition("://")[2].partition("?")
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
        tls = tls_options(url) if url.startswith("sentinels://") else None
        return cls(sentinels, master, db, unquote(username) or None, unquote(password) or None, secret, tls)


class Endpoint:
    """redis-py reads the URL, sets up TLS and asks the Sentinels. The sockets themselves are `Wire`s."""

    def __init__(self, url: str) -> None:
        self._wires: WeakSet[Wire] = WeakSet()
        self._sentinel = SentinelUrl.parse(url) if is_sentinel_url(url) else None
        self._master: tuple[str, int] | None = None
        if found := self._sentinel:
            login = {"db": found.db, "username": found.username, "password": found.password}
            self._target = _target_of("rediss://" if found.tls else "redis://", **login | (found.tls or {}))
            asking = found.sentinel_options | {
                "protocol": 2,
                "retry": Retry(NoBackoff(), 0),
                "driver_info": None,
            }
            self._sentinels = Sentinel(found.sentinels, sentinel_kwargs=asking)
        else:
            self._target = _target_of(url)

    async def connect(self) -> Wire:
        if (problem := await self.follow_master()) and self._master is None:
            raise ConnectionError(problem)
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

    async def follow_master(self) -> str | None:
        """Leave a deposed master at once: it goes on taking writes that will be thrown away.

        If no Sentinel names a master, the last one is kept, and this returns why.
        """
        if self._sentinel is None:
            return None
        try:
            master = await self._sentinels.discover_master(self._sentinel.master)
        except RedisError as error:
            # Before its cause, redis-py's message lists every setting of each connection.
            return f"no Sentinel names the master {self._sentinel.master}: {str(error).rpartition('> - ')[2]}"
        if master != self._master:
            self._master = master
            for wire in list(self._wires):
                wire.close()
        return None


def _target_of(url: str, **options: Any) -> Connection:
    """The URL's settings, in a connection of redis-py's that is never opened."""
    try:
        target = ConnectionPool.from_url(url, **options).make_connection()  # type: ignore[no-untyped-call]
        if isinstance(target, SSLConnection):
            target.ssl_context.get()
    except (ValueError, TypeError, OSError, RedisError) as error:
        raise SetupError(f"TIDEWIRE_REDIS_URL: {error}. For TLS, start it with rediss://.") from None
    return cast(Connection, target)
