"""The shipped nginx configuration and compose file."""

import asyncio
import json
import os
import sys

import pytest

from tests.browser.nginx import front_door
from tests.harness.processes import ROOT, TIDEWIRE, clean_env, eventually, free_port, program, run
from tests.harness.system import KEY, SECRET, request
from tests.harness.viewers import View, watch, watch_sse

TEXT = "The tide comes in, and the tide goes out again. " * 6


async def test_frames_come_one_by_one_through_nginx_and_doctor_catches_a_proxy_that_buffers(own):
    port, other = free_port(), free_port()
    system, _ = own(public_url=f"http://127.0.0.1:{port}", ws_url=f"ws://127.0.0.1:{port}")
    nginx = front_door(system, port)
    async with system.client(url=system.settings["public_url"]) as api:
        # It never ends, so no frame can be arriving just because the response is over.
        created = await api.create(
            request(text=TEXT, rate=10, faults=[{"kind": "stall", "after_deltas": 9}], delta_chars=5)
        )
        views = [View(), View()]
        viewers = asyncio.gather(
            watch(created, view=views[0]),
            watch_sse(api, created, views[1], headers={"accept-encoding": "gzip"}),
        )
        await eventually(lambda: all(view.text == TEXT[:45] for view in views))
        done = await api.cancel(created)
    for view in await viewers:
        view.assert_equals(done)
    await eventually(lambda: "/events" in nginx.log and "/v1/ws" in nginx.log)
    assert created["token"] not in nginx.log

    healthy = await run(*TIDEWIRE, "doctor", env=system.env())
    assert healthy.returncode == 0, healthy.stdout
    buffering = "proxy_buffering on; proxy_ignore_headers X-Accel-Buffering; gzip on; gzip_types *;"
    front_door(
        system, other, lambda text: text.replace("proxy_buffering off;", "").replace("gzip off;", buffering)
    )
    system.workers[0].terminate()
    await system.workers[0].exited()
    system.redis.client.config_set("maxmemory-policy", "allkeys-lru")
    sick = await run(*TIDEWIRE, "doctor", env=system.env(public_url=f"http://127.0.0.1:{other}"))
    assert sick.returncode == 1
    assert [line.split()[1] for line in sick.stdout.splitlines() if line.startswith("FAIL")] == [
        "redis",
        "workers",
        "sse",
    ]


async def resolve_compose(**variables):
    command = [
        program("docker-compose"),
        "--env-file",
        os.devnull,
        "-f",
        ROOT / "docker-compose.yml",
        "config",
        "--format",
        "json",
    ]
    return await run(*command, env=clean_env(**variables))


async def test_the_compose_file_has_no_default_secrets_and_its_commands_run(tmp_path):
    assert "TIDEWIRE_" in (await resolve_compose()).stderr
    secrets = {"TIDEWIRE_API_KEYS": f"acme:{KEY}", "TIDEWIRE_SECRET": SECRET}
    resolved = await resolve_compose(**secrets, TIDEWIRE_UPSTREAM_URL="http://127.0.0.1:8002")
    assert [
        name for name, service in json.loads(resolved.stdout)["services"].items() if "ports" in service
    ] == ["nginx"]

    program("nginx")
    if sys.platform != "linux" or os.geteuid() != 0:
        pytest.skip("namespaces need root on Linux")
    (tmp_path / "compose.json").write_text(resolved.stdout)
    runner = [sys.executable, "-m", "tests.operations.compose_runner", tmp_path / "compose.json", tmp_path]
    result = await run("unshare", "--net", "--mount", *runner, cwd=ROOT)
    assert result.stdout == "Through the front door.\n", result.stderr[-3000:]
