"""Check a person's answer to a waiting call, and say what to store for it. No I/O."""

from dataclasses import asdict, replace
from typing import NamedTuple

from tidewire.errors import InvalidRequest, TidewireError
from tidewire.protocol.jsonio import Json, dumps
from tidewire_core.generation.calls import Approval, Result
from tidewire_core.generation.state import State


class Answer(NamedTuple):
    """Equal answers have equal values, which is how the store tells a repeat from a conflict."""

    key: str
    value: bytes
    event: Json


def answer_to(state: State, tool_use_id: str, given: Approval | Result) -> Answer:
    """The call may have been answered already; only the store can say which answer came first."""
    call = next((call for call in state.calls if call.needs and call.shown_id == tool_use_id), None)
    if call is None:
        raise TidewireError("not_found_error", "This generation has no call with that id to be answered.")
    if call.needs == "approval" and not isinstance(given, Approval):
        raise InvalidRequest("This call runs on the worker, and needs an approval: send `approve`.")
    if call.needs == "result" and not isinstance(given, Result):
        raise InvalidRequest("This is a call to a client tool, and needs its result: send `result`.")
    return Answer(call.key, dumps(asdict(given)), replace(call, answer=given, output=None).event())
