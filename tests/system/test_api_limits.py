"""What the API refuses, and what it keeps within bounds."""

import asyncio
import contextlib
import json
import uuid
from datetime import datetime, timedelta, timezone

import pytest

from tests.harness.system import request


async def test_every_route_refuses_an_unknown_parameter_by_name(api):
    paths = (await api.ok("GET", "/openapi.json"))["paths"]
    routes = [(method, path) for path in paths if path.startswith("/v1/") for method in paths[path]]
    assert len(routes) > 12
    for method, path in routes:
        response = await api.request(method, path.replace("{", "").replace("}", "") + "?custmer=a")
        assert response.status_code == 400 and "custmer" in response.text, (method, path)


@pytest.mark.parametrize("query", ["customer=a&customer=b", "customer=", "customer=%20", "status="])
async def test_a_filter_that_is_blank_or_given_twice_is_refused(api, query):
    response = await api.get(f"/v1/generations?{query}")
    assert response.status_code == 400 and query.partition("=")[0] in response.text


async def test_the_list_goes_on_after_an_id_that_was_just_deleted(api):
    group = uuid.uuid4().hex
    made = [(await api.run(group=group))["id"] for _ in range(3)]
    seen, params = [], {"group": group, "limit": 1}
    while page := (await api.ok("GET", "/v1/generations", params=params))["data"]:
        seen.append(page[0]["id"])
        await api.delete(f"/v1/generations/{seen[-1]}")
        params["after"] = seen[-1]
    assert seen == made[::-1]


async def test_a_page_stays_within_16_mib_whatever_makes_its_items_large(api):
    name, filler = uuid.uuid4().hex, "x" * 65_000
    await api.ok("PUT", f"/v1/customers/{name}/limits", {"max_concurrent": 0})
    for _ in range(135):
        await api.create(customer=name, group=name, metadata=filler, display=filler, retention=1)
    response = await api.get("/v1/generations", params={"group": name, "limit": 1000})
    await api.ok("POST", f"/v1/groups/{name}/cancel")
    assert 15 * 2**20 < len(response.content) <= 16 * 2**20
    assert response.json()["has_more"]


@pytest.fixture(scope="module")
def strict(system):
    """A second API, with low limits."""
    limits = {"max_body_bytes": 1_000_000, "max_body_bytes_in_flight": 1_000_000, "handshake_timeout_s": 1}
    process = system.add_api(**limits, retention_s=77).wait_ready()
    yield process
    process.kill()


@pytest.fixture
async def strict_api(system, strict):
    async with system.client(url=f"http://127.0.0.1:{strict.port}") as client:
        yield client


async def test_a_large_body_waits_for_room_and_a_small_one_does_not(strict_api):
    body = json.dumps({"request": request(extra={"system": "x" * 600_000})}).encode()
    begun, go_on = asyncio.Event(), asyncio.Event()

    async def slowly():
        yield body[:-1]
        begun.set()
        await go_on.wait()
        yield body[-1:]

    first = asyncio.create_task(strict_api.post("/v1/generations", content=slowly()))
    await begun.wait()
    await strict_api.run()
    second = asyncio.create_task(strict_api.post("/v1/generations", content=body))
    await strict_api.run()
    _, waiting = await asyncio.wait([second], timeout=1)
    go_on.set()
    assert [(await first).status_code, (await second).status_code, waiting] == [202, 202, {second}]


async def test_the_default_retention_is_a_setting(strict_api):
    assert (await strict_api.run())["retention"] == 77
    assert (await strict_api.run(retention=7 * 86_400))["retention"] == 7 * 86_400


@pytest.mark.parametrize("unfinished", [b"x: slow", b"x: " + b"y" * 70_000], ids=["slow", "large"])
async def test_headers_are_limited_on_a_connections_later_requests_too(system, strict, unfinished):
    # Only the size can cut the large ones within the wait below, since that API allows 10 s.
    port = strict.port if len(unfinished) < 100 else system.apis[0].port
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(b"GET /healthz HTTP/1.1\r\nhost: x\r\n\r\n")
    await reader.readuntil(b"}")
    writer.write(b"GET /healthz HTTP/1.1\r\n" + unfinished)
    with contextlib.suppress(ConnectionResetError):
        assert await asyncio.wait_for(reader.read(), 8) == b""
    writer.close()


async def test_the_list_filters_by_time_as_people_write_it(api):
    group = uuid.uuid4().hex
    first, second, third = [await api.run(group=group) for _ in range(3)]

    async def listed(query):
        page = await api.ok("GET", f"/v1/generations?group={group}&{query}")
        return [generation["id"] for generation in page["data"]]

    in_paris = datetime.fromisoformat(first["created_at"]).astimezone(timezone(timedelta(hours=1)))
    for time in (first["created_at"], in_paris.isoformat(), in_paris.isoformat(" ")):
        assert await listed(f"created_after={time}") == [third["id"], second["id"]]
        assert await listed(f"created_after={time}&created_before={third['created_at']}") == [second["id"]]
    assert await listed(f"created_before={third['created_at']}&after={second['id']}") == [first["id"]]
    assert len(await listed("created_after=2020-01-01&created_before=9999-12-31")) == 3
    assert await listed("created_before=1960-01-01") == []
    for unclear in ("2027-01-04T14:02", "yesterday", "20270104", "2027"):
        refused = await api.get("/v1/generations", params={"created_after": unclear})
        assert refused.status_code == 400 and "created_after" in refused.text
