"""The tool results that an API key may see in a UI message. No I/O."""

from contextlib import suppress
from typing import Any

from tidewire.protocol.jsonio import loads
from tidewire_core.generation.state import State


def client_results(state: State) -> dict[tuple[int, str], Any]:
    """What the browser answered, by step and call. A worker's results are for the model, and stay out."""
    return {
        (call.turn + 1, call.shown_id): result.content if result.is_error else _as_posted(result.content)
        for call in state.calls
        if call.needs == "result" and (result := call.result)
    }


def _as_posted(content: Any) -> Any:
    """An object or an array is stored as its JSON text, which is how the model gets it."""
    if isinstance(content, str) and content.startswith(("{", "[")):
        with suppress(ValueError):
            return loads(content.encode())
    return content
