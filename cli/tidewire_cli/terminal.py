"""Stream an answer to the terminal: text on stdout, everything else on stderr."""

import json
import re
import sys

from tidewire import Client
from tidewire.errors import TidewireError
from tidewire.protocol.fold import Fold
from tidewire.protocol.jsonio import Json

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Text can't move the cursor, retitle the window or otherwise drive the terminal."""
    return _CONTROL.sub(lambda found: "" if found[0] == "\r" else "\ufffd", text)


def one_line(text: str) -> str:
    """Spell out line breaks and invisible characters too, where a person decides by what they read."""
    return "".join(char if char.isprintable() else json.dumps(char).strip('"') for char in text)


def money(usd: float) -> str:
    return f"${usd:,.2f}" if usd >= 1 or usd == 0 else f"${usd:.6f}"


def note(text: str, end: str = "\n") -> None:
    print(printable(text), end=end, file=sys.stderr, flush=True)


def _new_text(event: Json) -> str:
    match event:
        case {"type": "content_block_delta", "delta": {"type": "text_delta", "text": str(text)}}:
            return text
        case {"type": "content_block_start", "content_block": {"type": "text", "text": str(text)}}:
            return text
        case {"type": "message_start"}:
            return Fold([event]).text
    return ""


def _remark(event: Json) -> str | None:
    match event:
        case {"type": "generation.retrying", "error": error}:
            return f"retrying: {error['message']}"
        case {"type": "generation.tool", "state": "running", "label": label}:
            return str(label)
        case {"type": "generation.tool", "state": "waiting", "needs": needs, "name": name}:
            return f"{name} is waiting for {'approval' if needs == 'approval' else 'its result'}"
        case {"type": "generation.tool", "state": "denied", "name": name}:
            return f"{name} was denied"
        case {"type": "generation.completed", "stop_reason": "max_tokens"}:
            return "cut at max_tokens"
        case {"type": "generation.completed", "stop_reason": "refusal"}:
            return "refused"
        case {"type": "generation.failed", "error": error}:
            return f"failed: {error['message']}"
        case {"type": "generation.cancelled"}:
            return "cancelled"
    return None


def _is_simulated(event: Json) -> bool:
    return event["type"] == "message_start" and str(event["message"].get("id")).startswith("msg_sim")


class _Screen:
    """Keeps remarks off the line that the answer is on, when both reach one terminal."""

    def __init__(self) -> None:
        self._mid_line = False

    def write(self, text: str) -> None:
        if text:
            print(printable(text), end="", flush=True)
            self._mid_line = not text.endswith("\n")

    def remark(self, text: str) -> None:
        if sys.stdout.isatty():
            self.end_line()
        note(f"[{one_line(text)}]")

    def end_line(self) -> None:
        if self._mid_line:
            self.write("\n")


def _ask_about(client: Client, id: str, call: Json) -> None:
    """Anything but a yes is a denial, and other words go to the model as its reason."""
    for line in json.dumps(call["input"], indent=2, ensure_ascii=False).split("\n"):
        note(f"  {one_line(line)}")
    note(f"Run {one_line(call['name'])} with this input? [y/N, or a reason to deny] ", end="")
    typed = sys.stdin.readline()
    if not (sys.stdin.isatty() and typed.endswith("\n")):
        note("")
    answer = typed.strip()
    try:
        if answer.lower() in ("y", "yes"):
            client.approve(id, call["tool_use_id"])
        else:
            client.deny(id, call["tool_use_id"], None if answer.lower() in ("", "n", "no") else answer)
    except TidewireError as error:
        if error.status != 409:
            raise
        note(f"[too late: {error.message}]")


def stream_answer(client: Client, id: str, *, holds_back: bool = False, asks: bool = False) -> bool:
    """Returns whether it completed. With `asks`, the person at the terminal answers its approvals.

    Text that has been printed can't be taken back. So where a restart is possible and stdout is a
    file or a pipe, `holds_back` prints only the final text.
    """
    screen, said_simulated, completed = _Screen(), False, False
    for update in client.stream(id):
        for event in update.events:
            if not said_simulated and _is_simulated(event):
                said_simulated = True
                screen.remark("simulated output")
            if event["type"] == "generation.reset" and not holds_back:
                screen.remark("the unfinished answer above was dropped")
            elif remark := _remark(event):
                screen.remark(remark)
            if not holds_back:
                screen.write(_new_text(event))
            elif event is update.end:
                screen.write(update.text)
            completed = event["type"] == "generation.completed"
        for call in update.pending_calls if asks else ():
            _ask_about(client, id, call)
    screen.end_line()
    return completed
