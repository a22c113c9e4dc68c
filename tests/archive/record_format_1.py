"""Make `format-1.json`: all that commit 6f40069 stored after some typical work, and how it answered.

This uses that commit's code and test harness, so run it in a checkout of it:

    PYTHONPATH=. .venv/bin/python /path/to/record_format_1.py /path/to/format-1.json
"""

import asyncio
import json
import sys
import tempfile
import time
from pathlib import Path

from tests.harness.system import OTHER_KEY, System, request

LOOKUP = [[{"name": "lookup", "input": {"order": 7}}]]


async def do_typical_work(system, api):
    await api.ok("PUT", "/v1/customers/ann/limits", {"tokens_per_day": 50_000_000, "max_queued": 9})
    await api.ok("PUT", "/v1/customers/held/limits", {"max_concurrent": 0})
    named = {"customer": "ann", "group": "night", "metadata": {"row": 1}, "display": "A title"}
    keyed = {"request": request(text="Nul \u0000, wave 🌊, line \u2028."), "conversation": "chat", **named}
    made = {"keyed": await api.ok("POST", "/v1/generations", keyed, headers={"idempotency-key": "once"})}
    await api.ended(made["keyed"])
    made["tool"] = await api.run(request(text="Found it.", tools=LOOKUP), run_tools=["lookup"], **named)
    made["failed"] = await api.run(request(text="Second time lucky.", faults=[{"status": 400}]), **named)
    made["cancelled"] = await api.create(request(holds=[2]), **named)
    await api.speaking(made["cancelled"])
    await api.cancel(made["cancelled"])
    async with system.client(OTHER_KEY) as other:
        await other.run()

    paths = [f"/v1/generations/{generation['id']}" for generation in made.values()]
    paths += ["/v1/generations?customer=ann", "/v1/generations?group=night&status=completed"]
    paths += ["/v1/groups/night", "/v1/usage?customer=ann", "/v1/customers/ann/limits"]
    answers = {path: await api.ok("GET", path) for path in paths}

    waits = {"priority": "background", "deadline": 30 * 86_400}
    made["held"] = await api.create(request(text="I was held back."), customer="held", **waits)
    made["running"] = await api.create(request(text="I was running when it stopped.", holds=[1]), **waits)
    await api.speaking(made["running"])
    system.workers[0].freeze()
    made["queued"] = await api.create(request(text="I was queued."), **waits)
    made["batch"] = await api.create(request(text="I waited for a batch."), priority="batch")
    return {
        "ids": {name: generation["id"] for name, generation in made.items()},
        "running_request": made["running"]["request"],
        "keyed_body": keyed,
        "token": made["keyed"]["token"],
        "answers": answers,
    }


def dump(redis):
    readers = {
        "string": redis.get,
        "hash": redis.hgetall,
        "set": lambda key: sorted(redis.smembers(key)),
        "zset": lambda key: {
            member: int(score) for member, score in redis.zrange(key, 0, -1, withscores=True)
        },
        "list": lambda key: redis.lrange(key, 0, -1),
        "stream": lambda key: dict(redis.xrange(key)),
    }
    return {
        key: {
            "type": redis.type(key),
            "expires": redis.pexpiretime(key),
            "value": readers[redis.type(key)](key),
        }
        for key in sorted(redis.keys("tidewire:*"))
    }


async def main(folder):
    with System(folder, tools="tests.harness.tools") as system:
        async with system.start().client() as api:
            recording = await do_typical_work(system, api)
        system.apis[0].kill()
        keys = dump(type(system.redis.client).from_url(system.redis.url, decode_responses=True, protocol=2))
        return {"made": int(time.time()), **recording, "keys": keys}


with tempfile.TemporaryDirectory() as scratch:
    Path(sys.argv[1]).write_text(json.dumps(asyncio.run(main(Path(scratch))), indent=1) + "\n")
