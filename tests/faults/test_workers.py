"""Workers that die, freeze or are told to stop."""

import asyncio

import psutil
import pytest

from tests.conftest import WITH_TOOLS
from tests.harness.processes import eventually
from tests.harness.system import request
from tests.harness.tools import call, calls_made, results_in
from tests.harness.viewers import watch

TEXT = "The tide comes in, and the tide goes out again. " * 6
STALL = {"kind": "stall", "after_deltas": 4}


async def start_stalled(api, policies=("fail", "restart", "continue")):
    made = [await api.create(request(text=TEXT, holds=[4]), on_interrupt=policy) for policy in policies]
    for generation in made:
        await api.speaking(generation)
    return made, [asyncio.create_task(watch(generation)) for generation in made]


async def check_ends(api, made, viewers):
    ends = [await api.ended(generation) for generation in made]
    for viewer, done in zip(viewers, ends, strict=True):
        (await viewer).assert_equals(done)
    return ends


@pytest.mark.parametrize("how", ["kill", "freeze"])
async def test_the_generations_of_a_lost_worker_follow_their_policies(own, how):
    system, api = own()
    made, viewers = await start_stalled(api)
    lost = system.workers[0]
    getattr(lost, how)()
    await api.release(*made)
    system.add_worker()
    failed, restarted, continued = ends = await check_ends(api, made, viewers)
    assert (
        failed["error"]["type"] == "worker_lost_error" and TEXT.startswith(failed["text"]) and failed["text"]
    )
    assert restarted["text"] == continued["text"] == TEXT and continued["continued"]
    assert restarted["attempts"][0]["outcome"] == "interrupted" and restarted["usage"]["estimated"]
    if how == "freeze":
        lost.thaw()
        await eventually(lambda: lost.log.count("no longer ours") == 3)
        assert [await api.fetch(generation) for generation in made] == ends
        (await watch(made[1])).assert_equals(restarted)
    assert system.busy_keys() == []


async def test_with_no_worker_left_generations_still_end(own):
    system, api = own()
    thinking = await api.create(request(hidden_thinking=0, holds=[-1]))
    await api.until(thinking, lambda current: current["usage"]["input_tokens"])
    made, viewers = await start_stalled(api, ("fail", "restart"))
    await api.run(request(delay=1.5))
    system.workers[0].kill()
    assert (await api.cancel(made[1]))["text"]
    assert [done["status"] for done in await check_ends(api, made, viewers)] == ["failed", "cancelled"]
    lost = await api.until(thinking, lambda current: current["attempts"][0]["outcome"])
    assert lost["usage"]["estimated"] and lost["usage"]["output_tokens"] >= 30


async def test_a_stopping_worker_finishes_what_it_can_and_hands_over_the_rest(own):
    system, api = own(shutdown_grace_s=5)
    breaks = [{"kind": "cut", "after_deltas": 2}] * 2
    long = await api.create(request(text=TEXT, faults=[*breaks, STALL]), on_interrupt="restart")
    await api.until(long, lambda current: len(current["attempts"]) == 3 and current["text"])
    short = await api.create(request(text=TEXT, holds=[4]))
    await api.speaking(short)
    viewers = [asyncio.create_task(watch(generation)) for generation in (short, long)]
    system.workers[0].terminate()
    await eventually(lambda: "worker stopping" in system.workers[0].log)
    await api.release(short)
    later = await api.create()
    assert await system.workers[0].exited() == 0
    assert (await api.fetch(later))["status"] == "queued"
    system.add_worker()
    finished, handed = await check_ends(api, [short, long], viewers)
    assert (finished["text"], len(finished["attempts"])) == (TEXT, 1)
    assert [attempt["outcome"] for attempt in handed["attempts"]] == [
        "failed",
        "failed",
        "handed_over",
        "completed",
    ]
    assert (await api.ended(later))["status"] == "completed"


async def test_a_tool_loop_survives_a_kill_at_each_of_its_steps(own, tmp_path):
    system, api = own(**WITH_TOOLS)
    gate = str(tmp_path / "gate")

    async def start(step):
        turns = [
            [call("charge", gate=gate if step == "charge" else "")],
            [call("lookup", order=1, gate=gate if step == "lookup" else "")],
        ]
        faults = [None] * step + [STALL] if isinstance(step, int) else []
        body = request(text=TEXT, tools=turns, faults=faults, thinking="Hm.")
        created = await api.create(body, run_tools=["charge", "lookup"], on_interrupt="restart")
        if isinstance(step, int):
            await api.until(created, lambda current: len(current["text"]) > len(TEXT) * step)
        else:
            await eventually(lambda: step in dict(calls_made(system.folder, created)))
        return created

    steps = [0, "charge", 1, "lookup", 2]
    made = [await start(step) for step in steps]
    viewers = [asyncio.create_task(watch(generation)) for generation in made]
    system.workers[0].kill()
    (tmp_path / "gate").touch()
    system.add_worker()
    for step, created, done, viewer in zip(
        steps, made, await check_ends(api, made, viewers), viewers, strict=True
    ):
        assert (done["stop_reason"], done["text"]) == ("end_turn", TEXT * 3)
        names = [name for name, _ in calls_made(system.folder, done)]
        assert names == ["charge", "lookup"] + ["lookup"] * (step == "lookup")
        assert ("unknown" in results_in(done)[0]["content"]) == (step == "charge")
        assert [event["keep"] for event in viewer.result().of("generation.reset")] == [step] * isinstance(
            step, int
        )
        await api.assert_history_is_accepted(created | done)


async def test_workers_share_the_load_within_their_slots_and_prompt_bytes(own):
    system, api = own(workers=2, worker_flags=["--concurrency", "3"], max_prompt_bytes_held=150_000)

    async def running(group):
        return (await api.ok("GET", f"/v1/groups/{group}"))["counts"]["in_progress"]

    for group, padding, most in (("small", "", 6), ("large", "x" * 100_000, 2)):
        for _ in range(8):
            await api.create(request(faults=[STALL], extra={"system": padding}), group=group)

        async def full(group=group, most=most):
            return await running(group) == most

        await eventually(full)
        await asyncio.sleep(0.7)
        assert await running(group) == most
        assert (await api.ok("POST", f"/v1/groups/{group}/cancel"))["counts"]["cancelled"] == 8
    assert system.busy_keys() == []


async def test_a_burst_takes_no_thread_for_each_generation_and_the_work_that_outlasts_it_stays(own):
    system, api = own()
    worker = psutil.Process(system.workers[0].popen.pid)
    (lasting,), viewers = await start_stalled(api, ["fail"])
    idle = worker.num_threads()
    for _ in range(60):
        await api.create(request(holds=[1]), group="burst")

    async def all_running():
        return (await api.ok("GET", "/v1/groups/burst"))["counts"]["in_progress"] == 60

    await eventually(all_running)
    assert worker.num_threads() < idle + 10
    await api.ok("POST", "/v1/groups/burst/cancel")
    await api.release(lasting)
    assert (await check_ends(api, [lasting], viewers))[0]["text"] == TEXT
    assert (await api.run())["status"] == "completed"
