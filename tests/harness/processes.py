"""Start, signal and stop child processes."""

import asyncio
import contextlib
import inspect
import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import redis

ROOT = Path(__file__).parents[2]
TIDEWIRE = [sys.executable, "-m", "tidewire_cli"]

# A shell's background job ignores Ctrl-C. Children inherit that, but not a handler.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Below the ephemeral range, and apart for each test process, so that a stopped server's port stays free.
_BLOCK = 400


def _claim_ports():
    """A process owns a block of ports for as long as it listens on the first of them."""
    for first in range(10_000, 30_000, _BLOCK):
        with contextlib.suppress(OSError):
            return socket.create_server(("127.0.0.1", first)), range(first + 1, first + _BLOCK)
    raise RuntimeError("every block of ports is taken")


_claim, _block = _claim_ports()
_ports = itertools.cycle(_block)


def free_port():
    while True:
        port = next(_ports)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port


def clean_env(**settings):
    """The environment without anything that could point a child at a real service."""
    dropped = ("ANTHROPIC_", "AWS_", "GOOGLE_", "OTEL_", "OPENAI_", "TIDEWIRE_", "CELERY_")
    kept = {k: v for k, v in os.environ.items() if not k.startswith(dropped) and "proxy" not in k.lower()}
    kept |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
    return kept | {name: str(value) for name, value in settings.items()}


def wait_until(condition, timeout=30, what=None):
    give_up = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < give_up, f"timed out waiting for {what or condition}"
        time.sleep(0.03)
    return value


async def eventually(condition, timeout=30, what=None):
    give_up = time.monotonic() + timeout
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < give_up, f"timed out waiting for {what or condition}"
        await asyncio.sleep(0.03)


def accepts(port, host="127.0.0.1"):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


class Process:
    def __init__(self, command, folder, name, env=None, port=None, ready=None):
        self.command, self.folder, self.port, self.ready_text = [*map(str, command)], folder, port, ready
        self.env = env or clean_env()
        self.log_path = folder / f"{name}.log"
        self.start()

    def start(self):
        with self.log_path.open("ab") as log:
            self._log_start = log.tell()
            self.popen = subprocess.Popen(
                self.command, env=self.env, cwd=self.folder, stdout=log, stderr=log, process_group=0
            )
        return self

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def is_ready(self):
        assert self.popen.poll() is None, f"{self.command} exited:\n{self.log}"
        if self.ready_text:
            return self.ready_text.encode() in self.log_path.read_bytes()[self._log_start :]
        return accepts(self.port)

    def wait_ready(self):
        wait_until(self.is_ready, 60, self.command)
        return self

    def signal(self, number):
        self.popen.send_signal(number)

    def freeze(self):
        self.signal(signal.SIGSTOP)

    def thaw(self):
        self.signal(signal.SIGCONT)

    def terminate(self):
        self.signal(signal.SIGTERM)

    async def exited(self, timeout=30):
        await eventually(lambda: self.popen.poll() is not None, timeout, "the process to exit")
        return self.popen.returncode

    def kill(self):
        if self.popen.poll() is None:
            os.killpg(self.popen.pid, signal.SIGKILL)
            self.popen.wait()


class Redis(Process):
    def __init__(self, folder, *flags, name="redis"):
        port, self.data = free_port(), folder / name
        self.data.mkdir()
        installed = shutil.which("redis-server") or shutil.which("valkey-server")
        server = os.environ.get("TEST_REDIS_SERVER", installed)
        durable = [
            "--appendonly",
            "yes",
            "--appendfsync",
            "always",
            "--save",
            "",
            "--repl-diskless-sync-delay",
            0,
            "--dir",
            self.data,
        ]
        super().__init__(
            [server, "--port", port, "--bind", "127.0.0.1", *durable, *flags], folder, name, port=port
        )
        self.url = f"redis://127.0.0.1:{port}/0"
        self.client = redis.Redis(port=port, host="127.0.0.1", protocol=2)

    @property
    def aof(self):
        return max(self.data.glob("appendonlydir/*.incr.aof"), key=lambda path: path.stat().st_mtime)

    async def answering(self):
        def answers():
            with contextlib.suppress(redis.RedisError):
                return self.client.ping()

        await eventually(answers)

    def crash_back_to(self, size):
        """Come back without the writes made since the append-only file had this size."""
        self.kill()
        os.truncate(self.aof, size)
        self.start().wait_ready()


def program(name):
    """The path of a program that only some tests need. CI installs them all."""
    path = shutil.which(name)
    if not path and not os.environ.get("CI"):
        pytest.skip(f"{name} isn't installed")
    assert path, f"{name} isn't installed"
    return path


async def run(*command, env=None, cwd=None, timeout=100):
    """Run a command to its end, without blocking the event loop."""
    how = {"env": env or clean_env(), "cwd": cwd, "timeout": timeout, "capture_output": True, "text": True}
    return await asyncio.to_thread(subprocess.run, [*map(str, command)], stdin=subprocess.DEVNULL, **how)
