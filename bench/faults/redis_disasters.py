"""The chaos run's faults of Redis: one with a replica and a Sentinel, or a cluster."""

import asyncio
import contextlib
import time
from typing import ClassVar

import redis

from bench.faults.disasters import Disasters
from tests.harness.processes import eventually
from tests.harness.sentinel import Failover


class OnOneRedis(Disasters):
    SYSTEM: ClassVar = {"proxied": True}

    async def prepare(self):
        self.failover = await Failover(self.system).start()

    async def redis_cut(self):
        self.system.proxy.cut()

    async def redis_half_open(self):
        self.system.proxy.go_half_open()
        await asyncio.sleep(4)

    async def redis_slow(self):
        self.system.proxy.delay = 0.2
        await asyncio.sleep(2)
        self.system.proxy.delay = 0

    async def redis_outage(self):
        self.system.proxy.go_down()
        await asyncio.sleep(self.chance.uniform(1, 9))
        self.system.proxy.come_back()

    async def redis_lose_replies(self):
        for marker in (b"_create", b"_claim", b"_append", b"_commit"):
            self.system.proxy.lose_reply_to = marker
            await asyncio.sleep(0.3)

    async def redis_drop_publishes(self):
        self.system.proxy.drop_publishes = rb"\.end |[37]\.\w+ \[|:control:"
        await asyncio.sleep(2)
        self.system.proxy.drop_publishes = None

    async def redis_fill(self):
        self.system.redis.client.config_set("maxmemory", 1_000_000)
        await asyncio.sleep(2)
        self.system.redis.client.config_set("maxmemory", 0)

    async def redis_restart(self):
        self.system.redis.kill()
        await self.system.redis.start().answering()

    # What Redis loses, only the worker that wrote it can write again. So no process fails beside these two.

    async def redis_fail_over(self):
        async with self._process_fault:
            await self.failover.kill_master()
            await asyncio.sleep(3)

    async def redis_lose_tail(self):
        server = self.system.redis
        async with self._process_fault:
            server.client.config_set("auto-aof-rewrite-percentage", 0)
            await eventually(lambda: not server.client.info("persistence")["aof_rewrite_in_progress"])
            since, size = time.monotonic(), server.aof.stat().st_size
            await asyncio.sleep(0.5)
            server.kill()
            self.lost_spans.append((since, time.monotonic()))
            await asyncio.to_thread(server.crash_back_to, size)
            await server.answering()
            await asyncio.sleep(3)


def _replication(node):
    with contextlib.suppress(redis.RedisError):
        return node.client.info("replication")
    return {}


class OnACluster(Disasters):
    SYSTEM: ClassVar = {"primaries": 3, "replicas": 1}

    async def prepare(self):
        self.cluster = self.system.cluster

    async def _move(self, shards, target):
        for shard in self.chance.sample(self.stored.shards, shards):
            await asyncio.to_thread(self.cluster.move_slot, shard.slot, target, 100)

    async def _a_pair(self):
        """A primary, and a replica that is following it."""

        def pairs():
            return [
                (primary, replica)
                for replica in self.cluster.nodes
                for primary in self.cluster.nodes
                if (said := _replication(replica)).get("master_link_status") == "up"
                and said["master_port"] == primary.port
            ]

        return self.chance.choice(await eventually(pairs, 60))

    async def redis_reshard(self):
        for target in self.cluster.primaries():
            await self._move(2, target)

    async def redis_add_node(self):
        await self._move(4, await asyncio.to_thread(self.cluster.add_node))

    async def redis_hand_over(self):
        _, replica = await self._a_pair()
        replica.client.execute_command("CLUSTER", "FAILOVER")
        await eventually(lambda: _replication(replica).get("role") == "master", 60)
        await asyncio.sleep(2)

    async def redis_kill_primary(self):
        """What it hadn't passed on, only the worker that wrote it can write again. So no process fails."""
        async with self._process_fault:
            primary, _ = await self._a_pair()
            followers = [n for n in self.cluster.nodes if _replication(n).get("master_port") == primary.port]
            primary.kill()
            await eventually(
                lambda: any(_replication(node).get("role") == "master" for node in followers), 60
            )
            await primary.start().answering()
            await eventually(lambda: _replication(primary).get("master_link_status") == "up", 60)
            await asyncio.sleep(3)

    redis_kill_another_primary = redis_kill_primary

    async def redis_kill_replica(self):
        _, replica = await self._a_pair()
        replica.kill()
        await asyncio.sleep(self.chance.uniform(1, 5))
        await replica.start().answering()

    async def redis_cut(self):
        for node in self.cluster.primaries():
            for kind in ("normal", "pubsub"):
                node.client.client_kill_filter(_type=kind)

    async def redis_restart_broker(self):
        self.system.redis.kill()
        await asyncio.sleep(self.chance.uniform(0, 3))
        await self.system.redis.start().answering()
