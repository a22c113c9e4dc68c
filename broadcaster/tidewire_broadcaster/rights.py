"""What a socket's tokens allow. Each check that needs Redis waits until Redis answers."""

import time
from collections.abc import Sequence

from tidewire.errors import NotFound, TidewireError
from tidewire_broadcaster.messages import Target
from tidewire_core.control import conversations, takeover
from tidewire_core.generation import cursors
from tidewire_core.hub.hub import Hub
from tidewire_core.service.process import persistently
from tidewire_core.service.tokens import Grant, covers, not_allowed

_SIGHT_FIELDS = ("tenant", "generation", "conversation", "view", "can_respond")


def names(grant: Grant, target: Target) -> bool:
    """Whether the token names the target itself. Raises if it can't even cover it.

    A conversation's token may cover a generation, but only that generation's record can tell.
    """
    if target.name == (grant.generation if target.kind == "id" else grant.conversation):
        return True
    if target.kind == "id" and grant.conversation:
        return False
    raise not_allowed(f"watching that {'generation' if target.kind == 'id' else 'conversation'}")


def see_the_same(old: Grant, new: Grant) -> bool:
    return all(getattr(old, name) == getattr(new, name) for name in _SIGHT_FIELDS)


async def cover(hub: Hub, grants: Sequence[Grant], id: str) -> bool:
    """A generation that doesn't exist looks the same as one that these tokens don't cover."""
    try:
        plan = await persistently(lambda: hub.generations.fetch_plan(id))
    except NotFound:
        return False
    return any(covers(grant, id, plan) for grant in grants)


async def check_token(hub: Hub, grant: Grant) -> Grant:
    """Raises if it has been revoked. Returns the grant to keep."""
    return await persistently(lambda: hub.revoked.check(grant))


async def check_subscription(hub: Hub, grant: Grant, target: Target, cursor: bytes) -> bytes:
    """Raises if it isn't allowed. Returns the cursor to use, since another's end mustn't count as the end."""
    if target.kind == "conversation":
        return cursor
    if not names(grant, target) and not await cover(hub, [grant], target.name):
        raise NotFound
    if cursors.is_end(cursor):
        record = await persistently(lambda: hub.generations.fetch(target.name))
        return cursor if cursor == cursors.of_end(record.order) else cursors.UNKNOWN
    return cursor


async def cancel(hub: Hub, grants: Sequence[Grant], target: Target) -> None:
    relevant = [grant for grant in grants if grant.conversation or grant.generation == target.name]
    able = [grant for grant in relevant if await _may_cancel(hub, grant)]
    for_the_conversation = [grant for grant in able if grant.conversation == target.name]
    if target.kind == "id" and able and await cover(hub, able, target.name):
        await persistently(lambda: takeover.cancel(hub.store, target.name))
    elif target.kind == "conversation" and for_the_conversation:
        tenant = for_the_conversation[0].tenant
        await persistently(lambda: conversations.cancel(hub.store, tenant, target.name))
    else:
        raise not_allowed("cancelling that; subscribe with one that has can_cancel")


async def _may_cancel(hub: Hub, grant: Grant) -> bool:
    if not grant.can_cancel or grant.has_expired(time.time()):
        return False
    try:
        await check_token(hub, grant)
    except TidewireError:
        return False
    return True
