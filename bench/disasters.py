"""The faults of the chaos run. Each strikes, and mends what it broke."""

import asyncio
import contextlib
import json
import time

import redis

from tests.harness.processes import eventually


class Disasters:
    def __init__(self, system, chance):
        self.system, self.chance = system, chance
        self.recoveries = []
        self.creates_allowed = asyncio.Event()
        self.creates_allowed.set()
        self.creating = 0

    def all(self):
        return [getattr(self, name) for name in sorted(dir(self)) if name.startswith("strike_")]

    async def _restart(self, process):
        await process.exited(150)
        await eventually(process.start().is_ready, 60)

    async def _time_recovery(self, worker, since):
        client = self.system.redis.client
        holds = {id: json.loads(hold) for id, hold in client.hgetall("tidewire:holds").items()}
        keys = [
            b"tidewire:gen:" + id for id, hold in holds.items() if f".{worker}." in hold.get("worker", "")
        ]
        tokens = {key: client.hget(key, "token") for key in keys}
        while tokens:
            await asyncio.sleep(0.1)
            for key, (phase, token) in [(key, client.hmget(key, "phase", "token")) for key in tokens]:
                if phase is None or (phase == b"running" and token != tokens[key]):
                    del tokens[key]
        if keys:
            self.recoveries.append(time.monotonic() - since)

    async def strike_kill_worker(self):
        worker = self.chance.choice(self.system.workers)
        worker.kill()
        await asyncio.gather(self._time_recovery(worker.popen.pid, time.monotonic()), self._restart(worker))

    async def strike_freeze_worker(self):
        worker = self.chance.choice(self.system.workers)
        worker.freeze()
        await self._time_recovery(worker.popen.pid, time.monotonic())
        worker.thaw()

    async def strike_stop_worker(self):
        (worker := self.chance.choice(self.system.workers)).terminate()
        await self._restart(worker)

    async def strike_kill_server(self):
        (server := self.chance.choice(self.system.broadcasters + self.system.apis)).kill()
        await self._restart(server)

    async def strike_stop_server(self):
        (server := self.chance.choice(self.system.broadcasters + self.system.apis)).terminate()
        await self._restart(server)

    async def strike_cut(self):
        self.system.proxy.cut()

    async def strike_half_open(self):
        self.system.proxy.go_half_open()
        await asyncio.sleep(4)

    async def strike_slow(self):
        self.system.proxy.delay = 0.2
        await asyncio.sleep(2)
        self.system.proxy.delay = 0

    async def strike_outage(self):
        self.system.proxy.go_down()
        await asyncio.sleep(self.chance.uniform(1, 9))
        self.system.proxy.come_back()

    async def strike_lose_replies(self):
        for marker in (b"_create", b"_claim", b"_append", b"_commit"):
            self.system.proxy.lose_reply_to = marker
            await asyncio.sleep(0.3)

    async def strike_drop_publishes(self):
        self.system.proxy.drop_publishes = rb"\.end |[37]\.\w+ \[|:control:"
        await asyncio.sleep(2)
        self.system.proxy.drop_publishes = None

    async def strike_flush_broker(self):
        for worker in self.system.workers:
            worker.freeze()
        await asyncio.sleep(0.5)
        self.system.redis.client.delete("tidewire:celery:interactive", "tidewire:celery:background")
        for worker in self.system.workers:
            worker.thaw()

    async def strike_fill_redis(self):
        self.system.redis.client.config_set("maxmemory", 1_000_000)
        await asyncio.sleep(2)
        self.system.redis.client.config_set("maxmemory", 0)

    async def strike_restart_redis(self):
        self.system.redis.kill()
        await self._restart_redis(self.system.redis.aof.stat().st_size)

    async def strike_lose_redis_tail(self):
        """A create or a cancel exists only in Redis, so none is made while the doomed writes are."""
        self.creates_allowed.clear()
        await eventually(lambda: not self.creating, 60)
        self.system.redis.client.config_set("auto-aof-rewrite-percentage", 0)
        await eventually(lambda: not self.system.redis.client.info("persistence")["aof_rewrite_in_progress"])
        size = self.system.redis.aof.stat().st_size
        await asyncio.sleep(0.5)
        await self._restart_redis(size)
        self.creates_allowed.set()
        await asyncio.sleep(2)

    async def _restart_redis(self, size):
        await asyncio.to_thread(self.system.redis.crash_back_to, size)

        def answers():
            with contextlib.suppress(redis.RedisError):
                return self.system.redis.client.ping()

        await eventually(answers)
