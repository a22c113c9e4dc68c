"""Go on with an interrupted answer, so that viewers see one message. No I/O.

Models up to Claude 4.5 take the text as a prefill. Later ones refuse that, so they are asked in a user
message. They are also asked to repeat the last few words first: only that shows whether the break fell
inside a word, and what whitespace follows it.
"""

import re

from tidewire.protocol.events import block_delta, block_start, block_stop
from tidewire.protocol.fold import Draft, Fold, text_of
from tidewire.protocol.jsonio import Json, RawObject
from tidewire_core.generation import usage
from tidewire_core.generation.history import THINKING

_ANCHOR_CHARS = 40
_PREFILL_MODELS = re.compile(
    r"claude-(?:3-|4-(?:opus|sonnet)|(?:opus|sonnet|haiku)-4(?:-[015])?(?:$|[-@]\d{8}|-latest))"
)


class Continuation:
    """Rewrites a fresh response's events to follow `draft`."""

    def __init__(self, draft: Draft) -> None:
        self._text = text_of([draft.build()])
        self._trailing = self._text[len(self._text.rstrip()) :]
        self._anchor = ""
        self._head: str | None = ""  # the new text, for as long as it may still be a repeat
        self._own = Fold()
        self._indexes: dict[int, int] = {}
        self._next = len(draft.blocks)
        self._open = self._next - 1 if draft.blocks[self._next - 1].open else None
        self.hidden_bytes = 0

    def ask(self, request: RawObject, model: str) -> None:
        thinking = request.values.get("thinking")
        thinks = isinstance(thinking, dict) and thinking.get("type") != "disabled"
        if not thinks:  # with thinking on, max_tokens must stay above its budget
            used = usage.estimate(len(self._text))
            request.set("max_tokens", max(request.values["max_tokens"] - used, 1))
        if _PREFILL_MODELS.search(model) and not thinks:
            request.extend("messages", [{"role": "assistant", "content": self._text.rstrip()}])
            return
        self._anchor = self._text.rstrip()[-_ANCHOR_CHARS:].lstrip()
        prompt = (
            "Your answer was interrupted. This much of it has been shown to me:\n\n"
            f"<partial_answer>\n{self._text}\n</partial_answer>\n\n"
            "Continue it, with no preamble and no remark on the interruption. Begin by repeating exactly "
            f"its last characters, given here without the tags, and go straight on:\n"
            f"<resume_from>{self._anchor}</resume_from>"
        )
        request.extend("messages", [{"role": "user", "content": prompt}])

    def rewrite(self, event: Json) -> list[Json]:
        kind = event["type"]
        self._own.apply(event)
        if kind == "message_start":
            whole = enumerate(event["message"].get("content") or ())
            return [out for i, block in whole for out in self._start(i, block) + self._stop(block_stop(i))]
        if kind == "content_block_start":
            return self._start(event["index"], event["content_block"])
        if kind == "content_block_delta":
            return self._delta(event)
        if kind == "content_block_stop":
            return self._stop(event)
        if kind in ("message_delta", "message_stop"):
            return [*self._close_kept(), event]
        return [event]

    def _start(self, index: int, block: Json) -> list[Json]:
        # Its signature is tied to a prompt that the caller never sent, so it could never be sent back.
        if block["type"] in THINKING:
            return []
        is_text = block["type"] == "text"
        if is_text and self._open is not None:
            self._indexes[index], self._open, events = self._open, None, []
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
            self.hidden_bytes += len(str(delta.get("thinking", "")))
            return []
        if self._head is None or delta.get("type") != "text_delta":
            return [{**event, "index": index}]
        self._head += str(delta.get("text", ""))
        words = self._head.lstrip()
        if self._anchor.startswith(words) or (
            words.startswith(self._anchor) and not words[len(self._anchor) :].strip()
        ):
            return []
        return self._join(index)

    def _join(self, index: int) -> list[Json]:
        head, self._head = self._head or "", None
        if self._anchor and head.lstrip().startswith(self._anchor):
            head = head.lstrip().removeprefix(self._anchor)
        if self._trailing:  # viewers already hold the whitespace that the model is about to write
            head = head.removeprefix(self._trailing) if head.startswith(self._trailing) else head.lstrip()
        return [block_delta(index, "text_delta", head)] if head else []

    def _stop(self, event: Json) -> list[Json]:
        if (index := self._indexes.pop(event["index"], None)) is None:
            return []
        if event.get("incomplete") and index == self._next - 1:
            self._next -= 1
        return [*(self._join(index) if self._head else ()), {**event, "index": index}]

    def _close_kept(self) -> list[Json]:
        index, self._open = self._open, None
        return [] if index is None else [block_stop(index)]
