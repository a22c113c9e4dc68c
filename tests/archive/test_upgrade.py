"""What the first release stored opens whole, and moves by itself once there is a database."""

from tests.archive.format_1 import recording, restore
from tests.harness.processes import eventually
from tests.harness.system import OTHER_KEY, System
from tests.harness.viewers import watch

UNFINISHED = {
    "running": "I was running when it stopped.",
    "queued": "I was queued.",
    "batch": "I waited for a batch.",
    "held": "I was held back.",
}


def within(now, then):
    """Today's answer without the fields that have been added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: within(value, then[name]) for name, value in now.items() if name in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(within, now, then))
    return now


async def assert_answers_as_it_did(system, old):
    ids = old["ids"]
    async with system.client() as api, system.client(old["token"]) as viewer:
        for path, answer in old["answers"].items():
            assert within(await api.ok("GET", path), answer) == answer, path
        keyed = old["answers"][f"/v1/generations/{ids['keyed']}"]
        assert (await viewer.fetch(keyed))["text"] == keyed["text"] == "Nul \u0000, wave 🌊, line \u2028."
        repeat = await api.ok(
            "POST", "/v1/generations", old["keyed_body"], headers={"idempotency-key": "once"}
        )
        assert repeat["id"] == ids["keyed"]
        (
            await watch({"ws_url": f"{system.socket_url()}?generation={ids['keyed']}&token={old['token']}"})
        ).assert_equals(keyed)
    async with system.client(OTHER_KEY) as other:
        assert len((await other.ok("GET", "/v1/generations"))["data"]) == 1


async def test_all_that_the_first_release_stored_opens_and_moves(tmp_path, new_database):
    old = recording()
    ids = old["ids"]
    quick = {"simulator_flags": ["--batch-seconds", "0.1"], "batch_gather_s": 0.1}
    with System(tmp_path, **quick) as system:
        redis = system.redis.wait_ready().client
        restore(redis, old["keys"])
        system.start(workers=0)
        await assert_answers_as_it_did(system, old)

        for process in (*system.apis, *system.broadcasters):
            process.kill()
        system.apis.clear()
        system.broadcasters.clear()
        system.settings["database_url"] = new_database()
        system.start()
        await eventually(lambda: not redis.exists(f"tidewire:gen:{ids['keyed']}"))
        await eventually(lambda: not redis.keys("tidewire:usage:*"))
        await assert_answers_as_it_did(system, old)

        async with system.client() as api:
            await api.release({"request": old["running_request"]})
            await api.ok("PUT", "/v1/customers/held/limits", {"max_concurrent": 1})
            for name, text in UNFINISHED.items():
                done = await api.ended({"id": ids[name]})
                assert (done["status"], done["text"]) == ("completed", text)
            retried = await api.ok("POST", f"/v1/generations/{ids['failed']}/retry")
            assert (await api.ended(retried))["attempts"][0]["status"] == 400  # its request scripts that
        assert system.crashes() == []
