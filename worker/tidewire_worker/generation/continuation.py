"""Go on with an interrupted answer, so that viewers see one message. No I/O.

Models up to Claude 4.5 take the text as a prefill. Later ones refuse that, so they are asked in a user
message. Either way, the new response's events are rewritten to follow those that viewers already have.
"""

import re

from tidewire.protocol.events import block_delta, block_start, block_stop
from tidewire.protocol.fold import Draft, Fold, text_of
from tidewire.protocol.jsonio import Json, RawObject
from tidewire_core.generation.estimates import tokens_of_bytes
from tidewire_core.generation.history import SERVER_CALLS, THINKING, is_paused
from tidewire_worker.generation.seam import Seam, unjoined

_PREFILL_MODELS = re.compile(
    r"claude-(?:3-|4-(?:opus|sonnet)|(?:opus|sonnet|haiku)-4(?:-[015])?(?:$|[-@]\d{8}|-latest))"
)


def can_be_continued(request: Json, finished: list[Draft]) -> bool:
    """Whether a message can be added to this request, to ask for the rest of its answer.

    An output format would start a second document, a thread would keep the added message for good, and
    nothing but its results may follow a server call.
    """
    config = request.get("output_config")
    if request.get("output_format") or (isinstance(config, dict) and config.get("format")):
        return False
    if request.get("thread"):
        return False
    if not finished:
        last = request["messages"][-1] if request["messages"] else None
        return not (isinstance(last, dict) and last.get("role") == "assistant" and _is_paused_turn(last))
    blocks = finished[-1].build()["content"]
    answered = [block.get("tool_use_id") for block in blocks]
    open_call = any(block["type"] in SERVER_CALLS and block.get("id") not in answered for block in blocks)
    return not (open_call or is_paused(finished[-1]))


def _is_paused_turn(message: Json) -> bool:
    content = message.get("content")
    return isinstance(content, list) and any(isinstance(b, dict) and b.get("type") != "text" for b in content)


class Continuation:
    """Makes `request` ask for the rest of `draft`, and rewrites the response's events to follow it."""

    def __init__(self, draft: Draft, request: RawObject, model: str) -> None:
        text, thinking = text_of([draft.build()]), request.values.get("thinking")
        thinks = isinstance(thinking, dict) and thinking.get("type") != "disabled"
        prefill = bool(_PREFILL_MODELS.search(model)) and not thinks
        self._seam = Seam(text, prefill=prefill)
        self._own = Fold()  # checks the response as upstream sent it
        self._indexes: dict[int, int] = {}
        self._next = len(draft.blocks)
        self._open = self._next - 1 if draft.blocks[self._next - 1].open else None

        if not thinks:  # With thinking on, max_tokens must stay above its budget.
            left = max(request.values["max_tokens"] - _tokens(text), 1)
            request.set("max_tokens", min(left + _tokens(self._seam.anchor), request.values["max_tokens"]))
        if prefill:
            request.extend("messages", [{"role": "assistant", "content": text.rstrip()}])
        else:
            request.extend("messages", [{"role": "user", "content": self._seam.prompt()}])

    def rewrite(self, event: Json) -> list[Json]:
        """Raises a Failure if the response doesn't join the kept text."""
        kind = event["type"]
        self._own.apply(event)
        if kind == "message_start":
            events = []
            for index, block in enumerate(event["message"].get("content") or ()):
                events += self._start(index, block) + self._stop(block_stop(index))
            if stop_reason := event["message"].get("stop_reason"):
                events += [
                    *self._close_kept(),
                    {"type": "message_delta", "delta": {"stop_reason": stop_reason}},
                ]
            return events
        if kind == "content_block_start":
            return self._start(event["index"], event["content_block"])
        if kind == "content_block_delta":
            return self._delta(event)
        if kind == "content_block_stop":
            return self._stop(event)
        if kind in ("message_delta", "message_stop"):
            return [*self._flush(self._next - 1), *self._close_kept(), event]
        return [event]

    def _start(self, index: int, block: Json) -> list[Json]:
        # Its signature is tied to a prompt that the caller never sent, so it could never be sent back.
        if block["type"] in THINKING:
            return []
        is_text = block["type"] == "text"
        if is_text and self._open is not None:
            self._indexes[index], events = self._open, []
        else:
            events = [
                *self._close_kept(),
                block_start(self._next, {**block, "text": ""} if is_text else block),
            ]
            self._indexes[index] = self._next
            self._next += 1
        if is_text and block.get("text"):
            events += self._delta(block_delta(index, "text_delta", block["text"]))
        return events

    def _delta(self, event: Json) -> list[Json]:
        delta, index = event["delta"], self._indexes.get(event["index"])
        if index is None:
            return []
        if delta.get("type") != "text_delta":
            return [{**event, "index": index}]
        text = self._seam.take(str(delta.get("text", "")))
        return [block_delta(index, "text_delta", text)] if text else []

    def _stop(self, event: Json) -> list[Json]:
        if (index := self._indexes.get(event["index"])) is None:
            return []
        events = self._flush(index)
        if index == self._open:
            if not self._seam.proved or event.get("incomplete"):
                raise unjoined()
            self._open = None
        if event.get("incomplete") and index == self._next - 1:
            self._next -= 1
        return [*events, {**event, "index": index}]

    def _flush(self, index: int) -> list[Json]:
        text = self._seam.flush()
        return [block_delta(index, "text_delta", text)] if text else []

    def _close_kept(self) -> list[Json]:
        """Text that was cut in the middle can end only once the model has been seen to go on from it."""
        index, self._open = self._open, None
        if index is None:
            return []
        events = self._flush(index)
        if not self._seam.proved:
            raise unjoined()
        return [*events, block_stop(index)]


def _tokens(text: str) -> int:
    return tokens_of_bytes(len(text.encode(errors="replace")))
