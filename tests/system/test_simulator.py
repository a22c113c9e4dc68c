"""The simulator, read by Anthropic's own SDK."""

import anthropic
import pytest

from tests.harness.system import NEW_MODEL, request
from tidewire.errors import InvalidRequest
from tidewire_cli.simulator.checks import check


@pytest.fixture
def claude(system):
    with anthropic.Anthropic(base_url=system.simulator.url, api_key="made-up", max_retries=0) as client:
        yield client


def streamed(claude, body, **fields):
    script = body["simulate"]
    fields = {"model": NEW_MODEL, "max_tokens": 1000, "messages": body["messages"], **fields}
    with claude.beta.messages.stream(**fields, extra_body={"simulate": script}) as stream:
        return stream.get_final_message()


def test_hidden_thinking_has_no_text_and_is_billed(claude):
    message = streamed(claude, request(hidden_thinking=0.1, text="Hi", gzip=True))
    assert (message.content[0].thinking, message.content[1].text) == ("", "Hi")
    assert message.content[0].signature and message.usage.output_tokens_details.thinking_tokens == 6


def test_each_iteration_is_billed_under_its_own_model(claude):
    fallback = {"model": "claude-opus-5-6", "text": "I would rather"}
    message = streamed(claude, request(compaction=True, advisor="claude-fable-5-2", fallback=fallback))
    assert message.model == "claude-opus-5-6" and message.content[0].content
    assert [(step.type, getattr(step, "model", None)) for step in message.usage.iterations] == [
        ("compaction", None),
        ("message", NEW_MODEL),
        ("advisor_message", "claude-fable-5-2"),
        ("fallback_message", "claude-opus-5-6"),
    ]


def test_a_repeated_prefix_is_read_from_the_cache_and_a_changed_one_is_not(claude):
    body = request(text="Yes.")
    cached = {"cache_control": {"type": "ephemeral"}, "system": body["simulate"]["key"]}
    first = streamed(claude, body, **cached).usage
    body["messages"] += [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": "And?"}]
    second = streamed(claude, body, **cached).usage
    body["messages"][0]["content"] += " Please."
    changed = streamed(claude, body, **cached).usage
    assert first.cache_read_input_tokens == changed.cache_read_input_tokens == 0
    assert second.cache_read_input_tokens == first.cache_creation_input_tokens > 0


async def test_the_default_tool_runner_sends_only_new_messages_on_its_thread(claude, api):
    @anthropic.beta_tool
    def depth() -> str:
        """The depth of the harbour."""
        return "9 m"

    lost = {"type": "not_found_error", "message": "Lost.", "details": {"error_code": "thread_not_found"}}
    body = request(tools=[[{"name": "depth"}]] * 2, turn_faults=[[], [], [{"status": 404, "error": lost}]])
    runner = claude.beta.messages.tool_runner(
        model=NEW_MODEL,
        max_tokens=1000,
        messages=body["messages"],
        tools=[depth],
        extra_body={"simulate": body["simulate"]},
    )
    assert runner.until_done().stop_reason == "end_turn"
    seen = await api.upstream({"request": body})
    assert [(entry["turn"], entry["status"], '"continue"' in entry["body"]) for entry in seen] == [
        (0, 200, False),
        (1, 200, True),
        (2, 404, True),
        (2, 200, False),
    ]
    assert "made-up" not in str(seen)


CALL = {"type": "tool_use", "id": "a", "name": "depth", "input": {}}
SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}


def result(**fields):
    return [{"type": "tool_result", "tool_use_id": "a", **fields}]


@pytest.mark.parametrize(
    ("turns", "cause"),
    [
        ([[CALL], result(content={"depth": 9})], "string or a list"),
        ([[CALL], result(content=[{"type": "text", "text": " "}])], "non-empty"),
        ([[CALL], result(content=[{"type": "depth"}])], "must be one of"),
        ([[CALL], result(content="", is_error=True)], "cannot be empty"),
        ([[CALL], result(), [CALL], result()], "unique"),
        ([[CALL], "Well?"], "without `tool_result`"),
        ([[SEARCH], "Well?"], "no result block"),
        ([[{"type": "web_search_tool_result", "tool_use_id": "s"}], "Well?"], "unexpected"),
        (["Yes.", [CALL]], "cannot hold"),
        ([[{"type": "thinking", "thinking": "Hm"}, CALL], result()], "signature"),
    ],
)
def test_it_refuses_what_the_api_refuses(turns, cause):
    body = request()
    body["messages"] += [{"role": ("assistant", "user")[n % 2], "content": c} for n, c in enumerate(turns)]
    with pytest.raises(InvalidRequest, match=cause):
        check(body)
