"""The console's timeline of one generation."""

from tidewire_api.console.timeline import timeline
from tidewire_core.service.clock import rfc3339

CREATED = 1_800_000_000


def times(**seconds):
    return {f"{name}_at": None if at is None else rfc3339(CREATED + at) for name, at in seconds.items()}


def attempt(started, ended, error=None):
    fields = {"model": "m", "upstream": "main", "outcome": None, "request_id": None, "error": error}
    return fields | times(started=started, first_token=None, ended=ended)


def call(state, asked=None, started=None, ended=None):
    return {"name": "refund", "state": state, "needs": "approval"} | times(
        asked=asked, started=started, ended=ended
    )


def steps(attempts=(), calls=(), ended=None, webhook=None):
    generation = {"attempts": attempts, "calls": calls, "webhook": webhook} | times(created=0, ended=ended)
    return [(step.title, step.start, step.end) for step in timeline(generation, now=CREATED + 100)]


def test_the_gaps_between_steps_are_named_as_waits():
    attempts = [attempt(2, 3, {"type": "api_error", "message": "Oh."}), attempt(5, 6), attempt(31, 32)]
    assert steps(attempts, [call("done", 6, 30, 31)], 32, {"state": "delivered", "attempts": 1}) == [
        ("In the queue", 0, 2),
        ("Attempt 1", 2, 3),
        ("Waiting to try again", 3, 5),
        ("Attempt 2", 5, 6),
        ("Approval for refund", 6, 30),
        ("Tool refund", 30, 31),
        ("Attempt 3", 31, 32),
        ("Webhook", None, None),
    ]


def test_what_still_goes_on_reaches_the_present():
    assert steps() == [("In the queue", 0, 100)]
    assert steps([attempt(1, None)])[-1] == ("Attempt 1", 1, 100)
    assert steps([attempt(0, 1)], [call("waiting", 1)])[-1] == ("Approval for refund", 1, 100)


def test_a_step_with_no_time_of_its_own_is_listed_without_one():
    assert steps([attempt(None, None)], ended=5) == [("Attempt 1", None, None)]
    assert steps([attempt(0, 1)], [call("done", None, -9, -8)], ended=1)[0] == ("Tool refund", None, None)
