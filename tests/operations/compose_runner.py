"""Runs the compose file's own commands, environments and health checks as plain processes.

Start it in new network and mount namespaces, with the resolved file and a scratch folder as arguments.
"""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import tidewire
from tests.harness.processes import TIDEWIRE, Process, clean_env, wait_until
from tests.harness.system import KEY, request
from tests.harness.viewers import watch

services, folder = json.loads(Path(sys.argv[1]).read_text())["services"], Path(sys.argv[2])
os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
(folder / "hosts").write_text(f"127.0.0.1 localhost {' '.join(services)}\n")
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
for mount in ({"source": folder / "hosts", "target": "/etc/hosts"}, *services["nginx"]["volumes"]):
    subprocess.run(["mount", "--bind", mount["source"], mount["target"]], check=True)

processes = [Process([*TIDEWIRE, "simulate"], folder, "simulator", port=8002)]
try:
    for name in ("redis", "api", "broadcaster", "worker", "worker", "nginx"):
        service = services[name]
        # Replicas share a host here, so only the first can have the metrics port.
        replica = any(process.log_path.stem == name for process in processes)
        command = service["command"][:-2] if replica else service["command"]
        processes.append(Process(command, folder, name, clean_env(**service.get("environment", {}))))
        check = service["healthcheck"]["test"][1:]
        wait_until(
            lambda check=check: subprocess.run(check, env=clean_env(), capture_output=True).returncode == 0,
            60,
            name,
        )
    with tidewire.Client("http://127.0.0.1:8080", KEY) as client:
        created = client.create(request(text="Through the front door."))
        print(asyncio.run(watch(created)).text)
finally:
    for process in processes:
        process.kill()
