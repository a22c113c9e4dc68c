"""A whole Tidewire, as separate processes."""

import base64
import itertools
import re
import uuid

import httpx

from tests.harness.processes import ROOT, TIDEWIRE, Process, Redis, clean_env, eventually, free_port
from tests.harness.proxy import Proxy
from tests.harness.redis_cluster import RedisCluster

KEY = "key-of-the-first-tenant-0123456789abcdef"
OTHER_KEY = "key-of-the-other-tenant-0123456789abcdef"
SECRET = "secret-for-viewer-tokens-0123456789abcdef"
WEBHOOK_SECRET = "whsec_" + base64.b64encode(b"secret-for-webhooks-0123456789").decode()
NEW_MODEL, OLD_MODEL = "claude-sonnet-5-6", "claude-haiku-4-5"
STREAMS = ROOT.parent / "shared" / "claude-streams"
ENDED = ("completed", "failed", "cancelled")


def request(*, model=NEW_MODEL, extra=None, **script):
    """A Messages body that tells the simulator what to do: by default, 20 words at once."""
    script = {
        "key": uuid.uuid4().hex,
        "rate": 0,
        **({} if "text" in script else {"words": 20, "delta_chars": 12}),
        **script,
    }
    messages = [{"role": "user", "content": "Tell me about the tides."}]
    return {
        "model": model,
        "max_tokens": 1_000_000,
        "messages": messages,
        "simulate": script,
        **(extra or {}),
    }


class System:
    """Settings are given in lower case, without their prefix.

    With `primaries`, the data is in a Redis Cluster, and `redis` is only the broker.
    """

    def __init__(
        self,
        folder,
        *,
        proxied=False,
        primaries=0,
        replicas=0,
        redis_flags=(),
        simulator_flags=(),
        command=TIDEWIRE,
        **settings,
    ):
        self.folder, self.command = folder, command
        self.processes, self.proxies = [], []
        self.apis, self.broadcasters, self.workers = [], [], []
        self._names = itertools.count()
        self.redis = self.track(Redis(folder, *redis_flags))
        self.cluster = RedisCluster(self, primaries, replicas) if primaries else None
        self.simulator = self.add_simulator(*simulator_flags)
        self.proxy = self.add_proxy() if proxied else None
        self._socket_port = free_port()
        self.settings = {
            "redis_url": (self.proxy or self.redis).url,
            "api_keys": f"acme:{KEY},other:{OTHER_KEY}",
            "secret": SECRET,
            "ws_url": f"ws://127.0.0.1:{self._socket_port}",
            "upstream_url": self.simulator.url,
            **({"redis_url": self.cluster.url, "broker_url": self.redis.url} if self.cluster else {}),
            **settings,
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self.processes):
            process.kill()
        for proxy in self.proxies:
            proxy.close()

    def track(self, process):
        self.processes.append(process)
        return process

    def env(self, **settings):
        named = {
            f"TIDEWIRE_{name.upper()}" if name.islower() else name: v
            for name, v in (self.settings | settings).items()
        }
        return clean_env(**{"PYTHONPATH": ROOT} | named)

    def add_proxy(self, port=None):
        self.proxies.append(Proxy(port or self.redis.port))
        return self.proxies[-1]

    def add_simulator(self, *flags):
        port = free_port()
        command = [*TIDEWIRE, "simulate", "--port", port, *flags]
        simulator = self.track(Process(command, self.folder, f"simulator-{next(self._names)}", port=port))
        simulator.url = f"http{'s' if '--certificate' in flags else ''}://127.0.0.1:{port}"
        return simulator

    def _add(self, service, flags, settings, port=None):
        command = [*self.command, service, *(["--port", port] if port else []), *flags]
        name = f"{service}-{next(self._names)}"
        process = self.track(
            Process(command, self.folder, name, self.env(**settings), port, f"{service} ready")
        )
        getattr(self, f"{service}s").append(process)
        return process

    def add_api(self, *flags, **settings):
        return self._add("api", flags, settings, free_port())

    def add_broadcaster(self, *flags, **settings):
        return self._add(
            "broadcaster", flags, settings, free_port() if self.broadcasters else self._socket_port
        )

    def add_worker(self, *flags, **settings):
        return self._add("worker", flags, settings)

    def start(self, *, workers=1, broadcasters=1, worker_flags=()):
        self.redis.wait_ready()
        self.add_api()
        for _ in range(broadcasters):
            self.add_broadcaster()
        for _ in range(workers):
            self.add_worker(*worker_flags)
        return self.wait_ready()

    def wait_ready(self):
        for process in self.processes:
            if process.popen.poll() is None or process.popen.returncode > 0:
                process.wait_ready()
        return self

    @property
    def url(self):
        return f"http://127.0.0.1:{self.apis[0].port}"

    def socket_url(self, number=0):
        return f"ws://127.0.0.1:{self.broadcasters[number].port}/v1/ws"

    def client(self, key=KEY, url=None):
        return Api(self, key, url or self.url)

    def logs(self):
        return "\n".join(process.log for process in (*self.apis, *self.broadcasters, *self.workers))

    def crashes(self):
        """Tracebacks in the services' logs, other than Celery's warnings about a lost connection."""
        lines = self.logs().splitlines()
        return [line[-1500:] for line in lines if "Traceback" in line and '"level": "warning"' not in line]

    def busy_keys(self):
        """Keys that should exist only while some generation is unfinished."""
        kinds = (
            "lane",
            "parked",
            "parked-customers",
            "slot-line",
            "outbox",
            "delayed",
            "deadlines",
            "depths",
            "offered",
            "holds",
            "leases",
            "unwatched",
            "account",
            "members",
            "upload",
            "batch",
        )
        servers = self.cluster.primaries() if self.cluster else [self.redis]
        keys = (key for server in servers for key in server.client.scan_iter(count=5000))
        return sorted(key for key in keys if re.sub(r"\{\d+\}:", "", key.decode()).split(":")[1] in kinds)


class Api(httpx.AsyncClient):
    def __init__(self, system, key, url):
        headers = {"authorization": f"Bearer {key}"} if key else {}
        limits = httpx.Limits(max_connections=50)
        super().__init__(
            base_url=url, headers=headers, timeout=90, trust_env=False, limits=limits, verify=False
        )
        self.system = system

    async def ok(self, method, path, body=None, **how):
        response = await self.request(method, path, json=body, **how)
        assert response.is_success, response.text
        return response.json()

    async def create(self, body=None, headers=None, **options):
        body = body or request()
        created = await self.ok("POST", "/v1/generations", {"request": body, **options}, headers=headers)
        return created | {"request": body}

    async def fetch(self, generation, **params):
        return await self.ok("GET", f"/v1/generations/{generation['id']}", params=params)

    async def ended(self, generation):
        for _ in range(2):
            if (result := await self.fetch(generation, wait=60))["status"] in ENDED:
                return result
        raise AssertionError(result)

    async def run(self, body=None, **options):
        created = await self.create(body, **options)
        return created | await self.ended(created)

    async def cancel(self, generation):
        return await self.ok("POST", f"/v1/generations/{generation['id']}/cancel")

    async def until(self, generation, condition):
        async def check():
            current = await self.fetch(generation)
            return current if condition(current) else None

        return await eventually(check)

    async def speaking(self, generation):
        return await self.until(generation, lambda current: current["text"])

    async def upstream(self, generation=None, simulator=None):
        """The simulator's log of the requests made for a generation, or of all."""
        params = {"key": generation["request"]["simulate"]["key"]} if generation else {}
        return await self.ok(
            "GET", f"{(simulator or self.system.simulator).url}/simulator/requests", params=params
        )

    async def release(self, *generations):
        """Open the next of each one's `holds`."""
        for generation in generations:
            params = {"key": generation["request"]["simulate"]["key"]}
            await self.ok("POST", f"{self.system.simulator.url}/simulator/release", params=params)

    async def assert_history_is_accepted(self, generation):
        body = generation["request"]
        messages = [*body["messages"], *generation["history"]]
        if generation["stop_reason"] == "tool_use":
            answered = {b.get("tool_use_id") for b in messages[-1]["content"]}
            calls = [
                b["id"]
                for b in generation["message"]["content"]
                if b["type"] == "tool_use" and b["id"] not in answered
            ]
            messages.append(
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id} for id in calls]}
            )
        messages.append({"role": "user", "content": "Go on."})
        await self.ok(
            "POST", f"{self.system.simulator.url}/v1/messages", {**body, "messages": messages, "simulate": {}}
        )
