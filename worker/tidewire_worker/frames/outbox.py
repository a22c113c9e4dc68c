"""What one generation has yet to write: frames if only its text has grown, and otherwise a commit.

Reading never waits for Redis. While that is away, events gather in the state.
"""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from tidewire.protocol.events import merge, paginate
from tidewire_core.control.commits import prepare_commit
from tidewire_core.generation import cursors
from tidewire_core.generation.recovery import Sequel
from tidewire_core.generation.state import State
from tidewire_core.service.settings import Settings
from tidewire_core.store.life.claims import Claim
from tidewire_core.store.life.commits import Allowance, Commit, Committed, Overload
from tidewire_core.store.life.logs import Frame
from tidewire_worker.frames.hold import ClaimLost, Hold


class DueCommit(NamedTuple):
    commit: Commit
    durable: bool  # whether to wait for a replica too


class Outbox:
    """`on_due` tells the writer to come and take what there is."""

    def __init__(self, hold: Hold, state: State, on_due: Callable[["Outbox"], None]) -> None:
        self.hold = hold
        self.state = state
        self.changed = False  # whether the state has changed in more than its events
        self._on_due = on_due
        self._id = hold.claim.record.id.encode()
        self._order = hold.claim.record.order
        self._overloads: list[Overload] = []
        self._allowances: list[Allowance] = []
        self._then: Sequel | None = None
        self._durable = False
        self._unsent: list[asyncio.Future[Committed]] = []  # those who wait for the next commit
        self._sent: list[asyncio.Future[Committed]] = []  # and for the one on its way

    @property
    def concluded(self) -> bool:
        """Whether its last commit has been asked for, which gives up the claim."""
        return self._then is not None

    def send(self) -> None:
        self._on_due(self)

    def mark_changed(self) -> bool:
        """The next write must be a commit. Returns whether this is news."""
        was, self.changed = self.changed, True
        return not was

    def note_overload(self, overload: Overload) -> None:
        self._overloads.append(overload)

    def note_allowance(self, allowance: Allowance) -> None:
        self._allowances.append(allowance)

    async def save(self, then: Sequel | None = None, *, durable: bool = False) -> bool:
        """Store everything so far. Returns whether its budgets have room for more."""
        stored: asyncio.Future[Committed] = asyncio.get_running_loop().create_future()
        self._unsent.append(stored)
        self._then, self.changed = then, True
        self._durable |= durable
        self.send()
        await asyncio.wait((stored, self.hold.lost), return_when=asyncio.FIRST_COMPLETED)
        if not stored.done():
            raise ClaimLost
        return stored.result() is Committed.STORED

    def start_over(self, claim: Claim) -> None:
        """Redis has lost some of what was written, so write it all again."""
        self.hold.renew(claim)
        self.state.write_again(claim.record.options.get("display"))
        self.changed = True
        self.send()

    # For the writer

    def take_frames(self) -> list[Frame]:
        claim, events = self.hold.claim, self.state.take_events()
        frames = []
        for page in paginate(merge(events) if len(events) > 1 else events):
            previous, seq = claim.cursor, (claim.seq or 0) + 1
            claim.seq, claim.cursor = seq, cursors.of_frame(self._order, seq, claim.token)
            frames.append(Frame(self._id, claim.token, seq, b" ".join((previous, claim.cursor, page))))
        return frames

    def take_commit(self, settings: Settings) -> DueCommit:
        self.changed = False
        self._sent, self._unsent = self._sent + self._unsent, []
        commit = prepare_commit(self.hold.claim, self.state, self._then, settings=settings)
        if self._overloads or self._allowances:
            commit = replace(commit, overloads=self._overloads, allowances=self._allowances)
            self._overloads, self._allowances = [], []
        return DueCommit(commit, self._durable)

    def stored(self, reply: Committed) -> None:
        if not self._unsent:
            self._durable = False
        while self._sent:
            self._sent.pop().set_result(reply)
