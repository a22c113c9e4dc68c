"""The Celery configuration that all services share, and the sending of its one task.

A message only wakes a worker: it carries an id, and the sweep sends it again if nobody claims it.
"""

import queue
import threading
from typing import Any

import structlog
from celery import Celery

from tidewire_core.control import broker
from tidewire_core.service.settings import Settings
from tidewire_core.store.store import Offer

log = structlog.get_logger()

TASK = "tidewire.generate"


class _App(Celery):
    backend_cls = "disabled"  # This outranks a CELERY_RESULT_BACKEND meant for the user's own app.


def make_app(settings: Settings) -> Celery:
    app = _App("tidewire", set_as_current=False, fixups=[])
    app.conf.update(
        broker.celery_settings(settings),
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,  # Otherwise a Redis that is full or read-only stops the worker.
        task_ignore_result=True,
        task_publish_retry=False,
        worker_cancel_long_running_tasks_on_connection_loss=True,  # No task acks late; it quiets a warning.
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
                    producer: Any = self._app.amqp.Producer(connection, auto_declare=False)
                    while True:
                        offers = offers or self._take()
                        with producer.batch():  # one round trip, and so one fsync, for all of them
                            for id, priority in offers:
                                self._send(producer, id, priority)
                        offers, failures = [], 0
            except Exception as error:
                failures += 1
                if failures == 2:
                    log.warning("can't reach the broker", cause=type(error).__name__)
                if failures > 1:
                    # One failure may be a stale connection. After two, leave the backlog to the sweep.
                    while not self._offers.empty():
                        self._offers.get()
                    offers = self._offers.get()

    def _take(self) -> list[Offer]:
        """Wait for an offer, and take all that there are."""
        offers = list(self._offers.get())
        while not self._offers.empty():
            offers += self._offers.get()
        return offers

    def _send(self, producer: Any, id: str, priority: str) -> None:
        # Workers declare the queues. The two reprs spare Celery working them out.
        self._app.send_task(
            TASK,
            (id,),
            queue=broker.queue_name(self._app, priority),
            producer=producer,
            declare=[],
            ignore_result=True,
            argsrepr=f"('{id}',)",
            kwargsrepr="{}",
        )
