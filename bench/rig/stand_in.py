"""The calls that an API, a worker and a broadcaster make to Redis for a stream, without the stream."""

import asyncio
from functools import partial

from tests.harness import store as calls
from tidewire.protocol.events import block_delta
from tidewire.protocol.jsonio import dumps
from tidewire_core.control.sweeper import Sweeper
from tidewire_core.generation import cursors
from tidewire_core.service.process import Tasks, next_beat
from tidewire_core.service.settings import Settings
from tidewire_core.store import channels
from tidewire_core.store.fleet import workers
from tidewire_core.store.life import claims, commits, logs
from tidewire_core.store.store import Store
from tidewire_worker.frames.clock import TICKS_PER_WINDOW, offset_of

TICK_S = 0.05
EVENTS = [block_delta(0, "text_delta", "x" * 56)]  # a window of four deltas
PAGE = dumps(EVENTS)
CAPACITY = workers.Capacity(slots=10_000, max_interactive=10_000, max_background=0, max_bytes=10**9)
NO_LOAD = workers.Load(0, 0, 0)


class StandIn:
    def __init__(self, redis_url):
        self._store, self._tasks = Store(Settings.model_construct(redis_url=redis_url)), Tasks()
        self._subscriber = channels.subscriber(self._store, self._hear, lambda _: None)
        self._running = {shard: {} for shard in self._store.shards}  # token -> claim, offset, last seq, done
        self._tick = self._heard = self._sent = 0

    async def __aenter__(self):
        await self._store.on_each(self._beat)
        for shard in self._store.shards:
            self._tasks.repeat(partial(self._beat, shard), 1)
        self._tasks.repeat(self._subscriber.listen, 0.2)
        self._tasks.repeat(self._write_window, TICK_S)
        Sweeper(self._store, self._tasks).start()
        await next_beat(1)
        return self

    async def __aexit__(self, *_):
        await self._tasks.close()
        self._store.close()
        assert self._heard >= self._sent > 0, "frames weren't published: the run is void"

    async def generate(self, frames):
        store = self._store
        id = (await calls.create(store)).id
        shard, channel = store.shard_of(id), channels.of_frames(store, id)
        self._subscriber.add(channel)
        await logs.read(shard, [(id, cursors.START)])
        claim = await claims.claim_offered(
            store, id, claims.new_token(), worker=calls.WORKER, stopping=False, running=NO_LOAD
        )
        await commits.send(store, calls.commit_of(claim, events=EVENTS))
        done = asyncio.Event()
        offset = offset_of(shard.number, len(store.shards), len(self._running[shard]))
        self._running[shard][claim.token] = (
            claim,
            self._tick if offset is None else offset,
            claim.seq + frames,
            done,
        )
        await done.wait()
        ended = await commits.send(store, calls.commit_of(claim, calls.COMPLETE, EVENTS))
        assert ended is commits.Committed.STORED
        self._subscriber.remove(channel)

    def _hear(self, _channel, _entry):
        self._heard += 1

    def _beat(self, shard):
        held = {token: claim.record.id for token, (claim, *_) in self._running[shard].items()}
        return workers.heartbeat(shard, calls.WORKER, CAPACITY, held, NO_LOAD)

    async def _write_window(self):
        """As in a worker, each stream writes on one tick of each window."""
        self._tick += 1
        await self._store.on_each(self._append)

    async def _append(self, shard):
        running, frames = self._running[shard], []
        for token, (claim, offset, last, done) in list(running.items()):
            if claim.seq == last:
                del running[token]
                done.set()
            elif (self._tick - offset) % TICKS_PER_WINDOW == 0:
                previous, claim.seq = claim.cursor, claim.seq + 1
                claim.cursor = cursors.of_frame(claim.record.order, claim.seq, token)
                entry = b" ".join((previous, claim.cursor, PAGE))
                frames.append(logs.Frame(claim.record.id.encode(), token, claim.seq, entry))
        if frames:
            assert not await logs.append(shard, frames)
            self._sent += len(frames)
