"""Find where a continuation's text joins the text that viewers already hold. No I/O.

With a prefill, the API itself goes on from the kept text. Otherwise the model is asked to begin by repeating
its last characters, the anchor. Only that shows whether the break fell inside a word, and only that proves
that the model is going on at all. One that does anything else fails its attempt, and the answer restarts.
"""

from tidewire_core.generation.recovery import Failure

_ANCHOR_CHARS = 40
# A kept text shorter than this could recur by chance, so its return doesn't show that the model began again.
_TELLING_CHARS = 12
_TAGS = ("<partial_answer>", "</partial_answer>", "<resume_from>", "</resume_from>")


def unjoined() -> Failure:
    message = "The model was asked to continue its interrupted answer, and wrote something else."
    return Failure("unjoined", "continuation_error", message)


class Seam:
    def __init__(self, kept: str, *, prefill: bool) -> None:
        self.proved = prefill
        self._kept = kept
        self._trailing = kept[len(kept.rstrip()) :]
        self.anchor = "" if prefill else _anchor(kept.strip())
        opening = kept.strip()[:_ANCHOR_CHARS]
        # Some gateways ignore or echo a prefill. But one is trusted if its text repeats itself anyway.
        telling = len(opening) >= _TELLING_CHARS and not (prefill and opening in kept.strip()[1:])
        self._opening = opening if telling else ""
        self._tags = () if prefill else tuple(tag for tag in _TAGS if tag not in kept)
        self._head: str | None = ""  # the new text, until it is known to join
        self._tail = ""  # the end of the new text, while it could be the start of a tag

    def prompt(self) -> str:
        return (
            "Your answer was interrupted. This much of it has been shown to me:\n\n"
            f"<partial_answer>\n{self._kept}\n</partial_answer>\n\n"
            "Continue it, with no preamble and no remark on the interruption. Begin by repeating exactly "
            f"its last characters, given here without the tags, and go straight on:\n"
            f"<resume_from>{self.anchor}</resume_from>"
        )

    def take(self, piece: str) -> str:
        """What to add to the kept text for this piece of the new one."""
        text = self._tail + piece
        if any(tag in text for tag in self._tags):
            raise unjoined()
        before, bracket, after = text.rpartition("<")
        if bracket and any(tag.startswith(bracket + after) for tag in self._tags):
            text, self._tail = before, bracket + after
        else:
            self._tail = ""
        return self._join(text)

    def flush(self) -> str:
        """What has been held back, now that no more will follow it directly."""
        tail, self._tail = self._tail, ""
        return self._join(tail) + self._release_head()

    def _join(self, text: str) -> str:
        if self._head is None:
            return text
        self._head += text
        if self.anchor.startswith(self._head.lstrip()):
            return ""
        if self._opening.startswith(self._past_the_anchor().lstrip()):
            return ""
        return self._release_head()

    def _release_head(self) -> str:
        if self._head is None or not (self.proved or self._head.strip()):
            return ""
        rest = self._past_the_anchor()
        if self._opening and rest.lstrip().startswith(self._opening):
            raise unjoined()
        self._head, self.proved = None, True
        if not self._trailing:
            return rest
        # Viewers already hold the whitespace that the model has now written again.
        return rest.removeprefix(self._trailing) if rest.startswith(self._trailing) else rest.lstrip()

    def _past_the_anchor(self) -> str:
        head = self._head or ""
        if not self.anchor:
            return head
        if not head.lstrip().startswith(self.anchor):
            raise unjoined()
        return head.lstrip().removeprefix(self.anchor)


def _anchor(text: str) -> str:
    """It must differ from the text's own start, or a model that began again would seem to repeat it."""
    for size in range(_ANCHOR_CHARS, min(len(text), 4 * _ANCHOR_CHARS)):
        if not text.startswith(anchor := text[-size:].lstrip()):
            return anchor
    return text[-4 * _ANCHOR_CHARS :].lstrip()
