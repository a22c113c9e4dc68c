"""The console, the commands and an erasure, with 3,000 and with 300,000 results in SQLite."""

import asyncio
import json
import statistics
import time

from bench.rig.archive_reading import fill, id_of
from bench.rig.measure import percentile, report, scratch
from tests.harness.processes import TIDEWIRE, run
from tests.harness.system import KEY, System, request

SIZES = (3000, 300_000)  # A third of each belongs to the customer that is erased.
SUBMISSIONS = (10, 1000)
VIEWS = ("generations", f"generation?id={id_of(7)}", "usage", "customers", "group?name=huge")
COMMANDS = (
    ["--help"],
    ["list"],
    ["show", id_of(7)],
    ["usage"],
    ["status"],
    ["pause"],
    ["resume"],
    ["doctor"],
)


async def median_ms(call, times):
    took = []
    for _ in range(times):
        started = time.monotonic()
        await call()
        took.append((time.monotonic() - started) * 1000)
    return f"{statistics.median(took):.0f}"


async def command(system, *arguments):
    result = await run(*TIDEWIRE, *arguments, env=system.env(url=system.url, api_key=KEY), cwd=system.folder)
    assert result.returncode == 0, result.stdout + result.stderr


async def time_views(api, size):
    async def view(path):
        assert (await api.get(f"/console/{path}")).is_success

    for path in VIEWS:
        report(
            f"{size} stored: console {path.partition('?')[0]}, ms", await median_ms(lambda p=path: view(p), 9)
        )


async def time_submit(system, lines):
    rows = ({"custom_id": str(number), "params": request(words=5)} for number in range(lines))
    (system.folder / f"{lines}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    arguments = ("submit", f"{lines}.jsonl", "--output", f"{lines}.out")
    report(f"submit {lines} lines, ms", await median_ms(lambda: command(system, *arguments), 1))


async def time_erasure(api, size):
    """Another customer's generations run all the while."""
    started, others = time.monotonic(), []
    erasing = asyncio.create_task(api.delete("/v1/customers/big", timeout=600))
    while not erasing.done():
        asked = time.monotonic()
        assert (await api.run(customer="bystander"))["status"] == "completed"
        others.append((time.monotonic() - asked) * 1000)
        await asyncio.sleep(0.05)
    seconds = time.monotonic() - started
    assert erasing.result().status_code == 204
    assert (await api.ok("GET", "/v1/generations?customer=big"))["data"] == []
    report(f"erase {size // 3}: s; others' p99, ms", f"{seconds:.1f}; {percentile(others, 0.99):.0f}")


async def main(runs):
    for size in SIZES:
        with scratch() as folder:
            await fill(url := f"sqlite:///{folder}/tidewire.db", size)
            with System(folder, database_url=url) as system:
                async with system.start().client() as api:
                    await time_views(api, size)
                    for arguments in COMMANDS:
                        took = await median_ms(lambda a=arguments, s=system: command(s, *a), 3)
                        report(f"{size} stored: tidewire {arguments[0]}, ms", took)
                    await time_erasure(api, size)
                for lines in SUBMISSIONS if size == SIZES[0] else ():
                    await time_submit(system, lines)
