"""Lay a generation's life out as steps in time: its waits, attempts, tool calls and webhook. No I/O."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from tidewire.protocol.jsonio import Json

# A shorter gap between two steps is the worker's own bookkeeping, and not a wait.
_SHORTEST_WAIT_S = 0.1


@dataclass
class Step:
    """Times are in seconds since the create. A step that was stored without any has no `start`."""

    kind: str  # wait, attempt, tool, person or webhook
    title: str
    note: str = ""
    start: float | None = None
    end: float | None = None  # None while it goes on
    first_token: float | None = None
    failed: bool = False


def timeline(generation: Json, now: float) -> list[Step]:
    """Every step that has a `start` is given an `end`, which is `now` if it still goes on."""
    created = _seconds(generation["created_at"])
    last = (_seconds(generation["ended_at"]) if generation["ended_at"] else now) - created
    work = [*_attempts(generation, created), *_calls(generation, created)]
    steps = [step for step in work if step.start is None]
    timed = sorted((step for step in work if step.start is not None), key=lambda step: step.start or 0)
    resumptions = [step.start for step in timed if step.kind == "attempt" and step.start is not None]
    reached = 0.0
    for step in timed:
        start = step.start = max(0, step.start or 0)
        if step.end is None:  # an answer's own time isn't stored, but the next attempt follows it
            step.end = next((later for later in resumptions if later > start), max(last, start))
        if step is timed[0] or start - reached > _SHORTEST_WAIT_S:
            steps.append(_wait(steps, reached, start))
        steps.append(step)
        reached = max(reached, step.end)
    if not work or (timed and last - reached > _SHORTEST_WAIT_S):
        steps.append(_wait(steps, reached, max(last, reached)))
    return steps + list(_webhook(generation))


def _seconds(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()


def _since(created: float, time: str | None) -> float | None:
    return _seconds(time) - created if time else None


def _wait(earlier: list[Step], start: float, end: float) -> Step:
    backs_off = bool(earlier) and earlier[-1].kind == "attempt" and earlier[-1].failed
    return Step("wait", "Waiting to try again" if backs_off else "In the queue", start=start, end=end)


def _attempts(generation: Json, created: float) -> Iterator[Step]:
    for number, attempt in enumerate(generation["attempts"], 1):
        error = attempt["error"]
        facts = [
            attempt["model"],
            attempt["upstream"],
            attempt["outcome"] or "running",
            attempt["request_id"],
        ]
        yield Step(
            "attempt",
            f"Attempt {number}",
            " · ".join(filter(None, facts)) + (f"\n{error['type']}: {error['message']}" if error else ""),
            start=_since(created, attempt["started_at"]),
            end=_since(created, attempt["ended_at"]),
            first_token=_since(created, attempt["first_token_at"]),
            failed=error is not None,
        )


def _calls(generation: Json, created: float) -> Iterator[Step]:
    for call in generation["calls"]:
        asked, started, ended = (
            _since(created, call[name]) for name in ("asked_at", "started_at", "ended_at")
        )
        title, failed = f"Tool {call['name']}", call["state"] in ("error", "denied")
        if min(time for time in (asked, started, ended, 0) if time is not None) < -_SHORTEST_WAIT_S:
            yield Step("tool", title, f"{call['state']}, before this retry", failed=failed)
            continue
        if asked is not None:
            note = "approved" if started is not None else call["state"]
            yield Step("person", f"{call['needs'].title()} for {call['name']}", note, asked, started or ended)
        if started is not None or asked is None:
            yield Step(
                "tool", title, call["state"], ended if started is None else started, ended, failed=failed
            )


def _webhook(generation: Json) -> Iterator[Step]:
    if webhook := generation["webhook"]:
        status = webhook.get("last_status")
        facts = [webhook["state"], f"tries: {webhook['attempts']}", status and f"HTTP {status}"]
        note = " · ".join(filter(None, [*facts, webhook.get("last_error")]))
        yield Step("webhook", "Webhook", note, failed=webhook["state"] == "failed")
