"""Stream an answer to the terminal: text on stdout, everything else on stderr."""

import re
import sys

from tidewire.client import Client
from tidewire.protocol.fold import Fold
from tidewire.protocol.jsonio import Json

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Text can't move the cursor, retitle the window or otherwise drive the terminal."""
    return _CONTROL.sub(lambda found: "" if found[0] == "\r" else "\ufffd", text)


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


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
        case {"type": "message_start", "message": {"id": str(id)}} if id.startswith("msg_sim"):
            return "simulated output"
        case {"type": "generation.retrying", "error": error}:
            return f"retrying: {error['message']}"
        case {"type": "generation.tool", "state": "running", "label": label}:
            return str(label)
        case {"type": "generation.failed", "error": error}:
            return f"failed: {error['message']}"
        case {"type": "generation.cancelled"}:
            return "cancelled"
    return None


def show(client: Client, id: str, *, holds_back: bool) -> bool:
    """Returns whether it completed.

    Text that has been printed can't be taken back. So where a restart is possible and stdout is a
    file or a pipe, `holds_back` prints only the final text.
    """
    mid_line, said, completed = False, set(), False
    for update in client.stream(id):
        for event in update.events:
            remark = _remark(event)
            if event["type"] == "generation.reset" and not holds_back:
                remark = "the unfinished answer above was dropped"
            if remark and (remark not in said or event["type"] != "message_start"):
                said.add(remark)
                note(("\n" if mid_line and sys.stdout.isatty() else "") + f"[{remark}]")
                mid_line &= not sys.stdout.isatty()
            text = (update.text if event is update.end else "") if holds_back else _new_text(event)
            if text:
                print(printable(text), end="", flush=True)
                mid_line = not text.endswith("\n")
            completed = event["type"] == "generation.completed"
    if mid_line:
        print()
    return completed
