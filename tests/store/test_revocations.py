"""Revocations in the store."""

from tidewire_core.service.tokens import mark_of
from tidewire_core.store import revocations
from tidewire_core.store.revocations import Revocation

MARK = mark_of("acme", "subject", "user-17")


async def test_each_revocation_falls_after_the_tokens_issued_so_far_and_before_the_next(store):
    (shard,) = store.shards
    for _ in range(2):
        before = await revocations.token_order(shard)
        (made,) = await revocations.revoke(store, "acme", "subject", ["user-17"])
        assert before < made.cutoff < await revocations.token_order(shard)
        assert await revocations.cutoff_of(shard, ["another", MARK]) == made.cutoff
        assert await revocations.made_after(shard, before) == [made]
        assert await revocations.made_after(shard, made.cutoff) == []
    assert await revocations.cutoff_of(shard, [mark_of("other", "subject", "user-17")]) is None


async def test_restoring_never_moves_a_cutoff_back_and_drops_those_that_no_token_can_meet(store):
    (shard,) = store.shards
    (made,) = await revocations.revoke(store, "acme", "subject", ["user-17"])
    lost = Revocation("lost", made.cutoff - 5)
    for _ in range(2):
        await revocations.restore(shard, [Revocation(MARK, made.cutoff - 9), lost, Revocation("ancient", 1)])
        assert await revocations.made_after(shard, 0) == [lost, made]
