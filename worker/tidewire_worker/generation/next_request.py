"""Build the next request from the caller's own, changing only what must change. No I/O."""

from tidewire.protocol.fold import without
from tidewire.protocol.jsonio import Json, RawObject
from tidewire_core.generation.history import history
from tidewire_core.generation.state import State
from tidewire_worker.generation.continuation import Continuation


def next_request(
    prompt: bytes,
    state: State,
    *,
    model: str | None = None,
    tools: list[Json] | None = None,
    continuation: Continuation | None = None,
    asked_model: str = "",
) -> bytes:
    """`model` replaces the caller's, which is `asked_model`."""
    finished = state.fold.drafts[: state.turns_finished]
    if not (model or tools or finished or continuation):
        return prompt
    request = RawObject(prompt.decode())
    if model:
        request.set("model", model)
    if tools:
        request.extend("tools", tools)
    if finished:
        request.extend("messages", history(finished, state.calls, completed=True))
        container = finished[-1].fields.get("container")
        if isinstance(container, dict) and "id" in container:
            asked = request.values.get("container")
            request.set(
                "container", asked | {"id": container["id"]} if isinstance(asked, dict) else container["id"]
            )
        choice = request.values.get("tool_choice")
        if state.calls and isinstance(choice, dict) and choice.get("type") in ("any", "tool"):
            # A forced call has been made. Forcing it on every turn could only end at the cap.
            request.set("tool_choice", without(choice, ("name",)) | {"type": "auto"})
    if continuation:
        continuation.ask(request, model or asked_model)
    return request.encode()


def streaming(request: bytes) -> bytes:
    """Stored requests are objects that end in their closing brace and have no `stream`."""
    return b"".join((memoryview(request)[:-1], b',"stream":true}'))
