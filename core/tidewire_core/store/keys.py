"""Every key and channel. Python and Lua both build names from this one table.

Callers' ids never hold control characters, so a newline keeps two of them apart in one name.
"""

import itertools
from string import Formatter

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

# It divides evenly among 2, 3, 4, 6, 8, 12 or 24 primaries. It is part of the stored format.
CLUSTER_SHARDS = 24

TEMPLATES = {
    # One generation. Nothing unfinished expires; `finish` sets each expiry.
    "record": "gen:{id}",  # hash; until expires_at
    "prompt": "prompt:{id}",  # string; with the record, but dropped at completion unless it is kept
    "upload": "upload:{id}",  # string: a prompt on its way in; until its create, or 1 minute
    "log": "log:{id}",  # stream of frames; until some minutes after the end
    "idempotency": "idempotency:{tenant}:{digest}",  # string "id body-digest"; with the record
    "key_pin": "key-pin:{tenant}:{digest}",  # string: the shard that uses a key; for as long as it does
    "index": "index:{tenant}:{status}:{scope}",  # zset id -> order; emptied by the sweep
    "expiry": "expiry",  # zset of index entries to remove -> expires_at
    "scratch": "scratch",  # exists only inside one call
    "clock": "clock",  # string: the latest order given out; 1 day
    "gone": "gone",  # hash id -> where a deleted or expired generation stood; each for 15 minutes
    "gone_until": "gone-until",  # zset id -> when its entry in `gone` is dropped
    # Trees of generations that follow one another. Their records have no expiry: the sweep erases them.
    "tree": "tree:{root}",  # hash: how many are live, and when all expire
    "links": "links:{root}",  # zset "id parent" -> order, deleted members included
    "trees": "trees",  # zset root -> when it expires, for trees with nothing live
    # The move to the database.
    "archive": "archive",  # hash: the database's identity, and the archiver's lease and progress; kept
    "unarchived": "unarchived",  # zset id -> since when the database has lacked its latest version
    "moving": "moving",  # zset: the batch that is on its way
    "archived": "archived",  # zset id -> when it leaves Redis
    "amendments": "amendments",  # hash: fields that were set after their record had left
    "archived_keys": "archived-keys",  # string: a Bloom filter of the database's idempotency keys; kept
    # Waiting. These vanish when they are empty.
    "lane": "lane:{path}",  # zset: the tree priority > tenant > routes > customer > id
    "parked": "parked:{account}",  # set of lanes held back by a customer's max_concurrent
    "slot_line": "slot-line:{account}",  # zset of other shards' generations that wait for max_concurrent
    "grants": "grants",  # zset id -> when it gives back a slot that was granted and that it hasn't used
    "queue_pauses": "queue-pauses",  # hash: since when each priority is paused, and how long before; kept
    "wake": "wake",  # string: when some process has promised to sweep; 1 second
    "depths": "depths",  # hash priority -> how many wait
    "delayed": "delayed",  # zset id -> the end of its backoff
    "deadlines": "deadlines",  # zset id -> when it fails if still waiting
    "pace": "pace:{credential}:{model}",  # string: one model's cool-down; 1 minute after its last use
    "pace_share": "pace-share:{credential}:{model}",  # string: a shard's part of that pace; 1 minute
    # Admitted or running. These vanish when they are empty.
    "offered": "offered:{priority}",  # zset id -> when its Celery message is sent again
    "holds": "holds",  # hash id -> the slot that it takes
    "leases": "leases",  # zset id -> when its lease lapses
    "unwatched": "unwatched",  # zset id -> when it is cancelled for want of a viewer
    "workers": "workers",  # zset name -> last heartbeat; pruned by the sweep
    "worker": "worker:{name}",  # hash: slots and load; 1 day after the last heartbeat
    "room": "room",  # hash: the free slots of the live workers, and each one's part; while there is one
    "counted": "counted",  # zset name -> when a worker's part of that lapses
    "routing": "routing",  # hash tenant -> the names of its credentials; 1 day, and workers put it back
    "viewers": "viewers:{name}",  # string: one server's viewer count; 10 seconds
    "servers": "servers",  # zset of the names under `viewers` -> when each lapses; 10 seconds
    "failures": "failures",  # list of the latest failures, for `tidewire status`; 1 day
    # Customers. An account is "tenant:customer".
    "limits": "limits:{account}",  # hash; kept until cleared
    "account": "account:{account}",  # hash: running, reserved and reserved_usd; each goes at zero
    "spent": "spent:{day}:{account}",  # string: tokens that day; 2 days
    "usage": "usage:{day}:{account}",  # hash "model\nfield" -> count, of format 1 only; 400 days
    "meter": "meter:{day}:{tenant}",  # zset of usage rows; 400 days, or until the database has them
    "meter_head": "meter-head:{day}:{tenant}",  # hash: that set's part and revision; with it
    "meter_days": "meter-days",  # zset "day:tenant" -> day, for each such set
    "spent_usd": "spent-usd:{day}:{account}",  # string: nanodollars that day; 2 days
    "group_limit": "group-limit:{tenant}:{name}",  # hash: usd and spent; until cleared
    "tickets": "tickets:{owner}",  # hash id -> what a create on another shard is about to reserve; 30 seconds
    "ticket_times": "ticket-times:{owner}",  # zset id -> when its ticket lapses; with it
    "parked_customers": "parked-customers:{tenant}",  # set of the customers that have a `parked` key
    # Webhooks and batches.
    "webhooks": "webhooks",  # zset id -> next try
    "webhook": "webhook:{id}",  # hash: what to deliver; until delivered, or 2 days
    "webhook_line": "webhook-line:{tenant}",  # zset id -> since when it has been due; until it is taken
    "webhook_lines": "webhook-lines",  # zset tenant -> when its line was last served; while it has one
    "batchable": "batchable:{kind}",  # zset id -> order
    "batch_kinds": "batchable",  # set of the kinds that have generations waiting
    "batches": "batches",  # zset tag -> next step
    "batch": "batch:{tag}",  # hash; until its results are read
    "members": "members:{tag}",  # hash id -> whom to meter; until each result is read
    "known_batch": "known-batch:{id}",  # string: this upstream batch is accounted for; 2 days
    # Questions that a worker puts to upstream for the API.
    "errands": "errands",  # list of ids
    "errand": "errand:{id}",  # hash; 1 minute
    # Messages between shards.
    "outbox": "outbox:{target}",  # zset of letters -> serial; until they are delivered
    "outboxes": "outboxes",  # set of the shards that have letters waiting
    "delivered": "delivered",  # hash shard -> the serial of its last letter that was handled; kept
    # Viewer tokens.
    "revoked": "revoked",  # zset: a digest of what tokens name -> up to when they are ended; each 400 days
    # Channels.
    "revocations": "revocations",
    "frames": "frames:{id}",
    "conversation": "conversation:{tenant}:{name}",
    "control": "control:{worker}",
}


class Keys:
    """The names in one shard. In a cluster they carry its hash tag."""

    def __init__(self, prefix: str, tag: int | None = None) -> None:
        self.prefix = prefix
        self._stem = f"{prefix}:" if tag is None else f"{prefix}:{{{tag}}}:"
        self.stem = self._stem.encode()  # it starts every name, and is never a key itself
        self.slot = key_slot(self.stem)

    def __call__(self, key: str, /, **parts: object) -> bytes:
        return (self._stem + TEMPLATES[key].format(**parts)).encode()


def cluster_keys(prefix: str) -> list[Keys]:
    """Tags with evenly spaced slots, so that nodes with equal ranges hold equally many shards."""
    width = REDIS_CLUSTER_HASH_SLOTS / CLUSTER_SHARDS
    tags: dict[int, int] = {}
    for tag in itertools.count():
        shard, offset = divmod(key_slot(b"%d" % tag), width)
        if 0.4 < offset / width < 0.6:
            tags.setdefault(int(shard), tag)
        if len(tags) == CLUSTER_SHARDS:
            break
    return [Keys(prefix, tags[shard]) for shard in range(CLUSTER_SHARDS)]


def lua_builders() -> str:
    """A table `K` with a builder for each name, taking its parts in order. Each call sets `stem`."""
    lines = ["local K, stem = {}, nil"]
    for key, template in TEMPLATES.items():
        parsed = list(Formatter().parse(template))
        parts = ", ".join(name for _, name, _, _ in parsed if name)
        body = " .. ".join(f"'{text}' .. {name}" if name else f"'{text}'" for text, name, _, _ in parsed)
        lines.append(f"function K.{key}({parts}) return stem .. {body} end")
    return "\n".join(lines)
