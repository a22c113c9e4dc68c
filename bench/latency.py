"""What an unloaded system adds to the first text, and how soon a cancel closes the upstream request."""

import asyncio
import statistics
import time

from bench.rig.measure import percentile, report
from bench.rig.sockets import close_all, open_viewer
from bench.rig.stacks import tidewire, upstream_log
from tests.harness.system import request


async def main(runs):
    async with tidewire() as ours:
        direct, through, cancels = [], [], {}
        for _ in range(runs * 20):
            started = time.monotonic()
            async with ours.http.post(
                f"{ours.system.simulator.url}/v1/messages", json=request(rate=50) | {"stream": True}
            ) as response:
                while b"text_delta" not in await response.content.readany():
                    pass
                direct.append(time.monotonic() - started)
                await response.read()
            started = time.monotonic()
            viewer = await open_viewer((await ours.create(request(rate=50)))["ws_url"], ready=b"text_delta")
            through.append(time.monotonic() - started)
            await viewer.ended
            close_all([viewer])
        for _ in range(runs * 4):
            created = await ours.create(body := request(words=5000, rate=40))
            await asyncio.sleep(0.23)
            cancels[body["simulate"]["key"]] = time.time()
            await ours.call("POST", f"/v1/generations/{created['id']}/cancel")
        await asyncio.sleep(0.3)
        closes = [
            entry["closed"] - cancels[entry["key"]]
            for entry in await upstream_log(ours)
            if entry["key"] in cancels
        ]

    base = statistics.median(direct)
    added = [(percentile(through, share) - base) * 1000 for share in (0.5, 0.99)]
    report("added from POST to the first text, ms: p50; p99", f"{added[0]:.1f}; {added[1]:.1f}")
    report(
        "from a cancel to the upstream's close, ms: p50; most",
        f"{statistics.median(closes) * 1000:.1f}; {max(closes) * 1000:.1f}",
    )
