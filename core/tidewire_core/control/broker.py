"""Celery's broker, which is Redis or RabbitMQ: how to reach it, and whether it can work."""

import contextlib
import secrets
import ssl
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import amqp.exceptions
import redis.exceptions
from celery import Celery
from kombu import Connection
from redis.connection import parse_url

from tidewire.errors import SetupError
from tidewire_core.service.settings import Settings
from tidewire_core.store.redis.cluster import is_cluster_url
from tidewire_core.store.redis.endpoint import SentinelUrl, is_sentinel_url, tls_options

_CONNECT_TIMEOUT_S, _TIMEOUT_S = 2, 3
# RabbitMQ's URL takes these under the names that Redis's does.
_AMQP_TLS_OPTIONS = {"ssl_ca_certs": "ca_certs", "ssl_certfile": "certfile", "ssl_keyfile": "keyfile"}


class _Address(NamedTuple):
    url: str
    tls: dict[str, Any] | None
    options: dict[str, Any]


def _is_rabbitmq(settings: Settings) -> bool:
    return settings.broker_url.startswith("amqp")


def queue_name(app: Celery, priority: str) -> str:
    return f"{app.conf.tidewire_queue_prefix}{priority}"


def celery_settings(settings: Settings) -> dict[str, Any]:
    if _is_rabbitmq(settings):
        url, tls, options = _rabbitmq_address(settings.broker_url)
        own = {
            "broker_heartbeat": 10,  # RabbitMQ deals messages to a frozen worker until it misses two.
            "tidewire_queue_prefix": f"{settings.prefix}.",
            "control_exchange": settings.prefix,
            "event_exchange": f"{settings.prefix}.events",
            "task_default_delivery_mode": "transient",
        }
    else:
        url, tls, options = _redis_address(settings.broker_url or settings.redis_url)
        options |= {
            "global_keyprefix": f"{settings.prefix}:celery:",
            "socket_timeout": _TIMEOUT_S,
            "socket_connect_timeout": _CONNECT_TIMEOUT_S,
            "socket_keepalive": True,
            "health_check_interval": 2,
            "priority_steps": [0],
            "ack_emulation": False,
        }
        own = {"worker_disable_prefetch": True, "tidewire_queue_prefix": ""}  # kombu prefixes the keys.
    return own | {
        "broker_read_url": url,  # These two outrank a CELERY_BROKER_URL meant for the user's own app.
        "broker_write_url": url,
        "broker_url": url,
        "broker_use_ssl": tls,
        "broker_transport_options": options,
        "broker_connection_timeout": _CONNECT_TIMEOUT_S,
        "task_default_queue": f"{own['tidewire_queue_prefix']}interactive",
    }


def _rabbitmq_address(url: str) -> _Address:
    tls = None
    if url.startswith("amqps://"):
        given = tls_options(url)
        tls = {ours: given[name] for name, ours in _AMQP_TLS_OPTIONS.items() if name in given}
        tls["cert_reqs"] = ssl.CERT_REQUIRED
        if given.get("ssl_check_hostname", True):
            tls["server_hostname"] = urlsplit(url).hostname
    # Without a confirmation, a connection that has died silently would swallow every message.
    options = {"confirm_publish": True, "read_timeout": _TIMEOUT_S, "write_timeout": _TIMEOUT_S}
    return _Address(url.partition("?")[0], tls, options)


def _redis_address(url: str) -> _Address:
    """Left to read a URL itself, kombu would differ from the store, and would accept any certificate."""
    if is_cluster_url(url):
        raise SetupError(
            "TIDEWIRE_BROKER_URL must be set, since Celery can't use Redis Cluster. "
            "Point it at a small Redis of its own, or at RabbitMQ."
        )
    if is_sentinel_url(url):
        found = SentinelUrl.parse(url)
        login = _login(found.username, found.password)
        urls = (f"sentinel://{login}{_host(host, port)}/{found.db}" for host, port in found.sentinels)
        options = {"master_name": found.master, "sentinel_kwargs": found.sentinel_options}
        return _Address(";".join(urls), found.tls, options)
    try:
        parts = parse_url(url)  # type: ignore[no-untyped-call]
    except ValueError as error:
        raise SetupError(f"The broker's URL: {error}") from None
    login = _login(parts.get("username"), parts.get("password"))
    host = _host(parts.get("host", "localhost"), parts.get("port", 6379))
    tls = tls_options(url) if url.startswith("rediss://") else None
    return _Address(f"redis://{login}{host}/{parts.get('db', 0)}", tls, {})


def _login(username: str | None, password: str | None) -> str:
    if not username and not password:
        return ""
    return f"{quote(username or '', safe='')}:{quote(password or '', safe='')}@"


def _host(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class Verdict(NamedTuple):
    """Neither of these stops start-up. A broker that is away may come back."""

    away: str | None = None  # why it couldn't be checked
    no_monitoring: str | None = None  # why `celery inspect` and Flower can't work


def check(app: Celery, settings: Settings) -> Verdict:
    """Pass a message through the broker. Raises a SetupError if it refuses. This blocks."""
    name = "TIDEWIRE_BROKER_URL" if settings.broker_url else "TIDEWIRE_REDIS_URL"
    connection = app.connection_for_read()
    try:
        connection.ensure_connection(max_retries=0, reraise_as_library_errors=False)
        _pass_a_message(connection, queue_name(app, f"check-{secrets.token_hex(8)}"))
        return Verdict() if _is_rabbitmq(settings) else _check_channel(app, connection)
    except (*connection.connection_errors, *connection.channel_errors) as error:
        if mend := _mend_for(error.__cause__ or error, settings.prefix):
            raise SetupError(f"{name}: the broker refuses Tidewire ({error}). {mend}") from None
        return Verdict(away=str(error) or type(error).__name__)
    finally:
        with contextlib.suppress(*connection.connection_errors, *connection.channel_errors):
            connection.release()


def _pass_a_message(connection: Connection, name: str) -> None:
    with connection.SimpleBuffer(name, queue_opts={"exclusive": True}) as buffer:
        buffer.put({})
        with contextlib.suppress(buffer.Empty):
            buffer.get(timeout=_TIMEOUT_S)
        buffer.queue.delete()


def _check_channel(app: Celery, connection: Any) -> Verdict:
    """Celery listens with PSUBSCRIBE, and an ACL allows that only for `*` or for the very same pattern."""
    channel = connection.default_channel
    pattern = f"{channel.keyprefix_fanout}{app.conf.control_exchange}.pidbox"
    try:
        with channel.client.pubsub() as listener:
            listener.psubscribe(pattern)
            listener.get_message(timeout=_TIMEOUT_S)
        channel.client.publish("check", "")
    except redis.exceptions.ResponseError:
        prefix = channel.global_keyprefix
        return Verdict(
            no_monitoring="`celery inspect` and Flower won't see the workers, since the broker's user lacks "
            f"a right. To use them, add to its ACL: +psubscribe +publish &{prefix}* &{prefix}{pattern} "
            f"&{prefix}{channel.keyprefix_fanout}{app.conf.event_exchange}/*"
        )
    return Verdict()


def _mend_for(error: BaseException, prefix: str) -> str | None:
    """None if waiting may be enough, as when the broker is down or full."""
    if isinstance(error, redis.exceptions.AuthenticationError):
        return "Check the user and password in the URL."
    if isinstance(error, redis.exceptions.NoPermissionError) or "unknown command" in str(error):
        return f"Its user needs the keys ~{prefix}:* and the commands +@list +@set +@transaction +del +ping."
    if isinstance(error, amqp.exceptions.AccessRefused | amqp.exceptions.NotAllowed):
        return f"Check the URL's user, password and virtual host, and the user's rights to ^{prefix}\\."
    return None
