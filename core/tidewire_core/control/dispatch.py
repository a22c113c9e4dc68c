"""The Celery configuration that all services share, and the sending of its one task.

A message only wakes a worker: it carries an id, and the sweep sends it again if nobody claims it.
"""

import queue
import ssl
import threading
from typing import Any, NamedTuple
from urllib.parse import quote

import structlog
from celery import Celery
from redis.connection import parse_url

from tidewire.errors import SetupError
from tidewire_core.service.settings import Settings
from tidewire_core.store.redis.endpoint import SentinelUrl
from tidewire_core.store.store import Offer

log = structlog.get_logger()

TASK = "tidewire.generate"


class _App(Celery):
    backend_cls = "disabled"  # This outranks a CELERY_RESULT_BACKEND meant for the user's own app.


class _Broker(NamedTuple):
    """A Redis URL as kombu takes it. Left to read one itself, kombu would differ from the store."""

    url: str
    tls: dict[str, Any] | None
    options: dict[str, Any]


def _read_url(url: str) -> _Broker:
    if url.startswith("sentinel://"):
        found = SentinelUrl.parse(url)
        login = _login(found.username, found.password)
        urls = (f"sentinel://{login}{_address(host, port)}/{found.db}" for host, port in found.sentinels)
        asking = {"password": found.sentinel_password, "socket_timeout": 0.5}
        return _Broker(";".join(urls), None, {"master_name": found.master, "sentinel_kwargs": asking})
    try:
        parts = parse_url(url)  # type: ignore[no-untyped-call]
    except ValueError as error:
        raise SetupError(f"TIDEWIRE_BROKER_URL or TIDEWIRE_REDIS_URL: {error}") from None
    login = _login(parts.get("username"), parts.get("password"))
    address = _address(parts.get("host", "localhost"), parts.get("port", 6379))
    tls = None
    if url.startswith("rediss://"):
        # Left alone, kombu accepts any certificate.
        tls = {"ssl_cert_reqs": ssl.CERT_REQUIRED} | {
            name: value for name, value in parts.items() if name.startswith("ssl_")
        }
    return _Broker(f"redis://{login}{address}/{parts.get('db', 0)}", tls, {})


def _login(username: str | None, password: str | None) -> str:
    return (
        f"{quote(username or '', safe='')}:{quote(password or '', safe='')}@" if username or password else ""
    )


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def make_app(settings: Settings) -> Celery:
    url, tls, options = _read_url(settings.broker_url or settings.redis_url)
    transport = {
        "global_keyprefix": f"{settings.prefix}:celery:",
        "socket_timeout": 3,
        "socket_connect_timeout": 2,
        "socket_keepalive": True,
        "health_check_interval": 2,
        "priority_steps": [0],
        "ack_emulation": False,
        **options,
    }
    app = _App("tidewire", set_as_current=False, fixups=[])
    app.conf.update(
        broker_read_url=url,  # these two outrank a CELERY_BROKER_URL meant for the user's own app
        broker_write_url=url,
        broker_url=url,
        broker_use_ssl=tls,
        broker_transport_options=transport,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,  # or a Redis that is full or read-only would stop the worker
        task_default_queue="interactive",
        task_ignore_result=True,
        task_publish_retry=False,
        worker_cancel_long_running_tasks_on_connection_loss=True,  # only quiets a warning: none acks late
        worker_disable_prefetch=True,
    )
    return app


class Sender:
    """Sends from a thread of its own, since Celery blocks."""

    def __init__(self, app: Celery) -> None:
        self._app = app
        self._offers: queue.SimpleQueue[list[Offer]] = queue.SimpleQueue()
        threading.Thread(target=self._run, name="sender", daemon=True).start()

    def __call__(self, offers: list[Offer]) -> None:
        self._offers.put(offers)

    def _run(self) -> None:
        offers: list[Offer] = []
        failures = 0
        while True:
            try:
                with self._app.connection_for_write() as connection:
                    connection.ensure_connection(max_retries=0)
                    producer = self._app.amqp.Producer(connection, auto_declare=False)
                    while True:
                        while offers:
                            id, priority = offers[0]
                            self._send(producer, id, priority)
                            del offers[0]
                            failures = 0
                        offers = self._offers.get()
            except Exception as error:
                failures += 1
                if failures == 2:
                    log.warning("can't reach the broker", cause=type(error).__name__)
                if failures > 1:
                    # One failure may be a stale connection. After two, leave the backlog to the sweep.
                    while not self._offers.empty():
                        self._offers.get()
                    offers = self._offers.get()

    def _send(self, producer: Any, id: str, priority: str) -> None:
        # A queue in Redis is a list, which needs no declaring. The two reprs spare Celery working them out.
        self._app.send_task(
            TASK,
            (id,),
            queue=priority,
            producer=producer,
            declare=[],
            ignore_result=True,
            argsrepr=f"('{id}',)",
            kwargsrepr="{}",
        )
