"""A look at a system's keys, on one Redis or on a cluster, that waits out any fault of Redis."""

import asyncio
import contextlib
import re

import redis

from tidewire_core.store.keys import Keys, cluster_keys


class Stored:
    def __init__(self, system):
        self._system = system
        self.shards = cluster_keys("tidewire") if system.cluster else [Keys("tidewire")]

    def primaries(self):
        return self._system.cluster.primaries() if self._system.cluster else [self._system.redis]

    async def ask(self, *command):
        """A node that doesn't hold the key answers with an error, so each is tried in turn."""
        system = self._system
        while True:
            for server in system.cluster.nodes if system.cluster else [system.redis]:
                with contextlib.suppress(redis.RedisError):
                    if server.popen.poll() is None:
                        return server.client.execute_command(*command)
            await asyncio.sleep(0.1)

    async def any_exists(self, *names):
        return any([await self.ask("EXISTS", *map(keys, names)) for keys in self.shards])

    def key_kinds(self):
        """The kind of every key, such as `gen` or `log`."""
        keys = (key for server in self.primaries() for key in server.client.scan_iter(count=5000))
        return [re.match(rb"tidewire:(?:\{\d+\}:)?([^:]+)", key)[1].decode() for key in keys]

    def frame_channels(self):
        which = "SHARDCHANNELS" if self._system.cluster else "CHANNELS"
        asked = (server.client.execute_command("PUBSUB", which, "*:frames:*") for server in self.primaries())
        return [channel for channels in asked for channel in channels]
