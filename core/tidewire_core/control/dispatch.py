"""The Celery configuration that all services share, and the sending of its one task.

A message only wakes a worker: it carries an id, and the sweep sends it again if nobody claims it.
"""

import queue
import secrets
import ssl
import threading
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

import structlog
from celery import Celery

from tidewire_core.service.settings import Settings
from tidewire_core.store.redis.endpoint import SentinelUrl
from tidewire_core.store.store import Offer

log = structlog.get_logger()

TASK = "tidewire.generate"


def make_app(settings: Settings) -> Celery:
    url = settings.broker_url or settings.redis_url
    transport: dict[str, Any] = {
        "global_keyprefix": f"{settings.prefix}:celery:",
        "socket_timeout": 3,
        "socket_connect_timeout": 2,
        "socket_keepalive": True,
        "health_check_interval": 2,
        "priority_steps": [0],
        "ack_emulation": False,
    }
    tls = None
    if url.startswith("sentinel://"):
        found = SentinelUrl.parse(url)
        login = f"{quote(found.username or '', '')}:{quote(found.password, '')}@" if found.password else ""
        url = ";".join(f"sentinel://{login}{host}:{port}/{found.db}" for host, port in found.sentinels)
        asking = {"password": found.sentinel_password, "socket_timeout": 0.5}
        transport |= {"master_name": found.master, "sentinel_kwargs": asking}
    elif url.startswith("rediss://"):
        # Left alone, kombu accepts any certificate.
        tls = {"ssl_cert_reqs": ssl.CERT_REQUIRED, **dict(parse_qsl(urlsplit(url).query))}
        url = url.partition("?")[0]

    app = Celery("tidewire", set_as_current=False, fixups=[])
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
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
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
        """`send_task` without its routing, its result object and its declaring of the queue each time."""
        amqp = self._app.amqp
        message = amqp.create_task_message(
            secrets.token_hex(16), TASK, (id,), ignore_result=True, argsrepr=f"('{id}',)", kwargsrepr="{}"
        )
        amqp.send_task_message(producer, TASK, message, queue=priority, declare=[], retry=False)
