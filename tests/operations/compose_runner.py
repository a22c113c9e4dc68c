"""Runs the compose file's own commands, environments and health checks as plain processes.

Start it in new network and mount namespaces, with the resolved file and a scratch folder as arguments.
"""

import asyncio
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psycopg

import tidewire
from tests.harness.postgres import as_unprivileged, postgres_program
from tests.harness.processes import TIDEWIRE, Process, clean_env, wait_until
from tests.harness.system import KEY, request
from tests.harness.viewers import watch

services, folder = json.loads(Path(sys.argv[1]).read_text())["services"], Path(sys.argv[2])
programs = [Path(sys.executable).parent, Path(postgres_program("postgres")).parent, os.environ["PATH"]]
os.environ["PATH"] = ":".join(map(str, programs))
(folder / "hosts").write_text(f"127.0.0.1 localhost {' '.join(services)}\n")
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
for mount in ({"source": folder / "hosts", "target": "/etc/hosts"}, *services["nginx"]["volumes"]):
    subprocess.run(["mount", "--bind", mount["source"], mount["target"]], check=True)


def start_postgres(service, home):
    """Set the database up as the image's entry point does, then run the service's command."""
    user, method = (service["environment"][f"POSTGRES_{name}"] for name in ("USER", "HOST_AUTH_METHOD"))
    unprivileged, env = as_unprivileged(home), clean_env(PGDATA=f"{home}/data", PGHOST=home)
    how = {"env": env, "cwd": "/", "check": True, "capture_output": True}
    initdb = ["initdb", "-U", user, f"--auth={method}", "--encoding=UTF8", "--locale=C", "--no-sync"]
    subprocess.run([*unprivileged, *initdb], **how)
    create = f"CREATE DATABASE {user}\n".encode()
    subprocess.run([*unprivileged, "postgres", "--single", "postgres"], input=create, **how)
    return Process([*unprivileged, *service["command"], "-k", home], folder, "postgres", env)


def start(name):
    service = services[name]
    if name == "postgres":
        return start_postgres(service, postgres_home.name)
    # Replicas share a host here, so only the first can have the metrics port.
    replica = any(process.log_path.stem == name for process in processes)
    command = service["command"][:-2] if replica else service["command"]
    return Process(command, folder, name, clean_env(**service.get("environment", {})))


postgres_home = tempfile.TemporaryDirectory(dir="/tmp")
processes = [Process([*TIDEWIRE, "simulate"], folder, "simulator", port=8002)]
try:
    for name in ("redis", "postgres", "api", "broadcaster", "worker", "worker", "nginx"):
        processes.append(start(name))
        check = services[name]["healthcheck"]["test"][1:]
        wait_until(
            lambda check=check: subprocess.run(check, env=clean_env(), capture_output=True).returncode == 0,
            60,
            name,
        )
    with tidewire.Client("http://127.0.0.1:8080", KEY) as client:
        created = client.create(request(text="Through the front door."))
        print(asyncio.run(watch(created)).text)
    with psycopg.connect(services["api"]["environment"]["TIDEWIRE_DATABASE_URL"], autocommit=True) as sql:
        wait_until(lambda: sql.execute("SELECT id FROM generations").fetchall() == [(created["id"],)])
finally:
    for process in reversed(processes):
        if process.log_path.stem == "postgres":
            process.signal(signal.SIGQUIT)  # it ends its children, which are outside its process group
            process.popen.wait()
        process.kill()
    postgres_home.cleanup()
