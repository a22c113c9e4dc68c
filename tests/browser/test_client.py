"""The JavaScript client, as the API serves it, in a page on another origin."""

import pytest_asyncio

from tests.browser.helpers import Wire, in_the_browsers_loop, unique
from tests.harness.processes import eventually
from tests.harness.system import request

pytestmark = in_the_browsers_loop

CLOCK = {"name": "clock", "description": "The time.", "input_schema": {"type": "object"}}


@pytest_asyncio.fixture(loop_scope="session")
async def wire(page, system):
    attached = await Wire().attach(page)
    await page.goto(f"{system.simulator.url}/healthz")
    await page.evaluate(
        "async url => void (window.watch = (await import(url)).watch)", f"{system.url}/static/client/index.js"
    )
    return attached


async def token(api, **asked):
    return await api.ok("POST", "/v1/tokens", asked)


async def watch(page, access, options="{}", name="seen"):
    await page.evaluate(f"url => void (window.{name} = watch(url, {options}))", access["ws_url"])


async def until_texts(page, texts):
    check = "texts => JSON.stringify(seen.generations.map(g => g.text)) === JSON.stringify(texts)"
    await page.wait_for_function(check, arg=texts)


async def say(api, conversation, text, **options):
    return await api.run(request(text=text), conversation=conversation, **{"follows": "latest"} | options)


async def test_a_viewer_of_an_empty_conversation_gets_all_that_ran_while_it_was_offline(page, api, wire):
    conversation = unique()
    await watch(page, await token(api, conversation=conversation))
    await eventually(lambda: any('"subscribed"' in message for message in wire.heard))
    await wire.cut()
    for text in "123":
        await api.run(request(text=text), conversation=conversation)
    wire.online = True
    await until_texts(page, ["1", "2", "3"])


async def test_a_generation_that_is_deleted_while_its_viewer_is_offline_ends(page, api, wire):
    conversation = unique()
    created = await api.create(request(holds=[3]), conversation=conversation)
    await watch(page, await token(api, conversation=conversation))
    await page.wait_for_function("() => seen.generations[0]?.text")
    await wire.cut()
    await api.delete(f"/v1/generations/{created['id']}")
    wire.online = True
    await page.wait_for_function("() => seen.generations[0].ended")
    assert await page.evaluate("seen.generations[0].error.type") == "not_found_error"


async def test_watchers_with_weaker_or_shorter_tokens_or_that_throw_leave_another_alone(page, api, wire):
    created = await api.create(request(thinking="Hm.", holds=[3, 6]), viewer={"can_cancel": True})
    await watch(page, created, "{onUpdate() { throw new Error('a bug') }}", "throwing")
    await watch(page, created, "{onUpdate: generation => window.latest = generation}")
    await page.wait_for_function("() => window.latest?.text")
    await watch(page, await token(api, generation=created["id"], view="text"), name="weak")
    await watch(page, await token(api, generation=created["id"], ttl=0.5), name="brief")
    await page.wait_for_function("() => brief.state === 'closed' && weak.generations[0]?.text")
    before = await page.evaluate("latest.text")
    await api.release(created)
    await page.wait_for_function("before => latest.text !== before", arg=before)
    await page.evaluate("seen.cancel()")
    await page.wait_for_function("() => latest.status === 'cancelled' && weak.generations[0].ended")
    assert await page.evaluate("latest.text") == (await api.ended(created))["text"]
    kinds = await page.evaluate("[latest, weak.generations[0]].map(g => g.messages[0].content[0].type)")
    assert kinds == ["thinking", "hidden"]


async def test_a_stop_before_the_first_frame_stops_the_answer_and_no_later_one(page, api, wire):
    conversation = unique()
    await watch(page, await token(api, conversation=conversation, can_cancel=True))
    await api.run(conversation=conversation)
    await page.wait_for_function("() => seen.generations[0]?.ended")
    await wire.cut()
    created = await api.create(request(holds=[3]), conversation=conversation)
    await page.evaluate("seen.cancel()")
    wire.online = True
    await page.wait_for_function("() => seen.generations[1]?.status === 'cancelled'")

    await page.evaluate("void seen.cancel(new Promise(resolve => window.answered = resolve))")
    created = await api.create(request(holds=[3]), conversation=conversation)
    await page.evaluate("id => answered(id)", created["id"])
    await page.wait_for_function("() => seen.generations[2]?.status === 'cancelled'")
    assert (await api.run(conversation=conversation))["status"] == "completed"


async def test_a_stop_still_arrives_when_the_watcher_leaves_at_once(page, api, wire):
    created = await api.create(request(holds=[3]), viewer={"can_cancel": True})
    await page.evaluate("url => { const seen = watch(url); seen.cancel(); seen.close() }", created["ws_url"])
    assert (await api.until(created, lambda current: current["ended_at"]))["status"] == "cancelled"


async def test_it_keeps_asking_for_a_token_for_as_long_as_the_backend_is_down(page, api, wire):
    created = await api.run()
    await page.clock.install()
    await page.evaluate("window.tries = 0")
    refresh = "{getToken: async () => window.fresh ?? Promise.reject(new Error(++tries))}"
    await watch(page, await token(api, generation=created["id"], ttl=0.001), refresh)

    async def tried_for_minutes():
        await page.clock.run_for(2_000)
        return await page.evaluate("tries > 12 || seen.state === 'closed'")

    await eventually(tried_for_minutes)
    assert await page.evaluate("seen.state") == "reconnecting"
    await page.evaluate("token => window.fresh = token", created["token"])
    await page.clock.run_for(10_000)
    await until_texts(page, [created["text"]])


async def test_a_transcript_has_the_current_branch_with_its_live_and_queued_turns(page, api, wire):
    conversation = unique()
    first, second = [await say(api, conversation, text) for text in ("One.", "Two.")]
    held = request(text="Three and more.", delta_chars=5, holds=[1])
    live = await api.create(held, conversation=conversation, follows="latest")
    later = {"conversation": conversation, "follows": "latest", "on_busy": "enqueue"}
    unwanted = await api.create(request(text="Never."), **later)
    await watch(
        page,
        await token(api, conversation=conversation, can_list=True, can_cancel=True),
        "{transcript: true}",
    )
    await until_texts(page, ["One.", "Two.", "Three", ""])
    await page.evaluate("id => seen.cancel(id)", unwanted["id"])
    await page.wait_for_function("() => seen.generations[3].status === 'cancelled'")
    await api.create(request(text="Five."), **later)
    await until_texts(page, ["One.", "Two.", "Three", "", ""])
    await api.release(live)
    await until_texts(page, ["One.", "Two.", "Three and more.", "", "Five."])

    await wire.cut()
    await say(api, conversation, "Three again.", follows=second["id"])
    await api.delete(f"/v1/generations/{first['id']}")
    wire.online = True
    await until_texts(page, ["Two.", "Three again."])


async def test_a_transcript_needs_a_token_that_can_list(page, api, wire):
    await watch(page, await token(api, conversation=unique(), can_respond=True), "{transcript: true}")
    assert await page.evaluate("seen.done().catch(error => error.type)") == "permission_error"


async def test_a_viewer_approves_denies_and_answers_and_the_first_answer_wins(page, api, wire):
    calls = [{"name": "book_berth", "input": {"harbour": harbour}} for harbour in ("Lisbon", "Porto")]
    body = request(tools=[[*calls, {"name": "clock"}]], extra={"tools": [CLOCK]})
    viewer = {"can_respond": True, "view": "text"}
    created = await api.create(body, run_tools=["book_berth"], client_tools=["clock"], viewer=viewer)
    await watch(page, created)
    await page.wait_for_function("() => seen.generations[0]?.status === 'requires_action'")
    pending = await page.evaluate("window.calls = seen.generations[0].pendingCalls")
    assert [(call["needs"], call["input"]) for call in pending] == [
        ("approval", {"harbour": "Lisbon"}),
        ("approval", {"harbour": "Porto"}),
        ("result", {}),
    ]
    await page.evaluate("seen.approve(calls[0])")
    assert await page.evaluate("seen.deny(calls[0]).catch(error => error.status)") == 409
    await page.evaluate("seen.deny(calls[1], 'Too dear.')")
    await page.evaluate("seen.answer(calls[2], 'Noon.')")
    ended = await page.evaluate("seen.done()")
    assert (ended["status"], ended["pendingCalls"]) == ("completed", [])
    assert {tool["tool_use_id"]: tool["state"] for tool in ended["tools"]} == {
        call["tool_use_id"]: state for call, state in zip(pending, ["done", "denied", "done"], strict=True)
    }
    sent = (await api.upstream(created))[1]["body"]
    assert "Too dear." in sent and "Noon." in sent
