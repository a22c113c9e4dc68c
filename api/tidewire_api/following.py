"""Find the generation that a create follows, and about how much its history adds to the request.

The worker assembles that history only when the generation starts. The sizes here are estimates, which let
budgets and the workers' memory limit count a long chat for more than its newest message.
"""

from typing import NamedTuple

from tidewire.errors import NotFound
from tidewire_core.control import conversations
from tidewire_core.control.generations import Generations
from tidewire_core.generation.options import LATEST, Options
from tidewire_core.store.life.creating import Parent
from tidewire_core.store.records import Record

_CONTEXT_FIELDS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens")


class Past(NamedTuple):
    parent: Parent | None = None
    bytes: int = 0
    tokens: int = 0


async def of_create(generations: Generations, tenant: str, options: Options, repeated_bytes: int) -> Past:
    """`repeated_bytes` is the part of a request that each turn sends again, such as its system prompt."""
    if options.follows == LATEST and options.conversation:
        parent = await conversations.newest(generations, tenant, options.conversation)
    else:
        id = options.follows or ""
        if (parent := await _named(generations, tenant, id)) is None:
            # The store refuses this, unless it repeats a create from before that generation went.
            return Past(Parent(id))
    if parent is None:
        return Past()
    own_bytes = max(parent.plan.bytes - repeated_bytes, 0) + parent.size
    return Past(Parent.of(parent), parent.plan.history_bytes + own_bytes, _context_tokens(parent))


async def of_retry(generations: Generations, record: Record) -> Past:
    """A retry follows what the first try followed, even if that turn has since been deleted."""
    if record.follows is None:
        return Past()
    nearest = await anext(generations.branch(record), None)
    parent = Parent(record.follows, 0, record.tree, record.expires_ms)
    return Past(parent, record.plan.history_bytes, _context_tokens(nearest) if nearest else 0)


async def _named(generations: Generations, tenant: str, id: str) -> Record | None:
    try:
        record = await generations.fetch(id)
    except NotFound:
        return None
    return record if record.plan.tenant == tenant else None


def _context_tokens(record: Record) -> int:
    """What its last request and answer came to, or else the most that they may come to."""
    messages = record.state().fold.messages if record.status == "completed" else []
    usage = messages[-1].get("usage") if messages else None
    counts = [usage.get(name) for name in _CONTEXT_FIELDS] if isinstance(usage, dict) else []
    return sum(count for count in counts if isinstance(count, int)) or record.plan.reserve
