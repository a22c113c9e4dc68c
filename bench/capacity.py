"""How much one worker, one broadcaster and one Redis hold."""

import asyncio
import json
import sys
import time

from celery import Celery

from bench.rig.measure import memory_kb, percentile, report
from bench.rig.sockets import close_all, in_batches, open_viewer
from bench.rig.stacks import PEERS, run_wave, stamped, tidewire, upstream_log
from tests.harness.processes import Process, clean_env, eventually
from tests.harness.system import request


async def worker_holds(streams, rate, seconds):
    async with tidewire(worker_flags=["--concurrency", streams]) as ours:
        await run_wave(ours, [stamped(5, rate)], 0)
        worker, peak = ours.parts["worker"], []
        idle_kb = memory_kb(worker)

        async def midway(viewers):
            for viewer in viewers:
                await eventually(lambda viewer=viewer: any(b"text_delta" in chunk for chunk in viewer.chunks))
            await asyncio.sleep(3)
            assert not any(viewer.ended.done() for viewer in viewers), "they weren't all running at once"
            peak.append(await asyncio.to_thread(memory_kb, worker))

        wave = await run_wave(
            ours, [stamped(rate * seconds, rate) for _ in range(streams)], streams / 150, midway
        )
        delay = percentile(wave.check_stamps(await upstream_log(ours)), 0.99)
        report(
            f"{streams} at {rate} deltas/s: worker KB each; p99 delay, ms",
            f"{(peak[0] - idle_kb) / streams:.0f}; {delay:.0f}",
        )


async def prefork_holds(streams=12):
    async with tidewire(workers=0) as ours:
        system = ours.system
        env = clean_env(
            PEER_REDIS=system.redis.url,
            PEER_UPSTREAM=system.simulator.url,
            SSL_CERT_FILE=system.folder / "ca.pem",
            PYTHONPATH=PEERS,
        )
        command = [
            sys.executable,
            "-m",
            "celery",
            "-A",
            "prefork",
            "worker",
            "-c",
            streams,
            "--prefetch-multiplier",
            "1",
        ]
        worker = system.track(Process(command, system.folder, "prefork", env))
        for _ in range(streams):
            Celery(broker=system.redis.url).send_task("generate", (stamped(1200, 20),))

        async def all_started():
            return len(await upstream_log(ours)) == streams

        await eventually(all_started, 90)
        await asyncio.sleep(2)
        report("Celery prefork with Anthropic's SDK: KB each", f"{memory_kb(worker) / streams:.0f}")


async def reconnect(viewers=10_000, streams=20):
    """They have all been away for a second, from a broadcaster that has just been restarted."""
    async with tidewire() as ours:
        made = [await ours.create(request(words=2000, rate=2)) for _ in range(streams)]
        first = await in_batches(
            open_viewer(made[number % streams]["ws_url"], ready=b"text_delta") for number in range(viewers)
        )
        broadcaster, client = ours.parts["broadcaster"], ours.system.redis.client
        broadcaster.kill()
        await eventually(broadcaster.start().is_ready)
        await asyncio.sleep(1)
        last = [[json.loads(message) for message, _ in viewer.messages()][-1] for viewer in first]
        held = [viewer.text for viewer in first]
        urls = [
            f"{made[number % streams]['ws_url']}&after={frame['cursor']}" for number, frame in enumerate(last)
        ]
        client.config_resetstat()
        started = time.monotonic()
        again = await asyncio.gather(*(open_viewer(url, ready=b"text_delta") for url in urls))
        seconds, reads = (
            time.monotonic() - started,
            client.info("commandstats")["cmdstat_xrange"]["calls"] // 2,
        )
        close_all(again)
        texts = [
            (await ours.call("POST", f"/v1/generations/{generation['id']}/cancel"))["text"]
            for generation in made
        ]
        assert all(texts[n % streams].startswith(held[n] + viewer.text) for n, viewer in enumerate(again))
        report(
            f"{viewers} viewers reconnect: s until all have caught up; log reads", f"{seconds:.1f}; {reads}"
        )


async def recovery(streams=1000):
    async with tidewire() as ours:
        body = {"words": 500, "faults": [{"kind": "stall", "after_deltas": 50}]}
        made = await in_batches(ours.create(request(**body), on_interrupt="restart") for _ in range(streams))
        viewers = await in_batches(
            open_viewer(generation["ws_url"], ready=b"text_delta") for generation in made
        )
        ours.system.add_worker()
        await asyncio.sleep(8)
        ours.parts["worker"].kill()
        killed = time.time()
        await asyncio.wait_for(asyncio.gather(*(viewer.ended for viewer in viewers)), 60)
        restarts = [entry["started"] - killed for entry in (await upstream_log(ours))[streams:]]
        report(
            f"a worker with {streams} is killed: s until the first and last run again",
            f"{min(restarts):.1f}; {max(restarts):.1f}",
        )


async def redis_keeps(count, words):
    async with tidewire(log_retention_s=0.5) as ours:
        client = ours.system.redis.client

        async def used_after(generations):
            made = await in_batches(
                (ours.create(request(words=words, delta_chars=200)) for _ in range(generations)), 50
            )
            done = [
                await ours.call("GET", f"/v1/generations/{generation['id']}?wait=60") for generation in made
            ]
            await eventually(lambda: not client.keys("tidewire:log:*"))
            memory = client.info("memory")
            used = memory["used_memory"] - memory["mem_clients_normal"] - memory["mem_aof_buffer"]
            return used, len(
                json.dumps(done[0]["message"], ensure_ascii=False, separators=(",", ":")).encode()
            )

        before, _ = await used_after(50)
        after, size = await used_after(count)
        report(
            f"Redis bytes for a result with a message of {size}; allowed",
            f"{(after - before) / count:.0f}; {2048 + 1.5 * size:.0f}",
        )


async def main(runs):
    await worker_holds(1000, 20, 20)
    await worker_holds(3000, 4, 60)
    await recovery()
    await prefork_holds()
    await reconnect()
    await redis_keeps(2000, 5)
    await redis_keeps(1000, 1000)
