"""Threads: the API holds a conversation, and each request sends only its new messages."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from tidewire.errors import InvalidRequest
from tidewire.protocol.fold import UNUSABLE_MARKS, without
from tidewire.protocol.jsonio import Json
from tidewire_cli.simulator.checks import CodedError, blocks_of

_SENT_ONLY_AT_CREATE = ("system", "tools")


@dataclass
class _Held:
    """A conversation up to one response. A response can be continued once."""

    fields: Json
    messages: list[Json]
    state: Literal["open", "in_flight", "continued"] = "open"


class Threads:
    def __init__(self) -> None:
        self._held: dict[str, _Held] = {}

    def expand(self, request: Json) -> Json:
        """The request as it would be without a thread, with all that the thread holds."""
        if (held := self._continued_by(request)) is None:
            return request
        if repeated := request.keys() & _SENT_ONLY_AT_CREATE:
            raise InvalidRequest(f"{min(repeated)}: cannot be sent when continuing a thread")
        if not isinstance(request.get("messages"), list):
            raise InvalidRequest("messages: Field required")
        return {**request, **held.fields, "messages": held.messages + request["messages"]}

    def _continued_by(self, request: Json) -> _Held | None:
        thread = request.get("thread")
        if thread is None or thread == {"type": "create"}:
            return None
        if not isinstance(thread, dict) or thread.get("type") != "continue":
            raise InvalidRequest("thread.type: must be create or continue")
        held = self._held.get(str(thread.get("previous_message_id")))
        if held is None:
            raise CodedError("thread_not_found", "No thread is held for that message.", not_found=True)
        if held.state == "in_flight":
            raise CodedError("thread_continue_in_flight", "Another request is continuing that message.")
        if held.state == "continued":
            raise CodedError("thread_already_continued", "That message has already been continued.")
        return held

    @contextmanager
    def turn(self, request: Json, message: Json, entry: Json) -> Iterator[None]:
        """Surrounds the sending of an answer, which joins the thread only if it is sent whole."""
        previous = self._continued_by(request)
        if previous:
            previous.state = "in_flight"
        try:
            yield
        finally:
            if previous:
                previous.state = "continued" if entry["finished"] else "open"
            if entry["finished"] and message and request.get("thread"):
                self._hold(request, message)

    def _hold(self, request: Json, message: Json) -> None:
        messages = list(request["messages"])
        content = [without(block, UNUSABLE_MARKS) for block in message["content"]]
        if messages[-1]["role"] == "assistant":  # a paused turn and its sequel are one turn
            content = blocks_of(messages.pop()) + content
        if content:
            messages.append({"role": "assistant", "content": content})
        fields = {name: request[name] for name in _SENT_ONLY_AT_CREATE if name in request}
        self._held[message["id"]] = _Held(fields, messages)
