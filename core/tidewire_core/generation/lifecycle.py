"""The life of a generation, as one table.

A generation is always in exactly one phase, which says what it is waiting for and who may move it on.
Callers see only its status, which is coarser. The store's Lua is given the table below and refuses any
move that isn't in it.
"""

from enum import StrEnum
from typing import Literal, get_args

Status = Literal["queued", "in_progress", "requires_action", "completed", "failed", "cancelled"]

STATUSES: tuple[Status, ...] = get_args(Status)
LIVE_STATUSES: tuple[Status, ...] = ("queued", "in_progress", "requires_action")


class Phase(StrEnum):
    NEW = "new"  # It is being created.
    BLOCKED = "blocked"  # An earlier generation of its conversation has yet to end.
    WAITING = "waiting"  # It is in a lane, until a worker has a slot or a batch is formed.
    DELAYED = "delayed"  # It is backing off before another try.
    OFFERED = "offered"  # A slot is held for it, and a Celery message is on its way.
    RUNNING = "running"  # A process has claimed it, and renews its lease.
    BATCHED = "batched"  # It is a member of a Message Batch.
    PAUSED = "paused"  # A person has yet to answer its calls.
    ENDED = "ended"


# Most phases can lead straight to RUNNING. That is how a worker takes back its generation when Redis has
# lost writes and so shows an earlier phase. RUNNING follows itself when another process takes over.
NEXT_PHASES: dict[Phase, tuple[Phase, ...]] = {
    Phase.NEW: (Phase.BLOCKED, Phase.WAITING, Phase.OFFERED),
    Phase.BLOCKED: (Phase.WAITING, Phase.RUNNING, Phase.ENDED),
    Phase.WAITING: (Phase.OFFERED, Phase.BATCHED, Phase.RUNNING, Phase.ENDED),
    Phase.DELAYED: (Phase.WAITING, Phase.RUNNING, Phase.ENDED),
    Phase.OFFERED: (Phase.RUNNING, Phase.WAITING, Phase.DELAYED, Phase.ENDED),
    Phase.RUNNING: (Phase.RUNNING, Phase.WAITING, Phase.DELAYED, Phase.PAUSED, Phase.ENDED),
    Phase.BATCHED: (Phase.BATCHED, Phase.WAITING, Phase.DELAYED, Phase.ENDED),
    Phase.PAUSED: (Phase.WAITING, Phase.RUNNING, Phase.ENDED),
    Phase.ENDED: (),
}
