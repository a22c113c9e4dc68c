"""Carry messages from one shard to another. `lua/mail.lua` explains them."""

from tidewire_core.store.store import Shard


async def carry(source: Shard, target: Shard) -> None:
    """Deliver a page of the messages that one shard has for another."""
    # Each step waits for a replica, or a failover could undo it after the next had been made.
    if letters := await source.run(
        "read_mail", {"target": target.number}, link=source.bulk_link, durable=True
    ):
        last = await target.run(
            "deliver_mail", {"source": source.number}, *letters, link=target.bulk_link, durable=True
        )
        await source.run("drop_mail", {"target": target.number, "last": last.decode()}, link=source.bulk_link)
