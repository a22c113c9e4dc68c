"""What upstream is sent for a generation that follows others."""

import itertools
import json
import uuid

from tests.harness.system import request
from tests.harness.tools import call


def saying(words, **script):
    script = {"text": f"Re: {words[:20]}", "thinking": "Hm.", "log_body": len(words) < 10**6, **script}
    return request(**script) | {"messages": [{"role": "user", "content": words}]}


async def sent(api, generation):
    return json.loads((await api.upstream(generation))[0]["body"])["messages"]


async def test_a_chat_goes_on_however_its_turns_end_and_reads_its_prefix_from_the_cache(api):
    chat = {"conversation": uuid.uuid4().hex, "follows": "latest"}
    cached = {"extra": {"cache_control": {"type": "ephemeral"}}}
    turns = [
        await api.run(
            saying(f"{uuid.uuid4()} " * 200, tools=[[call("charge")]], **cached), run_tools=["charge"], **chat
        ),
        await api.run(saying("Refuse.", stop_reason="refusal", **cached), **chat),
        await api.run(saying("Break.", faults=[{"kind": "cut", "after_deltas": 1}], **cached), **chat),
        await api.run(saying("Call mine.", tools=[[call("mine")]], **cached), **chat),
        await api.create(saying("Stop me.", holds=[1], delta_chars=4, **cached), **chat),
    ]
    await api.speaking(turns[-1])
    turns.append(await api.create(saying("Instead.", **cached), on_busy="cancel_previous", **chat))
    turns.append(await api.run(saying("And then?", **cached), on_busy="enqueue", **chat))
    assert turns[-1]["status"] == "completed" and turns[-1]["usage"]["cache_read_input_tokens"] > 1000

    requests = [await sent(api, turn) for turn in turns]
    assert all(later[: len(earlier)] == earlier for earlier, later in itertools.pairwise(requests))
    last = json.dumps(requests[-1])
    assert "Re: Refuse." not in last and '"Re: "' in last and "Re: Instead." in last


async def test_a_deleted_turn_and_a_rejected_message_are_gone_from_later_requests(api):
    chat = {"conversation": uuid.uuid4().hex, "follows": "latest"}
    _, secret, _ = [await api.run(saying(words), **chat) for words in ("One", "Secret", "Three")]
    assert (await api.delete(f"/v1/generations/{secret['id']}")).status_code == 204
    assert (await api.run(saying(" "), **chat))["error"]["type"] == "invalid_request_error"
    done = await api.run(saying("Four"), **chat)
    assert done["status"] == "completed"
    assert [m["content"] for m in await sent(api, done) if m["role"] == "user"] == ["One", "Three", "Four"]


async def test_a_history_past_the_body_limit_gets_a_clear_error_and_the_chat_can_go_on(api):
    chat, half = {"conversation": uuid.uuid4().hex, "follows": "latest"}, "x" * 17 * 2**20
    assert (await api.run(saying(half), **chat))["status"] == "completed"
    done = await api.run(saying(half), **chat)
    assert (done["error"]["type"], done["attempts"]) == ("request_too_large", [])
    assert "TIDEWIRE_MAX_BODY_BYTES" in done["error"]["message"]
    assert (await api.run(saying("Shorter"), **chat))["status"] == "completed"
    await api.delete(f"/v1/conversations/{chat['conversation']}")
