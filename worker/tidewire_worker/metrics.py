"""The worker's own Prometheus metrics."""

from prometheus_client import Counter, Gauge, Histogram

from tidewire_core.control.metrics import SHORT_BUCKETS
from tidewire_core.generation.attempts import Attempt
from tidewire_core.generation.charges import TOKEN_FIELDS

SLOTS = Gauge("tidewire_slots", "Generations that this worker may run at once")
SLOTS_IN_USE = Gauge("tidewire_slots_in_use", "Generations that this worker is running")
FIRST_TOKEN = Histogram(
    "tidewire_time_to_first_token_seconds",
    "From a create to the first delta of its first attempt",
    ["priority"],
    buckets=(0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 60, 300, 3600),
)
FRAME_DELAY = Histogram(
    "tidewire_frame_delay_seconds",
    "From the end of a window until Redis has its frames",
    buckets=SHORT_BUCKETS,
)
ATTEMPTS = Counter("tidewire_attempts", "Upstream requests, by how they ended", ["outcome"])
TOKENS = Counter("tidewire_tokens", "Tokens used", ["kind"])
WEBHOOK_TRIES = Counter("tidewire_webhook_tries", "Webhook requests, by the state that they left", ["state"])


def count_attempt(attempt: Attempt) -> None:
    ATTEMPTS.labels(attempt.outcome).inc()
    for name in TOKEN_FIELDS:
        if count := sum(getattr(charge, name) for charge in attempt.charges):
            TOKENS.labels(name.removesuffix("_tokens")).inc(count)
