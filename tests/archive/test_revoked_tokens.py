"""A server's check of a token, while Redis lacks the revocations that the database holds."""

import asyncio

import pytest

from tests.archive.moving import cancelled
from tidewire.errors import TidewireError, Unavailable
from tidewire_core.hub import revoked
from tidewire_core.hub.hub import Hub
from tidewire_core.service.tokens import Grant
from tidewire_core.store import revocations


async def issue(deployment, **what):
    issued = await revocations.token_order(deployment.shard)
    return Grant("acme", issued=issued, **what).held_by(None, None)


async def start_server(deployment):
    server = Hub(deployment.generations).revoked
    await server.catch_up()
    return server


async def test_a_revoked_token_never_works_again_after_redis_is_wiped(ours):
    leaked, good = await issue(ours, conversation="leaked"), await issue(ours, conversation="good")
    await revocations.revoke(ours.store, "acme", "conversation", ["leaked"])
    await ours.copy()
    ours.wipe_redis()
    server = await start_server(ours)
    checks = [asyncio.create_task(server.check(grant)) for grant in (leaked, good)]
    await server.catch_up()
    await ours.copy()
    with pytest.raises(TidewireError, match="revoked"):
        await checks[0]
    assert await checks[1] == good


async def test_until_the_database_answers_only_the_tokens_that_predate_the_wipe_wait(ours, monkeypatch):
    monkeypatch.setattr(revoked, "RESTORE_WAIT_S", 0.05)
    old = await issue(ours, conversation="chat")
    ours.wipe_redis()
    for_a_stream = await issue(ours, generation=(await cancelled(ours.store)).id)
    server = await start_server(ours)
    for grant in (for_a_stream, await issue(ours, conversation="chat")):
        assert await server.check(grant) == grant
    with pytest.raises(Unavailable):
        await server.check(old)
