"""A real PostgreSQL on loopback, for tests and benchmarks.

with Postgres(folder).wait_ready() as postgres:
    url = postgres.new_database()
"""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil
import psycopg

from tests.harness.processes import Process, clean_env, free_port, program

USER = "tidewire"


def postgres_program(name):
    """Debian keeps the server's programs off the PATH, in a folder for each version."""
    installed = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), key=lambda p: float(p.parts[-3]))
    return str(installed[-1]) if installed else program(name)


def as_unprivileged(folder):
    """PostgreSQL refuses to run as root. Returns the words that start a command as the folder's owner."""
    if os.geteuid() != 0:
        return []
    shutil.chown(folder, "nobody", "nogroup")
    return ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]


class Postgres(Process):
    """`settings` are the server's own, such as `max_connections=20`. After `kill`, `start` recovers it."""

    def __init__(self, folder, name="postgres", **settings):
        # The data can't be under `folder`, which only its owner may enter.
        self._home = tempfile.TemporaryDirectory(prefix="tidewire-postgres-", dir="/tmp")
        self.data = Path(self._home.name) / "data"
        self._names = itertools.count()
        unprivileged = as_unprivileged(self._home.name)
        initdb = [postgres_program("initdb"), "-D", self.data, "-U", USER, "--auth=trust", "--no-sync"]
        subprocess.run(
            [*unprivileged, *initdb, "--encoding=UTF8", "--locale=C"],
            cwd="/",
            env=clean_env(),
            check=True,
            capture_output=True,
        )
        port = free_port()
        settings = {
            "port": port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "dynamic_shared_memory_type": "mmap",
            **settings,
        }
        flags = [f"--{setting}={value}" for setting, value in settings.items()]
        command = [*unprivileged, postgres_program("postgres"), "-D", self.data, *flags]
        super().__init__(command, folder, name, port=port, ready="ready to accept connections")
        self.url = f"postgresql://{USER}@127.0.0.1:{port}/postgres"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._home.cleanup()

    def new_database(self):
        """The URL of an empty database."""
        name = f"tidewire_{next(self._names)}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url.removesuffix("postgres") + name

    def new_schema(self):
        """A URL whose tables go in an empty schema, which is quicker to make and remove than a database."""
        name = f"tidewire_{next(self._names)}"
        self.execute(f"CREATE SCHEMA {name}")
        return f"{self.url}?options=-csearch_path%3D{name}"

    def execute(self, statement, url=None):
        """Run one statement, and return its rows."""
        with psycopg.connect(url or self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def _signal_all(self, number):
        """Each of the server's children leads its own process group, so they are signalled one by one."""
        self.signal(signal.SIGSTOP)  # so that it starts no more of them
        for child in psutil.Process(self.popen.pid).children():
            with contextlib.suppress(psutil.NoSuchProcess):
                child.send_signal(number)
        self.signal(number)

    def freeze(self):
        self._signal_all(signal.SIGSTOP)

    def thaw(self):
        self._signal_all(signal.SIGCONT)

    def kill(self):
        if self.popen.poll() is not None:
            return
        self._signal_all(signal.SIGKILL)
        self.popen.wait()
        # A killed server leaves its System V memory segment behind. Its lock file has the id.
        with contextlib.suppress(FileNotFoundError, IndexError):
            segment = (self.data / "postmaster.pid").read_text().splitlines()[6].split()[1]
            subprocess.run(["ipcrm", "-m", segment], capture_output=True)
