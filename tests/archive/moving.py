"""Drive the move to the database one step at a time."""

import re

from tests.harness.store import create
from tidewire.errors import NotFound
from tidewire_core.control.archiver import Archiver
from tidewire_core.control.generations import Generations
from tidewire_core.generation.lifecycle import STATUSES
from tidewire_core.service.settings import Settings
from tidewire_core.store import mail, records
from tidewire_core.store.duties import archiving
from tidewire_core.store.fleet import workers
from tidewire_core.store.life import ending
from tidewire_core.store.store import Store


async def cancelled(store, **how):
    record = await create(store, priority="batch", **how)
    await ending.cancel(store, record.id)
    return await records.fetch(store, record.id)


async def is_gone(deployment, id):
    try:
        await deployment.generations.fetch(id)
    except NotFound:
        return True
    return False


class Deployment:
    """One process's store, reader and archiver. Those with one prefix share their data in Redis."""

    def __init__(self, redis, prefix, url="", cluster=None):
        self.redis, self.prefix = redis, prefix
        redis_url = (cluster or redis).url
        self.store = Store(Settings.model_construct(redis_url=redis_url, prefix=prefix, database_url=url))
        self.generations = Generations(self.store)
        self.archive = self.generations.archive
        self.shard = self.store.shards[0]
        self.archivers = [Archiver(self.store, shard, self.archive) for shard in self.store.shards if url]

    def close(self):
        self.store.close()
        if self.archive:
            self.archive.database.close()

    async def take(self):
        return await archiving.take_batch(self.shard, await self.archive.database.open())

    async def sweep(self):
        """Sweep every shard and carry its messages, until none has any."""
        while True:
            swept = await self.store.on_each(lambda shard: workers.sweep(shard, steady_until_ms=0))
            if not any(each.mail_for for each in swept):
                return
            for shard, each in zip(self.store.shards, swept, strict=True):
                for target in each.mail_for:
                    await mail.carry(shard, self.store.shards[target])

    async def copy(self):
        """Bring the database up to date. The records are still in Redis afterwards."""
        for archiver in self.archivers:
            while await archiver.step():
                pass

    async def move(self):
        await self.copy()
        for shard in self.store.shards:
            while await archiving.release(shard, hurry_share=0):
                pass

    async def listed(self, statuses=STATUSES, before=None, tenant="acme", **filters):
        found = self.generations.newest_first(tenant, statuses, filters, before)
        return [record.id async for record in found]

    async def branch(self, record):
        return [turn.id async for turn in self.generations.branch(record)]

    async def rows(self, query):
        return await self.archive.database.read(lambda sql: sql.exec_driver_sql(query).all())

    def key_names(self):
        return self.redis.client.keys(f"{self.prefix}:*")

    def key_kinds(self):
        return {re.sub(r"\{\d+\}:", "", key.decode()).split(":")[1] for key in self.key_names()}

    def wipe_redis(self):
        for key in self.key_names():
            self.redis.client.delete(key)
