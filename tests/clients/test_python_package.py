"""The Python client as a guest in someone else's process: its package, its exit, forks, threads and loops."""

import asyncio
import copy
import json
import pickle
import sys
import textwrap
import zipfile
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

import tidewire
from tests.harness.processes import ROOT, clean_env, free_port, run
from tests.harness.system import KEY, request


async def python(system, code):
    """Run a script with every warning on. `slow` is a request whose answer never ends."""
    script = f"import asyncio, os, tidewire\nquick, slow = {request()}, {request(holds=[1])}\n"
    env = clean_env(TIDEWIRE_URL=system.url, TIDEWIRE_API_KEY=KEY)
    result = await run(sys.executable, "-W", "error", "-c", script + textwrap.dedent(code), env=env)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


async def test_the_light_wheel_holds_every_public_name_and_needs_only_httpx_and_orjson(tmp_path):
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    assert (await run(*command, cwd=ROOT / "clients/python")).returncode == 0
    (wheel,) = tmp_path.glob("tidewire_client-*.whl")
    with zipfile.ZipFile(wheel) as files:
        assert "tidewire/py.typed" in files.namelist()
        metadata = files.read(next(name for name in files.namelist() if name.endswith("METADATA"))).decode()
    needs = [line.split()[1] for line in metadata.splitlines() if line.startswith("Requires-Dist")]
    assert [need.partition("<")[0].partition(">")[0] for need in needs] == ["httpx", "orjson"]

    code = "import sys, tidewire; from tidewire import *; print(tidewire.__file__, *sys.modules)"
    where, *modules = (await run(sys.executable, "-c", code, env=clean_env(PYTHONPATH=wheel))).stdout.split()
    assert where.startswith(str(wheel))
    assert {"celery", "redis", "pydantic", "aiohttp", "tidewire_core"}.isdisjoint(modules)


def test_a_reply_has_attributes_and_is_still_a_dict(system):
    client = tidewire.Client(system.url, KEY)
    done = client.wait(client.create(request()).id)
    plain = client.request("GET", f"/v1/generations/{done.id}")
    assert done.ended and done.usage.output_tokens == done["usage"]["output_tokens"] > 0
    assert done == plain == json.loads(json.dumps(done)) and not hasattr(done, "misspelt")
    assert pickle.loads(pickle.dumps(done)).usage == copy.deepcopy(done).usage == plain["usage"]
    assert client.list(created_after=datetime.now(UTC) + timedelta(days=1)).data == []


@pytest.mark.parametrize(
    "code",
    [
        """
        client = tidewire.Client()
        updates = client.stream(id := client.create(slow).id)
        next(updates)
        print(client.cancel(id).status)
        """,
        """
        client = tidewire.AsyncClient()
        async def main():
            async for update in client.stream(id := (await client.create(slow)).id):
                break
            return (await client.cancel(id)).status
        asyncio.run(main())
        print(asyncio.run(main()))
        """,
        """
        async def main():
            global updates
            client = tidewire.AsyncClient()
            updates = client.stream(id := (await client.create(slow)).id)
            await anext(updates)
            print((await client.cancel(id)).status)
        asyncio.run(main())
        """,
        """
        async def main():
            client = tidewire.Client()
            for update in client.stream(id := client.create(slow).id):
                break
            print(client.cancel(id).status)
        asyncio.run(main())
        """,
    ],
    ids=["blocking", "async on two loops", "async with a stream left open", "blocking inside a loop"],
)
async def test_a_client_that_is_never_closed_exits_in_silence(system, code):
    assert await python(system, code) == "cancelled\n"


async def test_both_sides_of_a_fork_get_their_own_replies(system):
    code = """
        client = tidewire.Client()
        ids = [client.create(quick).id for _ in range(2)]
        child = os.fork()
        mine = ids[bool(child)]
        print(all(client.get(mine).id == mine for _ in range(50)), flush=True)
        if child:
            os.wait()
    """
    assert await python(system, code) == "True\nTrue\n"


def test_threads_share_a_client(system):
    client = tidewire.Client(system.url, KEY)

    def ask(number):
        *_, last = client.stream(client.create(request(text=f"Answer {number}")).id)
        return last.text

    with ThreadPoolExecutor(10) as pool:
        assert list(pool.map(ask, range(20))) == [f"Answer {number}" for number in range(20)]


async def test_more_streams_than_httpx_allows_by_default_are_open_at_once(system, api):
    client = tidewire.AsyncClient(system.url, KEY)
    created = await api.create(request(holds=[1]))
    streams = [client.stream(created["id"]) for _ in range(120)]
    await asyncio.gather(*map(anext, streams))
    assert (await client.cancel(created["id"])).status == "cancelled"
    await asyncio.gather(*(stream.aclose() for stream in streams))


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        (lambda url: tidewire.Client("localhost:8000", KEY), "http://"),
        (lambda url: tidewire.Client(url, "two\nlines"), "api_key"),
        (lambda url: tidewire.Client(url, KEY).delete_customer(" "), "blank"),
        (lambda url: tidewire.Client(url, KEY).list(customer=None), "customer"),
        (lambda url: tidewire.Client(url, KEY).create(request(), idempotency_key="a\nb"), "header"),
        (lambda url: tidewire.Client(url, KEY).request("GET", "/"), "base URL"),
        (lambda url: tidewire.Client(url, KEY).get(".."), "No such generation"),
    ],
)
def test_a_mistake_is_named_at_once(system, mistake, named):
    with pytest.raises(tidewire.TidewireError, match=named):
        mistake(system.url)


def test_a_wait_keeps_to_its_timeout_through_an_outage():
    with pytest.raises(TimeoutError):
        tidewire.Client(f"http://127.0.0.1:{free_port()}", KEY, retry_s=600).wait("gen_x", timeout=0.1)
