"""Times in a query string."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import AwareDatetime, BeforeValidator

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
# A number is a Unix time, so 20270104 would be a moment in 1970. Only 0 is surely meant as one.
_SHORT_NUMBER = re.compile(r"[1-9]\d{0,7}")
# A `+` that wasn't percent-encoded arrives as a space.
_LOST_PLUS = re.compile(r"(?<=:\d\d)(\.\d+)? (\d\d:?\d\d)$")


def _tidy(text: object) -> object:
    if not isinstance(text, str):
        return text
    text = text.strip()
    if _SHORT_NUMBER.fullmatch(text):
        raise ValueError("write a date as 2027-01-04, or a time as 2027-01-04T14:02:00Z")
    return f"{text}T00:00:00Z" if _DATE.fullmatch(text) else _LOST_PLUS.sub(r"\1+\2", text)


# A time of day must name its zone, since a guess would give a wrong list with no error. A date is in UTC.
Time = Annotated[AwareDatetime, BeforeValidator(_tidy)]


def order_at(time: datetime) -> int:
    """Generations with a lower order were created before this time."""
    return max((time - _EPOCH) // timedelta(microseconds=1), 0)


def first_order_after(time: datetime) -> int:
    """`created_at` is shown to the millisecond, and a generation isn't after its own."""
    return (order_at(time) // 1000 + 1) * 1000
