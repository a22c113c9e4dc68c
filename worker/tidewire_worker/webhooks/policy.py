"""What a webhook says, and when it is tried again. No I/O."""

import random
from http import HTTPStatus
from typing import NamedTuple

from tidewire.protocol.jsonio import Json
from tidewire_core.service.clock import rfc3339
from tidewire_core.service.settings import DAY
from tidewire_core.store.duties.webhooks import Delivery, Try

GIVE_UP_AFTER_S = DAY
_LONGEST_BACKOFF_S = 3600
_CALLERS_IDS = ("conversation", "customer", "group", "metadata")


class Reply(NamedTuple):
    status: int | None  # None if there was no answer
    error: str | None
    retry_after_s: float | None = None


def message_id(delivery: Delivery) -> str:
    """The same for each try. A generation can pause many times, so the time tells its pauses apart."""
    if delivery.id == delivery.generation:
        return f"msg_{delivery.generation}"
    return f"msg_{delivery.generation}_{delivery.event_ms}"


def payload(delivery: Delivery) -> Json:
    event = delivery.event
    data = {
        "id": delivery.generation,
        "status": event["type"].removeprefix("generation."),
        "stop_reason": event.get("stop_reason"),
        "error": event.get("error"),
        "usage": event["usage"] | {"cost_usd": delivery.cost_usd} if "usage" in event else None,
        **{name: delivery.options.get(name) for name in _CALLERS_IDS},
    }
    if "pending_calls" in event:
        data["pending_calls"] = event["pending_calls"]
    return {"type": event["type"], "timestamp": rfc3339(delivery.event_ms / 1000), "data": data}


def judge(delivery: Delivery, reply: Reply, now: float) -> Try:
    if reply.status == HTTPStatus.GONE:
        return Try(reply.status, reply.error, gone=True)
    time_left_s = delivery.event_ms / 1000 + GIVE_UP_AFTER_S - now
    if reply.error is None or time_left_s <= 0:
        return Try(reply.status, reply.error)
    backoff_s = min(2 * 3 ** min(delivery.tries, 10), _LONGEST_BACKOFF_S) * random.uniform(0.8, 1.2)
    asked_s = min(reply.retry_after_s or 0, time_left_s)
    return Try(reply.status, reply.error, retry_ms=int(max(backoff_s, asked_s) * 1000))
