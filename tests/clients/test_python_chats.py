"""The Python client's calls for conversations and for tool calls that wait."""

import uuid

import pytest

import tidewire
from tests.harness.system import KEY, request
from tests.harness.tools import call, calls_made, results_in

LOCATE = {"tools": [{"name": "locate", "input_schema": {"type": "object"}}]}


@pytest.fixture
def client(system):
    return tidewire.Client(system.url, KEY)


def test_a_conversation_is_read_whole_or_by_pages_with_its_live_turn_and_then_deleted(client):
    chat = f"team/chat {uuid.uuid4()}"
    options = {"conversation": chat, "follows": "latest", "on_busy": "enqueue"}
    ids = [client.create(request(text=f"Answer {number}."), **options).id for number in range(3)]
    client.wait(ids[-1])
    ids.append(client.create(request(holds=[1]), **options).id)

    newest = client.conversation(chat, limit=3)
    earlier = client.conversation(chat, before=newest.data[0].id)
    assert [turn.id for turn in earlier.data + newest.data] == ids
    assert (newest.has_more, newest.live.id, earlier.has_more, earlier.live) == (True, ids[-1], False, None)
    assert earlier.data[0].input == request()["messages"] and earlier.data[0].text == "Answer 0."
    assert len(client.get_request(ids[2])["messages"]) == 5

    client.delete_conversation(chat)
    assert client.list(conversation=chat).data == []


def test_a_transcript_joins_every_page(client):
    options = {"conversation": uuid.uuid4().hex, "follows": "latest", "on_busy": "enqueue"}
    customer = uuid.uuid4().hex
    ids = [client.create(request(text="Yes."), customer=customer, **options).id for _ in range(22)]
    assert client.conversation(options["conversation"]).has_more
    assert [turn.id for turn in client.transcript(options["conversation"]).data] == ids
    client.delete_customer(customer)
    assert client.list(customer=customer).data == []


def test_a_stream_offers_each_waiting_call_once_and_goes_on_when_it_is_answered(client, system):
    turns = [[call("refund", order=1), call("locate")], [call("refund", order=2)]]
    id = client.create(request(tools=turns, extra=LOCATE), run_tools=["refund"], client_tools=["locate"]).id
    offered = []
    for update in client.stream(id):
        for waiting in update.pending_calls:
            offered.append((waiting.name, waiting.input))
            if waiting.needs == "result":
                client.answer(id, waiting.tool_use_id, {"harbour": "Falmouth"})
            elif waiting.input["order"] == 1:
                client.approve(id, waiting.tool_use_id)
            else:
                client.deny(id, waiting.tool_use_id, "It is too late.")
    done = client.get(id)
    assert offered == [("refund", {"order": 1}), ("locate", {}), ("refund", {"order": 2})]
    refunded, located, denied = (result["content"] for result in results_in(done))
    assert (refunded, located) == ("refunded order 1", '{"harbour":"Falmouth"}') and "too late" in denied
    assert done.status == "completed" and len(calls_made(system.folder, done)) == 1
    assert not any(update.pending_calls for update in client.stream(id))


def test_a_wait_returns_when_a_person_is_needed_and_the_first_answer_wins(client):
    waiting = client.wait(client.create(request(tools=[[call("refund", order=1)]]), run_tools=["refund"]).id)
    assert (waiting.status, waiting.ended) == ("requires_action", False)
    (pending,) = waiting.pending_calls
    client.approve(waiting.id, pending.tool_use_id)
    with pytest.raises(tidewire.TidewireError) as late:
        client.deny(waiting.id, pending.tool_use_id)
    assert late.value.type == "conflict_error" and client.wait(waiting.id).status == "completed"
