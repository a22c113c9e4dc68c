"""The cost of each way in: creates, SSE, /v1/messages, late joins, both clients and the page."""

import asyncio
import json
import shutil
import time

from playwright.async_api import async_playwright

import tidewire as library
from bench.rig.measure import cpu_s, report
from bench.rig.sockets import close_all, in_batches, open_viewer
from bench.rig.stacks import run_wave, tidewire
from tests.harness.processes import ROOT
from tests.harness.system import KEY, request

STREAMS, DELTAS = 200, 300

RENDER = (ROOT / "bench/render.js").read_text()


def paced():
    return request(text="twelve chars" * DELTAS, delta_chars=12, rate=40)


async def streaming_cost(ours, name, read):
    async def one(number):
        await asyncio.sleep(2 * number / STREAMS)
        assert await read(paced()) == "twelve chars" * DELTAS

    before, mine = sum(map(cpu_s, ours.parts.values())), time.process_time()
    await asyncio.gather(*map(one, range(STREAMS)))
    used = [sum(map(cpu_s, ours.parts.values())) - before, time.process_time() - mine]
    report(
        f"{name}: CPU µs a delta, servers; caller",
        "; ".join(f"{seconds * 1e6 / STREAMS / DELTAS:.1f}" for seconds in used),
    )


def text_in(body):
    payloads = [json.loads(line[6:]) for line in body.split(b"\n") if line.startswith(b"data: {")]
    events = [event for payload in payloads for event in payload.get("events", [payload])]
    deltas = [event["delta"] for event in events if "delta" in event]
    return "".join(delta if isinstance(delta, str) else delta.get("text", "") for delta in deltas)


async def streams(ours):
    async def over_socket(body):
        await (viewer := await ours.start(body)).ended
        close_all([viewer])
        return viewer.text

    async def over_sse(body, format="frames"):
        async with ours.http.get(f"{(await ours.create(body))['events_url']}&format={format}") as response:
            return text_in(await response.read())

    async def over_messages(body):
        async with ours.http.post(
            f"{ours.system.url}/v1/messages", json=body | {"stream": True}, headers={"x-api-key": KEY}
        ) as response:
            return text_in(await response.read())

    async def with_client(body):
        async for update in client.stream((await client.create(body))["id"]):
            if update.end:
                return update.text
        return None

    await run_wave(ours, [request() for _ in range(STREAMS)])
    async with library.AsyncClient(ours.system.url, KEY) as client:
        ways = {
            "WebSocket": over_socket,
            "SSE": over_sse,
            "AI SDK format": lambda body: over_sse(body, "ai-sdk"),
            "/v1/messages": over_messages,
            "AsyncClient": with_client,
        }
        for name, read in ways.items():
            await streaming_cost(ours, name, read)


async def long_answers(ours):
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = await browser.new_page(reduced_motion="reduce")
        await page.goto(ours.system.url)
        for tokens in (10_000, 100_000):
            created = await ours.create(request(words=tokens * 2 // 3, delta_chars=80, rate=2000))
            await ours.call("GET", f"/v1/generations/{created['id']}?wait=60")
            started = time.monotonic()
            await (viewer := await open_viewer(created["ws_url"])).ended
            joined = time.monotonic()
            with library.Client(ours.system.url, KEY) as client:
                built = time.monotonic()
                assert [update.text for update in client.stream(created["id"])][-1] == viewer.text
                times = [
                    (joined - started) * 1000,
                    (time.monotonic() - built) * 1000,
                    await page.evaluate(RENDER, tokens),
                ]
            report(
                f"{tokens} tokens, ms: late join; with Client; fold and render",
                "; ".join(f"{ms:.0f}" for ms in times),
            )
        await browser.close()


async def main(runs):
    async with tidewire() as ours:
        await streams(ours)
        await long_answers(ours)
    async with tidewire(workers=0) as ours:
        started, before = time.monotonic(), cpu_s(ours.parts["api"])
        await in_batches((ours.create(request()) for _ in range(10_000)), 50)
        report(
            "creates a second; API CPU µs each",
            f"{10_000 / (time.monotonic() - started):.0f}; {(cpu_s(ours.parts['api']) - before) * 100:.0f}",
        )
