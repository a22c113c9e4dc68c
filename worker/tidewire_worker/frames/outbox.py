"""One generation's way to Redis: its window, and what it has yet to write.

A message's first content and its first text go out at once. Anything else waits for its window to end,
or after a quiet spell for the next tick. Reading never waits for Redis: while that is away, events
gather in the state.
"""

import asyncio
from collections.abc import Callable

from tidewire.protocol.events import merge, paginate, reset
from tidewire_core.control.commits import prepare_commit
from tidewire_core.generation import cursors
from tidewire_core.generation.recovery import End, Retry
from tidewire_core.generation.state import State
from tidewire_core.store.claims import Claim
from tidewire_core.store.commits import Commit, Committed, Overload
from tidewire_core.store.logs import Frame
from tidewire_worker.frames.windows import TICKS_PER_WINDOW, WindowClock
from tidewire_worker.http.body import Body

_COMPACT_EVERY = 64
# A look at a silent socket costs far less than being woken by it, so a slow stream goes on dozing.
_QUIET_TICKS = 10


class ClaimLost(Exception):
    """Someone else has the generation now, or it has ended."""


class Outbox:
    def __init__(
        self,
        claim: Claim,
        state: State,
        clock: WindowClock,
        on_due: Callable[["Outbox"], None],
    ) -> None:
        self.claim = claim
        self.state = state
        self.body: Body | None = None  # set while the socket may doze through each window
        self.refusals: list[Overload] = []
        self.then: Retry | End | None = None
        self.durable = False
        self.reclaiming = False
        self.lost = asyncio.get_running_loop().create_future()
        self._id = claim.record.id.encode()
        self._order = claim.record.order
        self._clock = clock
        self._on_due = on_due
        self._looking = False  # whether the clock will call `_look`
        self._quiet_ticks = 0
        self._state_changed = False
        self._compact_at = _COMPACT_EVERY
        self._unsent: list[asyncio.Future[Committed]] = []
        self._sent: list[asyncio.Future[Committed]] = []

    def push(self, *, at_once: bool = False) -> None:
        """There are pending events."""
        if at_once:
            self._on_due(self)
        if not self._looking:
            self._looking = True
            tick = self._clock.tick() + TICKS_PER_WINDOW if at_once else self._clock.next_tick()
            self._clock.at(tick, self._look)
        if self.body and not self.body.dozing:
            self.body.doze(True)
        if len(self.state.pending) > self._compact_at:
            self.state.pending = merge(self.state.pending)
            self._compact_at = len(self.state.pending) * 2 + _COMPACT_EVERY

    def _look(self, tick: int) -> None:
        """A window has ended. Send what there is and start the next, or else wait for more."""
        body = self.body
        if body and body.dozing and not body.poll():
            self._looking = False  # the attempt is over, and its run will store the rest
        elif self.state.pending:
            self._on_due(self)
            self._quiet_ticks = 0
            self._clock.at(tick + TICKS_PER_WINDOW, self._look)
        elif body and body.dozing and self._quiet_ticks < _QUIET_TICKS:
            self._quiet_ticks += 1
            self._clock.at(tick + 1, self._look)
        else:
            self._looking, self._quiet_ticks = False, 0
            if body:
                body.doze(False)

    def save_soon(self) -> None:
        """Store the state with the next frame, or at the next tick if there is none to wait for."""
        if not self._state_changed:
            self._state_changed = True
            self._clock.at(self._clock.next_tick(), self._save_now)

    def _save_now(self, _tick: int) -> None:
        if self._state_changed and not (self._looking and self.state.pending):
            self._on_due(self)

    async def save(self, then: Retry | End | None = None, *, durable: bool = False) -> bool:
        """Store everything so far. Returns whether the customer's budget has room for more."""
        stored: asyncio.Future[Committed] = asyncio.get_running_loop().create_future()
        self._unsent.append(stored)
        self.then, self._state_changed = then, True
        self.durable |= durable
        self._on_due(self)
        await asyncio.wait((stored, self.lost), return_when=asyncio.FIRST_COMPLETED)
        if not stored.done():
            raise ClaimLost
        return stored.result() is Committed.STORED

    def cut(self, frames: list[Frame]) -> Commit | None:
        """For the writer: add this generation's frames to the batch, or return its commit."""
        claim, state = self.claim, self.state
        self._compact_at = _COMPACT_EVERY
        if self._state_changed:
            self._state_changed = False
            self._sent, self._unsent = self._sent + self._unsent, []
            refusals, self.refusals = self.refusals, []
            return prepare_commit(claim, state, self.then, refusals)
        events, state.pending = state.pending, []
        for page in paginate(merge(events) if len(events) > 1 else events):
            seq = claim.seq = (claim.seq or 0) + 1
            previous, claim.cursor = claim.cursor, cursors.of_frame(self._order, seq, claim.token)
            frames.append(Frame(self._id, claim.token, seq, b" ".join((previous, claim.cursor, page))))
        return None

    def stored(self, reply: Committed) -> None:
        self.durable &= bool(self._unsent)
        while self._sent:
            self._sent.pop().set_result(reply)

    def start_over(self, claim: Claim) -> None:
        """Redis has lost some of what was written. Write it all again, behind a reset."""
        self.claim = claim
        self.state.pending = [reset(0), *self.state.replay(claim.record.options.get("display"), started=True)]
        self._state_changed, self.reclaiming = True, False
        self._on_due(self)

    def abandon(self) -> None:
        if not self.lost.done():
            self.lost.set_result(None)
