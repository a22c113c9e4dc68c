"""Metrics, status, Celery's own tools, several processes and rotation."""

import asyncio
import re
import sys
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.harness.processes import ROOT, TIDEWIRE, Process, eventually, free_port, run
from tests.harness.system import KEY, OTHER_KEY, SECRET, request
from tests.harness.viewers import View, watch

STALL = {"kind": "stall", "after_deltas": 4}


async def test_metrics_and_status_show_what_is_happening(own):
    system, api = own(workers=0, broadcasters=0)
    ports = [free_port() for _ in range(3)]
    system.add_api("--metrics-port", ports[0])
    system.add_broadcaster("--metrics-port", ports[1])
    system.add_worker("--metrics-port", ports[2], "--concurrency", "1")
    system.wait_ready()
    await api.run()
    failed = await api.run(request(faults=[{"status": 400}]), customer="ann")
    running = await api.create(request(faults=[STALL]))
    await api.speaking(running)
    await api.create()

    async def samples():
        pages = [(await api.get(f"http://127.0.0.1:{port}/metrics")).text for port in ports]
        found = [
            sample
            for page in pages
            for family in text_string_to_metric_families(page)
            for sample in family.samples
        ]
        return found, {
            (sample.name.removeprefix("tidewire_"), *sample.labels.values())
            for sample in found
            if sample.value
        }

    async def all_moved():
        return (await samples())[1] >= {
            *(
                ("queue_depth", "interactive"),
                ("queue_age_seconds", "interactive"),
                ("slots_in_use",),
                ("sockets",),
                ("viewers",),
            ),
            *(
                ("attempts_total", "completed"),
                ("attempts_total", "failed"),
                ("tokens_total", "output"),
                ("catch_ups_total",),
            ),
            *(
                ("time_to_first_token_seconds_count", "interactive"),
                ("frame_delay_seconds_count",),
                ("event_loop_lag_seconds_count",),
            ),
        }

    async with View().open(running):
        await eventually(all_moved)
        shown = (await run(*TIDEWIRE, "status", env=system.env())).stdout
    for expected in (
        "1 of 1 slots",
        "interactive 1 waiting",
        "Viewers: 1",
        f"{failed['id']}  invalid_request_error  tenant acme, customer ann",
    ):
        assert expected in shown
    shipped = "".join((ROOT / "deploy" / name).read_text() for name in ("alerts.yml", "autoscale.yml"))
    assert set(re.findall(r"tidewire_\w+", shipped)) <= {sample.name for sample in (await samples())[0]}


async def test_celery_inspect_and_flower_see_the_generation_but_not_its_prompt(own):
    system, api = own()
    running, port = await api.create(request(faults=[STALL])), free_port()
    await api.speaking(running)
    celery = [sys.executable, "-m", "celery", "-A", "tidewire_worker"]
    system.track(
        Process(
            [*celery, "flower", "--address=127.0.0.1", f"--port={port}"],
            system.folder,
            "flower",
            system.env(FLOWER_UNAUTHENTICATED_API="true"),
            port,
        )
    )

    async def inspected():
        active = await run(*celery, "inspect", "active", env=system.env(), cwd=system.folder)
        return running["id"] in active.stdout and active.stdout

    assert "tides" not in await eventually(inspected, 60)
    system.wait_ready()

    async def flower_saw_a_task():
        await api.run()
        return any(
            task["state"] == "SUCCESS"
            for task in (await api.ok("GET", f"http://127.0.0.1:{port}/api/tasks")).values()
        )

    await eventually(flower_saw_a_task)


async def test_each_service_runs_as_several_processes_that_stop_together(own):
    system, _ = own(workers=0, broadcasters=0)
    services = [
        add("--processes", "2") for add in (system.add_api, system.add_broadcaster, system.add_worker)
    ]
    try:
        await eventually(lambda: all(service.log.count(" ready") == 2 for service in services), 60)
        async with system.client(url=f"http://127.0.0.1:{services[0].port}") as api:
            made = [await api.create() for _ in range(8)]
            for generation, view in zip(made, await asyncio.gather(*map(watch, made)), strict=True):
                view.assert_equals(await api.ended(generation))
    finally:
        children = [child for service in services for child in psutil.Process(service.popen.pid).children()]
        for service in services:
            service.terminate()
        assert [await service.exited() for service in services] == [0] * 3
    assert len(children) == 6 and not any(child.is_running() for child in children)


async def test_old_and_new_keys_and_secrets_work_side_by_side_during_a_rotation(own):
    new_secret = SECRET[::-1]
    system, old = own(extra_secrets=new_secret, broadcasters=1)
    rotated = {"secret": new_secret, "extra_secrets": SECRET, "api_keys": f"acme:{KEY},acme:{OTHER_KEY}"}
    second = system.add_api(**rotated)
    system.add_broadcaster(**rotated)
    system.add_broadcaster(secret=new_secret, extra_secrets="")
    system.wait_ready()
    async with system.client(OTHER_KEY, f"http://127.0.0.1:{second.port}") as new:
        before, after = await old.run(), await new.run()
        assert (await new.fetch(before))["text"] == before["text"]
    for generation in (before, after):
        for number in (0, 1):
            (await watch(generation, system.socket_url(number))).assert_equals(generation)
    async with View().open(before, system.socket_url(2)) as retired:
        assert "authentication_error" in await retired.recv()


async def test_schemathesis_finds_no_server_error(own):
    system, _ = own(simulator_flags=["--rate", "0"])
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{system.url}/openapi.json",
        "-H",
        f"x-api-key: {KEY}",
    ]
    checks = "not_a_server_error,response_schema_conformance"
    flags = [
        "--checks",
        checks,
        "--max-examples",
        "15",
        "--seed",
        "1",
        "--phases",
        "coverage,fuzzing",
        "--exclude-path",
        "/v1/probe",
    ]
    result = await run(*command, *flags, cwd=system.folder, timeout=140)
    assert result.returncode == 0, result.stdout[-5000:]
