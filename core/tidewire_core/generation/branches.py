"""Join the turns of a conversation's branch into one request. No I/O.

A turn's part of the request depends only on that turn, those before it and the input that follows it.
None of these change once it has been followed, so each request begins with the bytes of the last one,
and the prompt cache hits.
"""

import re
from dataclasses import dataclass
from typing import Any

from tidewire.protocol.fold import without
from tidewire.protocol.jsonio import Json, RawObject, dumps
from tidewire_core.generation.history import SERVER_CALLS, THINKING, history
from tidewire_core.generation.state import State

_ORPHAN_NOTE = "[The result of a tool call that is no longer open in this conversation follows.]"
# Upstreams give no code that tells bad messages from a bad setting, so their words must do.
_ABOUT_THE_INPUT = re.compile(
    r"^messages\b|\bmessages(\.|\[)\d|\b(prompt|input) is too long|\bcontext[ _](length|size|window)"
    r"|\b(image|pdf|document|content block)s?\b",
    re.IGNORECASE,
)
_ABOUT_ANOTHER_FIELD = re.compile(r"(?!messages\b)[a-z_]+(\.\w+)+:|(system|tools|model|max_tokens):")


@dataclass(frozen=True, slots=True, kw_only=True)
class Turn:
    """An ended generation that another follows."""

    prompt: bytes
    state: State
    completed: bool
    error: Json | None


def enables_resumption(request: Json) -> bool:
    resumption = request.get("resumption")
    return isinstance(resumption, dict) and resumption.get("type") == "enabled"


class Branch:
    """Give it the earlier turns, oldest first, and then ask for the `request`."""

    def __init__(self, prompt: bytes) -> None:
        self.size = len(prompt)
        self._request = RawObject(prompt.decode())
        self._pieces: list[str] = []
        self._last: Turn | None = None  # Its history waits for the next input, which may answer its calls.
        self._broken = False  # whether a turn has been deleted
        self._server_calls: set[str] = set()  # the ids of those that were made since

    def add(self, turn: Turn) -> None:
        if not _input_was_rejected(turn):
            self.size += self._add_input(RawObject(turn.prompt.decode()), turn)
            self._last = turn

    def skip_deleted(self) -> None:
        """Thinking is signed together with all that came before it, so from here on it is left out."""
        self._add_history(set(), goes_on=False)
        self._broken = True

    def request(self) -> bytes:
        self._add_input(self._request, None)
        self._request.set("messages", None, source=f"[{','.join(self._pieces)}]")
        return self._request.encode()

    def _add_input(self, request: RawObject, earlier: Turn | None) -> int:
        """`earlier` is the turn that made this request, unless it is the new one."""
        given = request.values["messages"]
        answered = {str(block.get("tool_use_id")) for block in _opening_results(given)}
        # A server call can wait beside the caller's own calls. Only a message of results lets it finish.
        goes_on = (
            bool(answered) and _is_only_results(given) and (earlier is None or _finished_a_call(earlier))
        )
        messages = _with_orphans_as_text(given, answered - self._add_history(answered, goes_on=goes_on))
        if earlier:
            # A request may have only four cache marks, and each turn's were meant for its own request.
            messages = [_without_cache_marks(message) for message in messages]
        if self._broken:
            messages = [kept for message in messages if (kept := _without_thinking(message))]
        # The caller's own text is kept where it can be, since parsing may round a number.
        return self._append(request.source("messages") if messages == given else dumps(messages).decode())

    def _add_history(self, answered: set[str], *, goes_on: bool) -> set[str]:
        """Returns the ids of the calls that it leaves for the next input to answer."""
        turn, self._last = self._last, None
        if turn is None:
            return set()
        state = turn.state
        calls = state.last_calls() if turn.completed else []
        still_open = {block["id"] for block, call in calls if not (call and call.result)}
        messages = history(
            state.fold.drafts,
            state.calls,
            completed=goes_on and bool(still_open) and still_open == answered,
            answered=still_open & answered,
            resumed=state.resumption,
            resumption=state.resumption and enables_resumption(self._request.values),
            thinking_from=len(state.fold.drafts) if self._broken else state.thinking_from,
        )
        if self._broken:
            messages = [kept for message in messages if (kept := self._without_orphans(message))]
        self.size += self._append(dumps(messages).decode())
        return still_open

    def _without_orphans(self, message: Json) -> Json | None:
        """Leave out what may point into a deleted turn. None if nothing is left.

        A server call's result needs its call, and a citation counts the documents of the whole request.
        """
        blocks = [without(block, ("citations",)) for block in message["content"]]
        self._server_calls.update(str(block.get("id")) for block in blocks if block["type"] in SERVER_CALLS)
        content = [
            b for b in blocks if not _is_server_result(b) or str(b["tool_use_id"]) in self._server_calls
        ]
        return {**message, "content": content} if content else None

    def _append(self, array: str) -> int:
        if items := array[1:-1].strip():
            self._pieces.append(items)
        return len(items)


def _input_was_rejected(turn: Turn) -> bool:
    """Messages that can't be sent, such as a broken image, would make every later turn fail too."""
    if turn.error is None or turn.state.fold.drafts:
        return False
    if turn.error["type"] == "invalid_request_error":
        words = turn.error["message"]
        return bool(_ABOUT_THE_INPUT.search(words)) and not _ABOUT_ANOTHER_FIELD.match(words)
    return bool(turn.error["type"] == "request_too_large")


def _is_server_result(block: Json) -> bool:
    return "tool_use_id" in block and block["type"] != "tool_result"


def _finished_a_call(turn: Turn) -> bool:
    """Whether its answer holds the result of a server call that the turn before it made."""
    blocks = [block for message in turn.state.history(completed=False) for block in message["content"]]
    made = [block.get("id") for block in blocks]
    return any(_is_server_result(block) and block["tool_use_id"] not in made for block in blocks)


def _is_only_results(messages: list[Any]) -> bool:
    kinds = [{block.get("type") == "tool_result" for block in _blocks(message)} for message in messages]
    return all(each == {True} for each in kinds)


def _blocks(message: Any) -> list[Json]:
    """Upstream judges a message's form, so one of any other form is passed on as it is."""
    content = message.get("content") if isinstance(message, dict) else None
    return content if isinstance(content, list) and all(isinstance(b, dict) for b in content) else []


def _opening(messages: list[Any]) -> int:
    """How many of the messages are the user's, before any other."""
    others = (
        n for n, each in enumerate(messages) if not isinstance(each, dict) or each.get("role") != "user"
    )
    return next(others, len(messages))


def _opening_results(messages: list[Any]) -> list[Json]:
    blocks = (block for message in messages[: _opening(messages)] for block in _blocks(message))
    return [block for block in blocks if block.get("type") == "tool_result"]


def _with_orphans_as_text(messages: list[Any], orphans: set[str]) -> list[Any]:
    """The API refuses a result whose call was deleted or has been settled, so it goes as plain content."""
    if not orphans:
        return messages
    mended = list(messages)
    for number, message in enumerate(messages[: _opening(messages)]):
        results: list[Json] = []
        rest: list[Json] = []
        for block in _blocks(message):
            if block.get("type") != "tool_result":
                rest.append(block)
            elif str(block.get("tool_use_id")) in orphans:
                rest += _as_plain_content(block)
            else:
                results.append(block)
        if rest:
            mended[number] = {**message, "content": results + rest}
    return mended


def _as_plain_content(result: Json) -> list[Json]:
    content = result.get("content")
    text = f"{_ORPHAN_NOTE}\n{content}" if isinstance(content, str) else _ORPHAN_NOTE
    return [{"type": "text", "text": text}, *_blocks(result)]


def _without_cache_marks(holder: Any) -> Any:
    """`holder` is a message, or a block that has blocks of its own."""
    if not (blocks := _blocks(holder)):
        return holder
    return {**holder, "content": [_without_cache_marks(without(b, ("cache_control",))) for b in blocks]}


def _without_thinking(message: Any) -> Any:
    """None if it holds nothing else."""
    if not (blocks := _blocks(message)):
        return message
    content = [block for block in blocks if block.get("type") not in THINKING]
    return {**message, "content": content} if content else None
