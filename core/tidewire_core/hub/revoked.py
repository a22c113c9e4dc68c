"""Which tokens have been revoked, as far as this process knows.

Each process reads every revocation as it is made, and remembers those of the last few minutes. That is
enough to end its open subscriptions. It also settles a recent token without asking Redis, since only a later
revocation can end a token. An older token is looked up once, when it is presented.

A Redis that has been wiped gets its revocations back from the database. Until then, it can't vouch for a
token from before the wipe, so that token's look-up waits.
"""

import asyncio
import contextlib
import time
from collections import OrderedDict
from functools import partial

from tidewire.errors import NotFound, Unavailable
from tidewire_core.control.generations import Generations
from tidewire_core.service.process import Tasks
from tidewire_core.service.tokens import Grant, revoked
from tidewire_core.store import records, revocations
from tidewire_core.store.store import Shard

RESTORE_WAIT_S = 5
_REMEMBERED_S = 600
_POLL_S = 1  # a publish wakes the reader sooner, but may be lost
_STALE_S = 2 * _POLL_S


def _remembered_from() -> int:
    return int((time.time() - _REMEMBERED_S) * 1e6)


class _Recent:
    """All of one shard's revocations that are later than `horizon`, oldest first."""

    def __init__(self) -> None:
        self.cutoffs: OrderedDict[str, int] = OrderedDict()
        self.horizon = self.read_up_to = _remembered_from()
        self.fresh_until = 0.0
        self.published = asyncio.Event()

    def add(self, made: list[revocations.Revocation]) -> None:
        for mark, cutoff in made:
            self.cutoffs[mark] = max(cutoff, self.cutoffs.pop(mark, 0))
            self.read_up_to = max(self.read_up_to, cutoff)

    def forget_old(self) -> None:
        self.horizon = max(self.horizon, _remembered_from())
        while self.cutoffs and next(iter(self.cutoffs.values())) <= self.horizon:
            self.cutoffs.popitem(last=False)


class Revoked:
    def __init__(self, generations: Generations) -> None:
        self.changed = asyncio.Event()  # set when there are new ones; whoever ends subscriptions clears it
        self._generations = generations
        self._store = generations.store
        self._recent = {shard: _Recent() for shard in self._store.shards}
        self._started = int(time.time() * 1e6)  # Redis may have lost revocations that were made before this
        self._by_channel = {revocations.channel_of(shard): recent for shard, recent in self._recent.items()}

    @property
    def channels(self) -> list[bytes]:
        return list(self._by_channel)

    def on_published(self, channel: bytes) -> None:
        if recent := self._by_channel.get(channel):
            recent.published.set()

    def start(self, tasks: Tasks) -> None:
        for shard in self._store.shards:
            tasks.repeat(partial(self._follow, shard), 0)
        tasks.repeat(self._poll, _POLL_S)

    async def _poll(self) -> None:
        for recent in self._recent.values():
            recent.published.set()

    async def _follow(self, shard: Shard) -> None:
        recent = self._recent[shard]
        await recent.published.wait()
        recent.published.clear()
        await self._read(shard)

    async def _read(self, shard: Shard) -> None:
        recent, began = self._recent[shard], time.monotonic()
        recent.forget_old()
        if made := await revocations.made_after(shard, recent.read_up_to):
            recent.add(made)
            self.changed.set()
        recent.fresh_until = began + _STALE_S

    async def catch_up(self) -> None:
        """After a revocation made here, so that this process at least refuses the token at once."""
        await asyncio.gather(*map(self._read, self._store.shards), return_exceptions=True)

    def is_known_revoked(self, grant: Grant) -> bool:
        cutoffs = self._recent[revocations.shard_for(self._store, grant)].cutoffs
        return bool(cutoffs) and any(cutoffs.get(mark, -1) >= grant.issued for mark in grant.marks)

    def is_known_good(self, grant: Grant) -> bool:
        recent = self._recent[revocations.shard_for(self._store, grant)]
        is_settled = (
            grant.issued > max(recent.horizon, self._started) and time.monotonic() < recent.fresh_until
        )
        return is_settled and not self.is_known_revoked(grant)

    async def cutoff_over(self, grant: Grant) -> int | None:
        """The cutoff of the revocation that ends a token, if one does."""
        if self.is_known_good(grant):
            return None
        shard = revocations.shard_for(self._store, grant)
        await self._wait_until_restored(shard, grant)
        cutoff = await revocations.cutoff_of(shard, grant.marks)
        return cutoff if cutoff is not None and cutoff >= grant.issued else None

    async def check(self, grant: Grant) -> Grant:
        """Raises if the token is revoked. Keep the grant that this returns, since it has every mark."""
        if grant.generation and not grant.issued:
            # A token with no order doesn't name its generation's conversation either.
            with contextlib.suppress(NotFound):
                plan = await self._generations.fetch_plan(grant.generation)
                grant = grant.held_by(None, plan.conversation)
        if await self.cutoff_over(grant) is not None:
            raise revoked()
        return grant

    async def _wait_until_restored(self, shard: Shard, grant: Grant) -> None:
        if self._generations.archive is None or await revocations.are_restored(shard):
            return
        # If Redis has the generation, it hasn't been wiped since the token was issued.
        if grant.generation and await records.fetch_many(self._store, [grant.generation]):
            return
        give_up = time.monotonic() + RESTORE_WAIT_S
        while not await revocations.are_restored(shard):
            if time.monotonic() > give_up:
                raise Unavailable(
                    "This token can't be checked until the database is back; try again shortly."
                )
            await asyncio.sleep(0.1)
