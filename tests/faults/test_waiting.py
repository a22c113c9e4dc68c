"""Approvals that race with a worker's death."""

from tests.conftest import WITH_TOOLS
from tests.harness.processes import eventually
from tests.harness.system import request
from tests.harness.tools import call, calls_made, results_in
from tests.harness.viewers import watch


async def test_whenever_its_worker_dies_an_approved_call_runs_once_and_no_other_runs(own, tmp_path):
    system, api = own(**WITH_TOOLS)
    gate = tmp_path / "gate"

    async def start(*calls, **script):
        body = request(tools=[list(calls)], **script)
        return await api.create(body, run_tools=["refund", "charge"], on_interrupt="restart")

    async def answer(generation, approve):
        waiting = await api.until(generation, lambda current: current["status"] == "requires_action")
        (pending,) = waiting["pending_calls"]
        path = f"/v1/generations/{generation['id']}/calls/{pending['tool_use_id']}"
        await api.ok("POST", path, {"approve": approve})

    def ran(generation):
        return [name for name, _ in calls_made(system.folder, generation)]

    stall = {"kind": "stall", "after_deltas": 1}
    made = {
        "before it asks": await start(call("refund", order=1), call("charge", gate=str(gate))),
        "while it waits": await start(call("refund", order=2)),
        "while it waits, to be denied": await start(call("refund", order=3)),
        "once it is approved": await start(call("refund", order=4)),
        "while it runs": await start(call("refund", order=5, gate=str(gate))),
        "after it ran": await start(call("refund", order=6), faults=[None, stall]),
    }
    for name in ("while it runs", "after it ran"):
        await answer(made[name], True)
    await eventually(lambda: ran(made["before it asks"]) and ran(made["while it runs"]))
    await api.until(made["after it ran"], lambda current: len(current["attempts"]) == 2)
    for name in list(made)[1:4]:
        assert (await api.fetch(made[name], wait=60))["status"] == "requires_action"

    system.workers[0].freeze()
    await answer(made["once it is approved"], True)
    system.workers[0].kill()
    gate.touch()
    system.add_worker()
    await answer(made["while it waits"], True)
    await answer(made["while it waits, to be denied"], False)
    await answer(made["before it asks"], True)

    told = {}
    for name, generation in made.items():
        done = generation | await api.ended(generation)
        (await watch(generation)).assert_equals(done)
        assert done["status"] == "completed", name
        assert ran(done).count("refund") == ("denied" not in name), name
        await api.assert_history_is_accepted(done)
        told[name] = results_in(done)[0]["content"]
    assert "unknown" in told.pop("while it runs") and "denied" in told.pop("while it waits, to be denied")
    assert list(told.values()) == [f"refunded order {order}" for order in (1, 2, 4, 6)]
    assert system.busy_keys() == []
