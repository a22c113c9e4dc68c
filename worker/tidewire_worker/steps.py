"""Steps added to Celery's consumer, so that it suits thousands of parked tasks."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from celery import bootsteps, signals
from celery.worker import state as celery_state

_RECONNECT_EVERY_S = 0.25
_RETIRE_EVERY_S = 10
_SPARE_THREADS = 8


class StayAlert(bootsteps.StartStopStep):
    """Celery sees a freed slot only when its loop wakes, and reconnects after up to 30 s or none."""

    _timer: Any = None

    def create(self, consumer: Any) -> None:
        connect = consumer.ensure_connected

        def ensure_connected(connection: Any) -> Any:
            if consumer.restart_count and consumer.connection is None:
                consumer.hub.on_tick.clear()  # or kombu would go on polling every connection it has lost
                time.sleep(_RECONNECT_EVERY_S)
            connection.ensure_connection(
                interval_start=_RECONNECT_EVERY_S, interval_step=0, callback=celery_state.maybe_shutdown
            )
            return connect(connection)

        def wake_while_full(arriving: int = 0) -> None:
            if self._timer:
                self._timer.cancel()
            if len(celery_state.reserved_requests) + arriving >= consumer.pool.num_processes:
                self._timer = consumer.hub.call_later(0.01, wake_while_full)

        consumer.ensure_connected = ensure_connected
        signals.task_received.connect(lambda **_: wake_while_full(1), weak=False)


class RetireIdleThreads(bootsteps.StartStopStep):
    """A pool keeps every thread that its busiest moment needed. A replaced one lets each go once idle."""

    _timer: Any = None

    def start(self, consumer: Any) -> None:
        self._timer = consumer.timer.call_repeatedly(_RETIRE_EVERY_S, self._retire, (consumer.pool,))

    def stop(self, consumer: Any) -> None:
        if self._timer:
            self._timer.cancel()

    @staticmethod
    def _retire(pool: Any) -> None:
        if pool.info["threads"] > 4 * len(celery_state.reserved_requests) + _SPARE_THREADS:
            retired, pool.executor = pool.executor, ThreadPoolExecutor(pool.limit)
            retired.shutdown(wait=False)
