"""A real Redis Cluster on loopback."""

import contextlib

import redis

from tests.harness.processes import Redis, free_port, wait_until

SLOTS = 16384


def _command(node, *args):
    return node.client.execute_command("CLUSTER", *args)


class RedisCluster:
    """`replicas` is how many each primary has. The system stops its nodes."""

    def __init__(self, system, primaries, replicas=0, flags=()):
        self._system, self._flags, self.nodes = system, flags, []
        started = [self._start() for _ in range(primaries * (1 + replicas))]
        for number, node in enumerate(started):
            _command(node.wait_ready(), "SET-CONFIG-EPOCH", number + 1)
        for number, node in enumerate(started[:primaries]):
            _command(
                node, "ADDSLOTSRANGE", number * SLOTS // primaries, (number + 1) * SLOTS // primaries - 1
            )
        self._meet(started)
        for number, node in enumerate(started[primaries:]):
            _command(node, "REPLICATE", self.id_of(started[number % primaries]))
        for node in started[primaries:]:
            wait_until(lambda node=node: node.client.info("replication").get("master_link_status") == "up")
        for node in started:
            wait_until(lambda node=node: b"cluster_state:ok" in _command(node, "INFO"), what="the cluster")
        self.url = "redis+cluster://" + ",".join(f"127.0.0.1:{node.port}" for node in started)

    def _start(self):
        bus_port = free_port()
        settings = {"enabled": "yes", "port": bus_port, "node-timeout": 2000, "require-full-coverage": "no"}
        flags = [part for name, value in settings.items() for part in (f"--cluster-{name}", value)]
        node = Redis(self._system.folder, *flags, *self._flags, name=f"node-{len(self.nodes)}")
        node.bus_port = bus_port
        self.nodes.append(self._system.track(node))
        return node

    def _meet(self, newcomers):
        nodes = self._answering()
        for newcomer in newcomers:
            for node in nodes:
                if node is not newcomer:
                    _command(newcomer, "MEET", "127.0.0.1", node.port, node.bus_port)
        ids = [self.id_of(node) for node in nodes]
        for node in nodes:
            wait_until(
                lambda node=node: all(id in _command(node, "NODES") for id in ids), what="the nodes to meet"
            )

    def _answering(self):
        found = []
        for node in self.nodes:
            with contextlib.suppress(redis.RedisError):
                if node.popen.poll() is None and node.client.ping():
                    found.append(node)
        return found

    @staticmethod
    def id_of(node):
        return _command(node, "MYID")

    def primaries(self):
        """Don't call this while a node is frozen."""
        return [node for node in self._answering() if node.client.info("replication")["role"] == "master"]

    def add_node(self):
        """A new primary, with no slots."""
        node = self._start().wait_ready()
        self._meet([node])
        wait_until(lambda: b"cluster_state:ok" in _command(node, "INFO"), what="the new node")
        return node

    def owner_of(self, slot):
        ranges = _command(self._answering()[0], "SLOTS")
        port = next(owner[1] for first, last, owner, *_ in ranges if first <= slot <= last)
        return next(node for node in self.nodes if node.port == port)

    def move_slot(self, slot, target, keys_at_once=10, between_steps=lambda: None):
        """Move a slot as `redis-cli --cluster reshard` does."""
        source = next(
            node
            for node in self.primaries()
            for first, last, owner, *_ in _command(node, "SLOTS")
            if first <= slot <= last and owner[1] == node.port
        )
        if source is target:
            return
        _command(target, "SETSLOT", slot, "IMPORTING", self.id_of(source))
        _command(source, "SETSLOT", slot, "MIGRATING", self.id_of(target))
        while keys := _command(source, "GETKEYSINSLOT", slot, keys_at_once):
            source.client.execute_command("MIGRATE", "127.0.0.1", target.port, "", 0, 10_000, "KEYS", *keys)
            between_steps()
        for node in dict.fromkeys([target, source, *self.primaries()]):
            # A primary that gives up its last slot turns itself into a replica, which refuses this.
            with contextlib.suppress(redis.ResponseError):
                _command(node, "SETSLOT", slot, "NODE", self.id_of(target))
