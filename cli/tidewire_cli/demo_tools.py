"""The tools that `tidewire dev` offers."""

import asyncio
import zlib

from tidewire import tool


@tool(label="Checking the tide tables…", idempotent=True)
async def tide_times(harbour: str) -> dict[str, str]:
    """Look up today's high and low tide. The times are made up, for a demo.

    Args:
        harbour: The name of a harbour or coastal town.
    """
    await asyncio.sleep(1)
    hour, minute = divmod(zlib.crc32(harbour.lower().encode()) % 720, 60)
    return {"harbour": harbour, "high": f"{hour:02}:{minute:02}", "low": f"{hour + 6:02}:{minute:02}"}


@tool(label="Booking a berth…", needs_approval=True)
def book_berth(harbour: str) -> dict[str, str]:
    """Book a berth for tonight, at the user's expense. Nothing is really booked: this is a demo.

    Args:
        harbour: The name of a harbour or coastal town.
    """
    return {"harbour": harbour, "berth": f"B{zlib.crc32(harbour.lower().encode()) % 40 + 1}"}
