"""Cursors, and the entries that carry frames through the log and pub/sub.

    ORDER.SEQ.TOKEN   frame SEQ of the log, written under the claim TOKEN
    ORDER.pN          page N of the stored result, once the log is gone
    ORDER.end         the end event

ORDER is the generation's creation time in microseconds on Redis's clock, and is unique, so a cursor
also names its generation within a conversation. An entry is `PREVIOUS_CURSOR CURSOR EVENTS_JSON`.
The store's Lua is given the forms that it writes.
"""

import re

START = b"-"
UNKNOWN = b"?"

FRAME_FORM = b"%d.%d.%b"
END_FORM = b"%d.end"

_FORM = re.compile(r"[0-9]{1,16}\.(?:[0-9]{1,9}\.[0-9a-f]{1,16}|p[0-9]{1,6}|end)")


def from_client(after: str | None) -> bytes:
    if not after:
        return START
    return after.encode() if _FORM.fullmatch(after) else UNKNOWN


def of_frame(order: int, seq: int, token: bytes) -> bytes:
    return FRAME_FORM % (order, seq, token)


def of_page(order: int, page: int) -> bytes:
    return b"%d.p%d" % (order, page)


def of_end(order: int) -> bytes:
    return END_FORM % order


def is_end(cursor: bytes) -> bool:
    return cursor.endswith(b".end")


def order_of(cursor: bytes) -> int | None:
    order, dot, _ = cursor.partition(b".")
    return int(order) if dot else None


def page_of(cursor: bytes, order: int) -> int | None:
    before, found, page = cursor.partition(b"%d.p" % order)
    return int(page) if found and not before else None


def covers(held: bytes, cursor: bytes) -> bool:
    """Whether a viewer at `held` has surely had the frame at `cursor`."""
    ours, theirs = held.split(b"."), cursor.split(b".")
    return len(ours) == len(theirs) == 3 and ours[2] == theirs[2] and int(ours[1]) >= int(theirs[1])
