"""Creating, reading, cancelling and deleting, over HTTP."""

import asyncio
import json
from datetime import datetime

import pytest

from tests.harness.processes import ROOT, eventually
from tests.harness.system import KEY, OTHER_KEY, SECRET, request
from tests.harness.viewers import View, send, watch

SLOW = {"words": 20_000, "rate": 50}


async def test_a_generation_runs_to_its_end_with_nobody_watching(api):
    done = await api.run(request(text="High water at noon."), metadata={"a": 1}, display="When?")
    assert (done["status"], done["text"], done["stop_reason"]) == (
        "completed",
        "High water at noon.",
        "end_turn",
    )
    assert done["history"] == [{"role": "assistant", "content": [{"type": "text", "text": done["text"]}]}]
    assert (done["metadata"], done["display"], done["on_interrupt"]) == ({"a": 1}, "When?", "fail")
    assert done["usage"]["output_tokens"] == done["message"]["usage"]["output_tokens"] > 0
    assert not done["usage"]["estimated"]
    assert done["attempts"][0]["request_id"] == (await api.upstream(done))[0]["request_id"]
    kept = datetime.fromisoformat(done["expires_at"]) - datetime.fromisoformat(done["ended_at"])
    assert kept.days == 7


@pytest.mark.parametrize("size", [0, 50_000])
async def test_the_request_reaches_upstream_exactly_as_sent(api, size):
    odd = '{"n": 123456789012345678901234567890, "f": 1.10, "big": 1e400, "s": "\\ud83d é"}'
    body = request(extra={"system": "x" * size})
    raw = '\ufeff {\r\n"request": ' + json.dumps(body)[:-1] + f', "stream": false, "odd": {odd}' + "}}\r\n"
    headers = {"anthropic-version": "2026-10-21", "anthropic-beta": "one,two"}
    created = (await api.post("/v1/generations", content=raw.encode(), headers=headers)).json()
    assert (await api.ended(created))["status"] == "completed"
    (seen,) = await api.upstream({"request": body})
    assert odd in seen["body"]
    assert json.loads(seen["body"])["stream"] is True and seen["body"].count('"stream"') == 1
    assert seen["headers"] == headers


async def test_a_running_generation_shows_its_partial_message(api):
    created = await api.create(request(**SLOW))
    running = await api.speaking(created)
    assert running["status"] == "in_progress" and running["message"]["content"][0]["text"] == running["text"]
    assert (await api.fetch(created, wait=0.2))["status"] == "in_progress"
    assert (await api.cancel(created))["text"].startswith(running["text"])


async def test_simultaneous_repeats_of_an_idempotency_key_make_one_generation(api, system):
    body = request()
    headers = {"idempotency-key": body["simulate"]["key"]}
    created = await asyncio.gather(*(api.create(body, headers) for _ in range(20)))
    assert len({generation["id"] for generation in created}) == 1
    await api.ended(created[0])
    assert len(await api.upstream(created[0])) == 1
    changed = await api.post("/v1/generations", json={"request": request()}, headers=headers)
    assert changed.status_code == 422
    assert system.redis.client.keys("tidewire:upload:*") == []
    async with system.client(OTHER_KEY) as other:
        assert (await other.create(body, headers))["id"] != created[0]["id"]


@pytest.mark.parametrize(
    "script",
    [
        SLOW,
        {"delay": 60},
        {"faults": [{"kind": "stall", "after_deltas": 2}]},
        {"faults": [{"status": 500, "headers": {"retry-after": "45"}}]},
    ],
    ids=["mid-window", "connecting", "silent", "backing off"],
)
async def test_a_cancel_gives_one_end_and_closes_the_upstream_request(api, script):
    created = await api.create(request(**script))
    viewer = asyncio.create_task(watch(created))
    await eventually(lambda: api.upstream(created))
    if script is SLOW:
        await api.speaking(created)
    cancelled = await api.cancel(created)
    assert cancelled["status"] == "cancelled"
    assert await api.cancel(created) == cancelled
    (await viewer).assert_equals(cancelled)

    async def closed():
        return all(seen["closed"] and not seen["finished"] for seen in await api.upstream(created))

    await eventually(closed, 5)
    if script is SLOW:
        assert (
            cancelled["usage"]["estimated"]
            and cancelled["usage"]["output_tokens"] >= len(cancelled["text"]) // 4
        )


async def test_a_viewer_may_cancel_only_if_its_token_says_so(api):
    watcher = await api.create(request(**SLOW))
    refused = await api.post(
        f"/v1/generations/{watcher['id']}/cancel", headers={"authorization": f"Bearer {watcher['token']}"}
    )
    assert refused.status_code == 403
    async with View().open(watcher) as socket:
        await send(socket, type="cancel", id=watcher["id"])
        with pytest.raises(AssertionError, match="permission_error"):
            await View().read(socket)
    able = await api.ok("POST", "/v1/tokens", {"generation": watcher["id"], "can_cancel": True})
    async with View().open(able) as socket:
        await send(socket, type="cancel", id=watcher["id"])
        assert (await View().read(socket)).end["type"] == "generation.cancelled"


async def test_a_delete_erases_everything_but_the_usage(api, system):
    created = await api.create(request(**SLOW), customer="deleter")
    await api.speaking(created)
    assert (await api.delete(f"/v1/generations/{created['id']}")).status_code == 204
    assert (await api.get(f"/v1/generations/{created['id']}")).status_code == 404
    assert system.redis.client.keys(f"*{created['id']}*") == []
    assert (await api.ok("GET", "/v1/usage?customer=deleter"))["output_tokens"] > 0


async def test_a_result_and_its_index_entries_go_when_it_expires(api, system):
    done = await api.create(request(holds=[0]), retention=1, group="brief")
    assert system.redis.client.keys(f"*{done['id']}*") and system.redis.client.keys("*:brief")
    await api.release(done)
    await eventually(
        lambda: not system.redis.client.keys(f"*{done['id']}*") + system.redis.client.keys("*:brief")
    )
    assert (await api.get(f"/v1/generations/{done['id']}")).status_code == 404


async def test_every_key_of_an_ended_generation_expires_and_the_prompt_is_gone(api, system):
    done = await api.run()
    lifetimes = {
        key.split(b":")[1]: system.redis.client.ttl(key)
        for key in system.redis.client.keys(f"*{done['id']}*")
    }
    assert lifetimes.keys() == {b"gen", b"log"} and min(lifetimes.values()) > 0


async def test_tenants_and_tokens_see_only_their_own(api, system):
    mine, second = await api.run(metadata="PRIVATE"), await api.run()
    path = f"/v1/generations/{mine['id']}"
    async with system.client(OTHER_KEY) as other:
        for method, suffix in (
            ("GET", ""),
            ("GET", "/events"),
            ("POST", "/cancel"),
            ("POST", "/retry"),
            ("DELETE", ""),
        ):
            assert (await other.request(method, path + suffix)).status_code == 404
        assert (await other.post("/v1/tokens", json={"generation": mine["id"]})).status_code == 404
    async with system.client(None) as anonymous:
        assert (await anonymous.get(path)).status_code == 401
        assert (await anonymous.get(path, params={"token": KEY})).status_code == 401
        assert (await anonymous.get(path, params={"token": second["token"]})).status_code == 404
        assert (await anonymous.get(path, headers={"x-api-key": KEY})).status_code == 200
        shown = await anonymous.ok("GET", path, params={"token": mine["token"]})
        assert shown["text"] == mine["text"]
        assert not shown.keys() & {"request", "metadata", "history", "attempts", "webhook_url"}
        assert (await anonymous.delete(path, params={"token": mine["token"]})).status_code == 403


async def test_a_page_on_another_origin_may_use_a_token_but_not_read_the_pages_settings(api):
    origin = {"origin": "https://app.example"}
    asked = {
        "access-control-request-method": "GET",
        "access-control-request-headers": "authorization,last-event-id",
    }
    assert (await api.options("/v1/generations/x", headers=origin | asked)).status_code == 200
    assert (await api.get("/v1/generations/x", headers=origin)).headers["access-control-allow-origin"] == "*"
    settings = await api.get("/playground.json", headers=origin)
    assert "access-control-allow-origin" not in settings.headers and "key" not in settings.json()


GOOD = json.dumps(request())


@pytest.mark.parametrize(
    ("body", "status", "named"),
    [
        ("", 400, "JSON"),
        ("[1]", 400, "JSON object"),
        ('{"request": ' + GOOD, 400, "JSON"),
        (b'{"request": "\xff"}', 400, "UTF-8"),
        ("{}", 400, "request"),
        ('{"request": {"model": "m", "messages": []}}', 400, "request.max_tokens"),
        ('{"request": {"model": "a\\nb", "max_tokens": 1, "messages": []}}', 400, "request.model"),
        ('{"request": ' + GOOD + ', "colour": 1}', 400, "colour: unknown field"),
        ('{"request": ' + GOOD + ', "priority": "urgent"}', 400, "priority"),
        ('{"request": ' + GOOD + ', "deadline": NaN}', 400, "NaN"),
        ('{"request": ' + GOOD + ', "group": "\\ud800"}', 400, "group"),
        ('{"request": ' + GOOD + ', "metadata": "' + "x" * 70_000 + '"}', 400, "metadata"),
        ('{"request": ' + "[" * 100_000 + "]" * 100_000 + "}", 400, "nested"),
        (" " * (32 * 1024 * 1024 + 1), 413, "limit"),
    ],
    ids=lambda value: str(value)[:24],
)
async def test_a_bad_create_gets_an_error_that_names_the_cause(api, body, status, named):
    response = await api.post("/v1/generations", content=body)
    assert (response.status_code, response.json()["type"]) == (status, "error")
    assert named in response.json()["error"]["message"]


async def test_the_list_pages_newest_first_and_filters(api):
    made = [await api.run(group="a/b: é", customer=f"lister-{n % 2}") for n in range(5)]
    failed = await api.run(request(faults=[{"status": 400}]), group="a/b: é")
    ids = [generation["id"] for generation in reversed([*made, failed])]

    async def listed(**params):
        page = await api.ok("GET", "/v1/generations", params={"group": "a/b: é", **params})
        return [generation["id"] for generation in page["data"]], page["has_more"]

    assert await listed(limit=4) == (ids[:4], True)
    assert await listed(limit=2, after=ids[3]) == (ids[4:], False)
    assert await listed(status="failed") == ([failed["id"]], False)
    assert await listed(customer="lister-1") == ([ids[2], ids[4]], False)


async def test_logs_hold_no_keys_tokens_prompts_or_answers(api, system):
    done = await api.run(request(text="ANSWER-IN-CONFIDENCE"))
    await watch(done)
    await api.get(done["events_url"])
    logs = system.logs()
    assert done["id"] in logs and done["attempts"][0]["request_id"] in logs
    assert not [
        secret for secret in (KEY, SECRET, done["token"], "CONFIDENCE", "about the tides") if secret in logs
    ]


def assert_holds(shown, stored):
    """Later versions add fields, at any depth."""
    if isinstance(stored, dict):
        for name, value in stored.items():
            assert_holds(shown[name], value)
    elif isinstance(stored, list):
        for pair in zip(shown, stored, strict=True):
            assert_holds(*pair)
    else:
        assert shown == stored


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("tests/vectors/record-format-*.json")), ids=lambda path: path.stem
)
async def test_a_record_of_each_stored_format_opens_whole(api, system, path):
    stored = json.loads(path.read_text())
    generation = stored["generation"]
    system.redis.client.hset(f"tidewire:gen:{generation['id']}", mapping=stored["record"])
    assert_holds(await api.fetch(generation), generation)
    (await watch(await api.ok("POST", "/v1/tokens", {"generation": generation["id"]}))).assert_equals(
        generation
    )
