"""Tools that count the live objects of the worker that runs them."""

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


@tidewire.tool
async def count_prompts(least_bytes: int) -> int:
    """Count the byte strings of at least this size that the worker's objects refer to."""
    gc.collect()
    held = gc.get_referents(*gc.get_objects())
    return len({id(found) for found in held if type(found) is bytes and len(found) >= least_bytes})
