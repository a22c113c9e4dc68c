"""The worker's CPU for a short and a long answer through each type of upstream."""

import asyncio

from bench.rig.measure import cpu_s, report, scratch
from tests.harness.clouds import made_up_credentials
from tests.harness.system import NEW_MODEL, System, request

FIELDS = {
    "anthropic": 'key_env = "KEY"',
    "bedrock": 'region = "us-east-1"',
    "vertex": 'project = "harbour"',
    "foundry": 'key_env = "KEY"',
    "openai": 'key_env = "KEY"',
}
# How many run, over two seconds, and the size of each one's prompt and answer.
SHAPES = {"short": (200, 2000, 80), "long": (40, 300_000, 2400)}


def key_of(tenant):
    return f"key-of-{tenant}-0123456789abcdef0123456789"


def upstreams_file(url):
    models = f'models = {{ {NEW_MODEL} = "{NEW_MODEL}" }}'
    entries = [
        f'[upstreams.{kind}]\ntype = "{kind}"\nurl = "{url}"\n{models}\n{more}'
        for kind, more in FIELDS.items()
    ]
    return "\n".join([*entries, "[tenants]", *(f'{kind} = ["{kind}"]' for kind in FIELDS)])


async def worker_ms(system, kind, count, prompt_chars, words):
    async def one(number):
        await asyncio.sleep(2 * number / count)
        body = request(words=words, rate=words / 2, extra={"system": "Tides. " * (prompt_chars // 7)})
        created = await api.create(body)
        await asyncio.sleep(1)
        assert (await api.ended(created))["status"] == "completed"

    async with system.client(key_of(kind)) as api:
        before = cpu_s(system.workers[0])
        await asyncio.gather(*map(one, range(count)))
        return (cpu_s(system.workers[0]) - before) * 1000 / count


async def main(runs):
    keys = ",".join(f"{kind}:{key_of(kind)}" for kind in FIELDS)
    with scratch() as folder, System(folder, upstreams=folder / "upstreams.toml", api_keys=keys) as system:
        (folder / "upstreams.toml").write_text(upstreams_file(system.simulator.url))
        credentials = made_up_credentials(folder, f"{system.simulator.url}/simulator/token")
        system.start(workers=0, broadcasters=0).add_worker(KEY="made-up-key", **credentials).wait_ready()
        for kind in FIELDS:
            await worker_ms(system, kind, 10, 100, 10)
            costs = [await worker_ms(system, kind, *shape) for shape in SHAPES.values()]
            report(f"{kind}: worker CPU ms, short; long", "; ".join(f"{cost:.1f}" for cost in costs))
