"""Build the next request from the caller's own, changing only what must change. No I/O.

Later turns follow the tool runner in Anthropic's SDK: they keep the container, send a paused turn's token,
and continue a thread from the last message.
"""

from collections.abc import Sequence

from tidewire.protocol.fold import Draft, without
from tidewire.protocol.jsonio import Json, RawObject
from tidewire_core.generation.branches import enables_resumption
from tidewire_core.generation.history import is_paused
from tidewire_core.generation.state import State

_THREAD_LOST = ("thread_not_found", "thread_already_continued", "thread_continue_in_flight")


def next_request(
    prompt: bytes, state: State, *, model: str | None = None, tools: Sequence[Json] = ()
) -> bytes:
    """`model` replaces the caller's, and `tools` join the caller's."""
    finished = state.fold.drafts[: state.turns_finished]
    if not (model or tools or finished):
        return prompt
    request = RawObject(prompt.decode())
    if model:
        request.set("model", model)
    if tools and _member(request.values, "thread", "type") != "continue":  # A thread keeps its first tools.
        request.extend("tools", list(tools))
    if finished:
        _add_turns(request, state, finished[-1])
        _keep_container(request, finished)
        _resume(request, finished[-1])
        request.discard("fallback_credit_token")  # It is good for one request.
        if state.calls and _member(request.values, "tool_choice", "type") in ("any", "tool"):
            # A forced call has been made. Forcing it on every turn could only end at the cap.
            request.set("tool_choice", without(request.values["tool_choice"], ("name",)) | {"type": "auto"})
    return request.encode()


def streaming(request: bytes) -> bytes:
    """Stored requests are objects that end in their closing brace and have no `stream`."""
    return b"".join((memoryview(request)[:-1], b',"stream":true}'))


def asks_for_resumption(prompt: bytes) -> bool:
    """Few requests do, so most are spared a parse."""
    return b'"resumption"' in prompt and enables_resumption(RawObject(prompt.decode()).values)


def is_thread_lost(error: Json | None) -> bool:
    return _member(error or {}, "details", "error_code") in _THREAD_LOST


def replays_thread(state: State) -> bool:
    """Whether upstream has said that it can't continue the thread for this turn."""
    return any(each.turn == state.turns_finished and is_thread_lost(each.error) for each in state.attempts)


def _member(values: Json, outer: str, inner: str) -> object:
    found = values.get(outer)
    return found.get(inner) if isinstance(found, dict) else None


def _add_turns(request: RawObject, state: State, last: Draft) -> None:
    turns = state.history(completed=True, turns=state.turns_finished)
    if request.values.get("thread") and not replays_thread(state):
        # Upstream holds everything up to its last message, and the thread's system prompt and tools.
        request.set("thread", {"type": "continue", "previous_message_id": last.fields.get("id")})
        request.set("messages", [] if is_paused(last) else turns[-1:])
        request.discard("system")
        request.discard("tools")
    elif turns and _member(request.values, "resumption", "token"):
        # The caller was resuming a turn, and that turn must go back as one message.
        *earlier, paused = request.values["messages"]
        begun = paused["content"]
        blocks = begun if isinstance(begun, list) else [{"type": "text", "text": begun}]
        request.set("messages", [*earlier, {**paused, "content": blocks + turns[0]["content"]}, *turns[1:]])
    else:
        request.extend("messages", turns)


def _keep_container(request: RawObject, finished: list[Draft]) -> None:
    """A turn that ran no code may not name the container, but later ones still need it."""
    ids = (_member(draft.fields, "container", "id") for draft in reversed(finished))
    if id := next(filter(None, ids), None):
        asked = request.values.get("container")
        request.set("container", asked | {"id": id} if isinstance(asked, dict) else id)


def _resume(request: RawObject, last: Draft) -> None:
    """A token continues only the turn that it came with."""
    if not enables_resumption(request.values):
        return
    offered = _member(last.fields, "stop_details", "resumption")
    if not is_paused(last):
        request.set("resumption", {"type": "enabled"})
    elif isinstance(offered, dict) and offered.get("type") == "available":
        request.set("resumption", {"type": "enabled", "token": offered.get("token")})
    else:
        request.set("resumption", {"type": "disabled"})
