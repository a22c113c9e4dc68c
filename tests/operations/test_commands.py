"""The `tidewire` command."""

import asyncio
import json
import re
import signal
import sys

import httpx
import psutil
import pytest

from tests.harness.processes import ROOT, TIDEWIRE, Process, clean_env, eventually, free_port, run
from tests.harness.system import KEY, SECRET, request
from tests.harness.viewers import watch
from tidewire_core.service.settings import load_settings


def as_client(system):
    return clean_env(TIDEWIRE_URL=system.url, TIDEWIRE_API_KEY=KEY)


async def test_dev_runs_from_a_wheel_keeps_its_data_and_stops_every_child(tmp_path):
    built = await run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    assert built.returncode == 0, built.stderr
    await run(sys.executable, "-m", "zipfile", "-e", next(tmp_path.glob("*.whl")), tmp_path / "site")
    port = free_port()
    # It must use the simulator and its own Redis, whatever it is told.
    decoys = {
        "TIDEWIRE_UPSTREAM_URL": f"http://127.0.0.1:{free_port()}",
        "TIDEWIRE_REDIS_URL": f"redis://127.0.0.1:{free_port()}",
    }
    env = clean_env(XDG_STATE_HOME=tmp_path, PYTHONPATH=tmp_path / "site")
    dev = Process([*TIDEWIRE, "dev", "--port", port], tmp_path, "dev", env | decoys, ready="Ctrl-C")
    try:
        curl = re.search(r"curl .*", dev.wait_ready().log)[0]
        created = json.loads((await run("sh", "-c", curl)).stdout)
        asked = await run(*TIDEWIRE, "ask", "Tides?", "--tool", "tide_times", env=env)
        assert asked.returncode == 0 and asked.stderr == "[simulated output]\n[Checking the tide tables…]\n"
        assert asked.stdout.endswith((await watch(created)).text + "\n")
        async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http:
            for path in ("/", "/static/playground.js", "/static/client/index.js", "/openapi.json"):
                assert (await http.get(path)).is_success
            assert (
                await http.get("/playground.json", headers={"host": "rebound.example"})
            ).status_code == 403
        children = psutil.Process(dev.popen.pid).children(recursive=True)
        dev.signal(signal.SIGINT)
        assert (
            await dev.exited() == 0
            and len(children) == 5
            and not any(child.is_running() for child in children)
        )
        assert "Traceback" not in dev.log

        dev.start().wait_ready()
        assert "simulated answer" in (await run(*TIDEWIRE, "watch", created["id"], env=env)).stdout
    finally:
        dev.terminate()
        await dev.exited()


@pytest.mark.parametrize(
    ("command", "settings", "named"),
    [
        ("api", {"TIDEWIRE_SECRET": SECRET}, "TIDEWIRE_API_KEYS"),
        ("api", {"TIDEWIRE_SECRET": SECRET, "TIDEWIRE_API_KEYS": "acme:too-short"}, "TIDEWIRE_API_KEYS"),
        ("broadcaster", {}, "TIDEWIRE_SECRET"),
        ("broadcaster", {"TIDEWIRE_SECRET": "too-short"}, "TIDEWIRE_SECRET"),
        ("worker", {}, "ANTHROPIC_API_KEY"),
        ("worker", {"TIDEWIRE_WINDOW_MS": "50"}, "TIDEWIRE_WINDOW_MS"),
        (
            "worker",
            {"TIDEWIRE_UPSTREAM_URL": "http://127.0.0.1:1", "TIDEWIRE_TOOLS": "absent"},
            "TIDEWIRE_TOOLS",
        ),
        ("dev", {"PATH": ""}, "apt-get install redis-server"),
    ],
)
async def test_a_service_that_is_set_up_wrongly_refuses_to_start_and_says_why(
    tmp_path, command, settings, named
):
    result = await run(*TIDEWIRE, command, env=clean_env(**settings), cwd=tmp_path)
    assert result.returncode == 2 and named in result.stderr
    assert "too-short" not in result.stderr and "Traceback" not in result.stderr


def test_a_dot_env_file_is_read_as_people_save_it(tmp_path, monkeypatch):
    lines = [
        f"TIDEWIRE_API_KEYS = acme : {KEY} , ",
        f'export TIDEWIRE_SECRET="{SECRET}"  # signs',
        "TIDEWIRE_PREFIX=",
        "OTHER=1",
    ]
    (tmp_path / ".env").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.environ", {})
    settings = load_settings()
    assert (settings.tenant_of_key, settings.secret, settings.prefix) == ({KEY: "acme"}, SECRET, "tidewire")


async def test_watch_prints_text_once_and_lets_none_of_it_drive_the_terminal(api, system):
    body = request(
        text="a\x1b]0;title\x07b\r\n" * 9, delta_chars=5, faults=[{"kind": "cut", "after_deltas": 3}]
    )
    done = await api.run(body, on_interrupt="restart")
    assert (
        await run(*TIDEWIRE, "watch", done["id"], env=as_client(system))
    ).stdout == "a\ufffd]0;title\ufffdb\n" * 9
    failed = await run(
        *TIDEWIRE, "watch", (await api.run(request(faults=[{"status": 400}])))["id"], env=as_client(system)
    )
    assert failed.returncode == 1 and "failed" in failed.stderr


async def test_watch_prints_text_that_the_locale_cannot_encode(api, system):
    done = await api.run(request(text="tide 潮"))
    watched = await run(*TIDEWIRE, "watch", done["id"], env=as_client(system) | {"PYTHONIOENCODING": "ascii"})
    assert (watched.returncode, watched.stdout) == (0, "tide \\u6f6e\n")


def write_requests(path, bodies):
    lines = [json.dumps({"custom_id": f"line-{n}", "params": body}) for n, body in enumerate(bodies)]
    path.write_bytes("\r\n\r\n".join(lines).encode("utf-8-sig"))
    return [*TIDEWIRE, "submit", path, "--output", path.with_suffix(".out")]


def results(path):
    return [json.loads(line) for line in path.with_suffix(".out").read_text().splitlines()]


async def test_submit_resumes_after_ctrl_c_and_pays_for_nothing_twice(api, system, tmp_path):
    path = tmp_path / "resumed.jsonl"
    bodies = [request(text=f"Answer {n}", holds=[0] * (n == 39), delay=0.1) for n in range(40)]
    await api.ok("PUT", "/v1/customers/submitter/limits", {"max_queued": 6})
    command = [*write_requests(path, bodies), "--window", "8", "--customer", "submitter"]
    first = system.track(Process(command, tmp_path, "submit", as_client(system)))
    await eventually(lambda: path.with_suffix(".out").exists() and path.with_suffix(".out").read_text())
    first.signal(signal.SIGINT)
    assert await first.exited() != 0 and len(results(path)) < 40
    await api.release({"request": bodies[39]})
    with path.with_suffix(".out").open("a") as output:
        output.write('{"custom_id":"line-39","resu')
    assert (await run(*command, env=as_client(system))).returncode == 0
    assert sorted((r["custom_id"], r["text"]) for r in results(path)) == sorted(
        (f"line-{n}", f"Answer {n}") for n in range(40)
    )
    assert {
        len(seen) for seen in await asyncio.gather(*(api.upstream({"request": body}) for body in bodies))
    } == {1}


async def test_submit_fails_unless_all_completed_and_can_retry_through_batches(system, tmp_path):
    path = tmp_path / "mixed.jsonl"
    command = [*write_requests(path, [request(), request(faults=[{"status": 400}])]), "--priority", "batch"]
    assert (await run(*command, env=as_client(system))).returncode == 1
    assert sorted(line["result"]["type"] for line in results(path)) == ["errored", "succeeded"]
    path.with_suffix(".out").chmod(0o600)
    assert (await run(*command, "--retry-failed", env=as_client(system))).returncode == 0
    assert path.with_suffix(".out").stat().st_mode & 0o777 == 0o600
    assert [line["usage"]["batch"] for line in results(path)] == [True, True]


async def test_submit_names_bad_lines_before_sending_anything(api, system, tmp_path):
    path, good = tmp_path / "bad.jsonl", request()
    command = write_requests(path, [good, {"model": "m", "messages": []}])
    with path.open("a") as file:
        file.write("\n{oops\r" + json.dumps({"custom_id": "line-0", "params": good}) + "\n[]")
    result = await run(*command, env=as_client(system))
    assert result.returncode == 2 and await api.upstream({"request": good}) == []
    assert re.findall(r"line (\d): (\S+)", result.stderr) == [
        ("3", "params.max_tokens:"),
        ("4", "not"),
        ("5", "custom_id:"),
        ("6", "this"),
    ]
