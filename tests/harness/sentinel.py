"""A replica and a Sentinel for a system's Redis."""

import contextlib

import redis

from tests.harness.processes import Process, Redis, eventually, free_port


class Failover:
    """Services reach each server through a proxy. Sentinel doesn't, so it acts only when told to."""

    def __init__(self, system):
        self.system, master, port = system, system.redis.wait_ready(), free_port()
        self.standby = system.track(Redis(system.folder, name="replica")).wait_ready()
        self.standby_proxy = system.add_proxy(self.standby.port)
        self.standby.client.replicaof("127.0.0.1", master.port)
        rules = [f"monitor main 127.0.0.1 {master.port} 1", "failover-timeout main 3000"]
        (system.folder / "sentinel.conf").write_text(
            f"port {port}\nbind 127.0.0.1\n" + "".join(f"sentinel {rule}\n" for rule in rules)
        )
        self.client = redis.Redis("127.0.0.1", port, protocol=2)
        self._command, self._port = [master.command[0], "sentinel.conf", "--sentinel"], port
        front = system.add_proxy(port)
        front.rewrites = {
            b"\n%d\r" % proxy.target_port: b"\n%d\r" % proxy.port
            for proxy in (system.proxy, self.standby_proxy)
        }
        system.settings["redis_url"] = f"sentinel://127.0.0.1:{free_port()},127.0.0.1:{front.port}/main/0"

    async def start(self):
        await self._replicating()
        self.system.track(
            Process(self._command, self.system.folder, "sentinel", port=self._port)
        ).wait_ready()
        return self

    async def _replicating(self):
        def linked():
            with contextlib.suppress(redis.RedisError):
                return self.standby.client.info("replication")["master_link_status"] == "up"

        await eventually(linked, 60)

    async def kill_master(self):
        """Returns once the replica has taken over, and the old master is following it."""
        system = self.system
        await self._replicating()
        await eventually(
            lambda: any(
                (found["port"], found["flags"], found.get("master-link-status"))
                == (self.standby.port, "slave", "ok")
                for found in self.client.sentinel_slaves("main")
            ),
            60,
        )
        system.redis.kill()
        self.client.sentinel_set("main", "down-after-milliseconds", 1500)
        await eventually(lambda: self.client.sentinel_master("main")["port"] == self.standby.port, 60)
        self.client.sentinel_set("main", "down-after-milliseconds", 30_000)
        system.redis, self.standby = self.standby, system.redis
        system.proxy, self.standby_proxy = self.standby_proxy, system.proxy
        await self.standby.start().answering()
        self.standby.client.replicaof("127.0.0.1", system.redis.port)
