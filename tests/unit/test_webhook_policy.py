import pytest

from tidewire_core.store.duties.webhooks import Delivery
from tidewire_worker.webhooks.policy import GIVE_UP_AFTER_S, Reply, judge


@pytest.mark.parametrize(
    ("reply", "tries", "age_s", "state", "wait_s"),
    [
        (Reply(204, None, 60), 0, 0, "delivered", None),
        (Reply(410, "HTTP 410", 60), 0, 0, "failed", None),
        (Reply(None, "No answer."), 0, 0, "pending", 2),
        (Reply(404, "HTTP 404"), 2, 0, "pending", 18),
        (Reply(500, "HTTP 500"), 500, 0, "pending", 3600),
        (Reply(503, "HTTP 503", 7200), 0, 0, "pending", 7200),
        (Reply(429, "HTTP 429", 0.1), 2, 0, "pending", 18),
        (Reply(429, "HTTP 429", 1e300), 0, GIVE_UP_AFTER_S - 100, "pending", 100),
        (Reply(500, "HTTP 500"), 30, GIVE_UP_AFTER_S, "failed", None),
    ],
)
def test_what_follows_a_try(reply, tries, age_s, state, wait_s):
    made = judge(Delivery("gen_a", "acme", {}, {}, event_ms=0, tries=tries), reply, now=age_s)
    assert (made.state, made.retry_ms) == (state, wait_s and pytest.approx(wait_s * 1000, rel=0.2))
