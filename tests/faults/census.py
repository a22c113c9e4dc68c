"""A tool that counts the live objects of the worker that runs it."""

import gc
from collections import Counter

import tidewire


def name_of(kind):
    return f"{kind.__module__}.{kind.__qualname__}"


@tidewire.tool
async def census() -> dict:
    """Count the worker's live objects, by class."""
    gc.collect()
    return Counter(name_of(type(found)) for found in gc.get_objects())
