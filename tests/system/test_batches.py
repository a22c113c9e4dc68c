"""`priority: batch`."""

import asyncio
import uuid

import anthropic
import pytest

from tests.harness.processes import eventually
from tests.harness.system import System, request
from tests.harness.viewers import watch


@pytest.fixture(scope="module")
def workerless(tmp_path_factory):
    flags = ["--batch-seconds", "0.2"]
    with System(tmp_path_factory.mktemp("batches"), batch_gather_s=0.1, simulator_flags=flags) as system:
        yield system.start(workers=0, broadcasters=0)
        assert system.crashes() == []


@pytest.fixture
async def idle(workerless):
    """A system and its client, for a test that starts its own workers."""
    async with workerless.client() as api:
        yield workerless, api
    for worker in workerless.workers:
        worker.kill()


def end_leases(system):
    """Spare the test the seconds until a dead worker's batches lapse."""
    client = system.redis.client
    client.zadd("tidewire:batches", dict.fromkeys(client.zrange("tidewire:batches", 0, -1), 0))


def stop_looking(system):
    """Spare the test the seconds for which a worker goes on looking for a batch that it has missed."""
    client = system.redis.client
    for key in client.scan_iter("tidewire:batch:*"):
        if client.hget(key, "missed"):
            client.hset(key, "missed", 1)


async def test_a_batch_member_ends_like_any_other(api, receiver):
    customer = uuid.uuid4().hex
    options = {"priority": "batch", "group": customer, "customer": customer, "webhook_url": receiver.url}
    made = [await api.create(request(text=f"Answer {n}.", thinking="Hm."), **options) for n in range(3)]
    view = await watch(made[0])
    ends = [await api.ended(generation) for generation in made]
    view.assert_equals(ends[0])
    assert {"message_start", "generation.completed"} <= {event["type"] for event in view.frames[-1]["events"]}
    assert [done["text"] for done in ends] == ["Answer 0.", "Answer 1.", "Answer 2."]
    assert ends[0]["usage"]["batch"] and ends[0]["attempts"][0]["request_id"].startswith("msgbatch_")
    assert (await api.ok("GET", f"/v1/groups/{customer}"))["counts"]["completed"] == 3
    usage = await api.ok("GET", "/v1/usage", params={"customer": customer})
    assert usage["batch_tokens"] == usage["input_tokens"] + usage["output_tokens"] > 0
    await eventually(lambda: receiver.about(ends[0]))


async def test_errored_expired_paused_and_invalid_members_do_not_affect_the_rest(api):
    bodies = [
        request(faults=[{"status": 500}]),
        request(faults=[{"kind": "stall"}]),
        request(pauses=1),
        request(faults=[{"status": 400}]),
        request(extra={"messages": []}),
        request(),
    ]
    ends = await asyncio.gather(*(api.run(body, priority="batch") for body in bodies))
    outcomes = [[attempt["outcome"] for attempt in done["attempts"]] for done in ends]
    retried = ["failed", "completed"]
    assert outcomes == [retried, retried, ["completed"] * 2, ["failed"], ["failed"], ["completed"]]


async def test_a_cancelled_member_is_metered_later_and_a_batch_nobody_wants_is_cancelled(idle):
    system, api = idle
    dropped, kept = [
        await api.create(request(holds=[0]), priority="batch", customer=name) for name in ("dropped", "kept")
    ]
    system.add_worker()
    await eventually(lambda: api.upstream(dropped))
    await api.delete(f"/v1/generations/{dropped['id']}")
    alone = await api.create(request(holds=[0]), priority="batch", customer="alone")
    await eventually(lambda: api.upstream(alone))
    assert (await api.cancel(alone))["status"] == "cancelled"
    await api.release(dropped, kept)
    assert (await api.ended(kept))["status"] == "completed"
    await eventually(lambda: not system.busy_keys())
    assert [
        (await api.ok("GET", f"/v1/usage?customer={name}"))["attempts"] for name in ("dropped", "alone")
    ] == [1, 0]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"run_tools": ["lookup"]}, "run_tools"),
        ({"on_unwatched": "cancel"}, "on_unwatched"),
        ({"on_interrupt": "continue"}, "on_interrupt"),
        ({"fallback_models": ["other"]}, "fallback_models"),
        ({"request": request(extra={"max_tokens": 0})}, "request.max_tokens"),
    ],
)
async def test_options_that_cannot_work_in_a_batch_are_refused_by_name(api, options, named):
    refused = await api.post("/v1/generations", json={"request": request(), "priority": "batch", **options})
    assert refused.status_code == 400 and refused.json()["error"]["message"].startswith(named)


@pytest.mark.parametrize(
    "faults",
    [
        {"create": ["hang_before"]},
        {"create": ["overloaded", "hang_after"]},
        {"results": ["hang_before", "hang_halfway"]},
    ],
    ids=str,
)
async def test_a_worker_killed_around_a_submit_or_a_download_gives_each_member_one_result(idle, faults):
    (system, api), customer = idle, uuid.uuid4().hex
    control = f"{system.simulator.url}/simulator/batch-faults"
    await api.ok("PUT", control, faults)
    made = [await api.create(priority="batch", customer=customer) for _ in range(10)]

    async def hanging(count):
        return (await api.ok("GET", control))["hanging"] == count

    for _ in faults.get("results", [None]):
        worker = system.add_worker()
        await eventually(lambda: hanging(1))
        await asyncio.sleep(0.2)
        worker.kill()
        await eventually(lambda: hanging(0))
        end_leases(system)
    system.add_worker()

    async def submitted():
        stop_looking(system)
        return await api.upstream(made[0])

    await eventually(submitted)
    for generation in made:
        done = await api.ended(generation)
        assert (done["status"], len(done["attempts"]), len(await api.upstream(generation))) == (
            "completed",
            1,
            1,
        )
    assert (await api.ok("GET", f"/v1/usage?customer={customer}"))["attempts"] == 10
    await eventually(lambda: not system.busy_keys())


async def test_the_official_sdk_accepts_the_simulator_and_its_batches(system):
    async with anthropic.AsyncAnthropic(
        base_url=system.simulator.url, api_key="unused", max_retries=0
    ) as client:
        params = {
            "model": "claude-sonnet-5-6",
            "max_tokens": 999,
            "messages": [{"role": "user", "content": "Hi"}],
        }
        tools = [
            {
                "name": "f",
                "input_schema": {
                    "type": "object",
                    "properties": {"n": {"type": "integer"}},
                    "required": ["n"],
                },
            }
        ]
        async with client.messages.stream(**params, tools=tools, thinking={"type": "adaptive"}) as stream:
            message = await stream.get_final_message()
        assert [block.type for block in message.content] == [
            "thinking",
            "text",
            "tool_use",
        ] and message.content[2].input == {"n": 3}

        batches = client.messages.batches
        first, second = [
            await batches.create(requests=[{"custom_id": "one", "params": params}]) for _ in range(2)
        ]
        assert (await batches.cancel(second.id)).processing_status in ("canceling", "ended")

        async def ended():
            return (await batches.retrieve(first.id)).processing_status == "ended"

        await eventually(ended)
        (line,) = [line async for line in await batches.results(first.id)]
        assert line.custom_id == "one" and "simulated" in line.result.message.content[0].text
        assert {first.id, second.id} <= {batch.id async for batch in batches.list(limit=1)}
        assert (await batches.delete(first.id)).id == first.id
