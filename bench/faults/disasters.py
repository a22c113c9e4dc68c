"""The faults of the chaos run. Each strikes, and mends what it broke. `redis_disasters` adds Redis's."""

import asyncio
import contextlib
import json
import math
import time

import redis

from bench.faults.stored import Stored
from tests.harness.processes import eventually
from tidewire_core.store.library import LEASE_S


class Disasters:
    """Faults of our processes, Redis and the database strike side by side, each kind in a random order."""

    def __init__(self, system, postgres, approving, chance):
        self.system, self.stored, self.postgres, self.chance = system, Stored(system), postgres, chance
        self._approving = approving  # an event that is set as each approval is sent
        self.recoveries = {"alone": [], "beside a fault of Redis": []}
        self.lost_spans = []  # the times between which Redis was made to lose its writes
        self._redis_unsteady_until = 0
        self._process_fault = asyncio.Lock()

    async def strike_all(self):
        async def in_turn(prefix, strike):
            faults = [getattr(self, name) for name in sorted(dir(self)) if name.startswith(prefix)]
            order = [
                (self.chance.uniform(0.3, 3), fault) for fault in self.chance.sample(faults, len(faults))
            ]
            for pause, fault in order:
                await asyncio.sleep(pause)
                await strike(fault)

        await asyncio.sleep(3)
        await self.chance.choice([self.process_kill_worker, self.process_freeze_worker])()  # once by itself
        await asyncio.gather(
            in_turn("process_", self._strike_process),
            in_turn("redis_", self._strike_redis),
            in_turn("database_", self._strike_database),
        )

    async def _strike_process(self, fault):
        async with self._process_fault:
            await fault()

    async def _strike_redis(self, fault):
        self._redis_unsteady_until = math.inf
        await fault()
        self._redis_unsteady_until = time.monotonic() + LEASE_S

    async def _strike_database(self, fault):
        await asyncio.sleep(self.chance.uniform(0, 15))  # There are few of these, so they are spread out.
        await fault()

    async def _restart(self, process):
        await process.exited(150)
        await eventually(process.start().is_ready, 60)

    async def _time_recovery(self, worker, since):
        keys = [
            shard("record", id=id.decode())
            for shard in self.stored.shards
            for id, hold in (await self.stored.ask("HGETALL", shard("holds"))).items()
            if f".{worker}." in json.loads(hold).get("worker", "")
        ]
        tokens = {key: await self.stored.ask("HGET", key, "token") for key in keys}
        while tokens:
            await asyncio.sleep(0.1)
            for key in list(tokens):
                phase, token = await self.stored.ask("HMGET", key, "phase", "token")
                if phase is None or (phase == b"running" and token != tokens[key]):
                    del tokens[key]
        if keys:
            how = "alone" if self._redis_unsteady_until < since else "beside a fault of Redis"
            self.recoveries[how].append(time.monotonic() - since)

    async def process_kill_worker(self):
        worker = self.chance.choice(self.system.workers)
        worker.kill()
        await asyncio.gather(self._time_recovery(worker.popen.pid, time.monotonic()), self._restart(worker))

    async def process_freeze_worker(self):
        worker = self.chance.choice(self.system.workers)
        worker.freeze()
        await self._time_recovery(worker.popen.pid, time.monotonic())
        worker.thaw()

    async def process_stop_worker(self):
        (worker := self.chance.choice(self.system.workers)).terminate()
        await self._restart(worker)

    async def process_kill_server(self):
        (server := self.chance.choice(self.system.broadcasters + self.system.apis)).kill()
        await self._restart(server)

    async def process_stop_server(self):
        (server := self.chance.choice(self.system.broadcasters + self.system.apis)).terminate()
        await self._restart(server)

    async def _kill_at_an_approval(self, processes):
        self._approving.clear()
        with contextlib.suppress(TimeoutError):  # The last generations may have ended by now.
            await asyncio.wait_for(self._approving.wait(), 5)
        await asyncio.sleep(self.chance.uniform(0, 0.05))
        for process in processes:
            process.kill()
        await asyncio.gather(*map(self._restart, processes))

    async def process_kill_worker_at_an_approval(self):
        await self._kill_at_an_approval([self.chance.choice(self.system.workers)])

    async def process_kill_apis_at_an_approval(self):
        await self._kill_at_an_approval(self.system.apis)

    async def _archiver(self):
        """The process that holds the archiver's lease, for the first shard."""
        while True:
            holder = await self.stored.ask("HGET", self.stored.shards[0]("archive"), "holder") or b""
            for process in self.system.apis + self.system.workers:
                if b".%d." % process.popen.pid in holder:
                    return process
            await asyncio.sleep(0.1)

    async def process_kill_archiver(self):
        (archiver := await asyncio.wait_for(self._archiver(), 60)).kill()
        await self._restart(archiver)

    async def process_freeze_archiver(self):
        """It wakes after another process has taken its place, perhaps in the middle of a batch."""
        (archiver := await asyncio.wait_for(self._archiver(), 60)).freeze()
        async with asyncio.timeout(60):
            while await self._archiver() is archiver:
                await asyncio.sleep(0.1)
        await asyncio.sleep(1)
        archiver.thaw()

    async def database_kill(self):
        self.postgres.kill()
        await asyncio.sleep(self.chance.uniform(1, 9))
        await eventually(self.postgres.start().is_ready, 60)

    async def database_freeze(self):
        self.postgres.freeze()
        await asyncio.sleep(self.chance.uniform(3, 12))
        self.postgres.thaw()

    async def process_flush_broker(self):
        for worker in self.system.workers:
            worker.freeze()
        await asyncio.sleep(0.5)
        with contextlib.suppress(redis.RedisError):  # Another fault may have it down.
            self.system.redis.client.delete("tidewire:celery:interactive", "tidewire:celery:background")
        for worker in self.system.workers:
            worker.thaw()
