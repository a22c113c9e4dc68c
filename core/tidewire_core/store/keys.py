"""Every key and channel. Python and Lua both build names from this one table.

Callers' ids never hold control characters, so a newline keeps two of them apart in one name.
"""

from string import Formatter

TEMPLATES = {
    # One generation. Nothing unfinished expires; `finish` sets each expiry.
    "record": "gen:{id}",  # hash; until expires_at
    "prompt": "prompt:{id}",  # string; with the record, but dropped at completion unless it is kept
    "upload": "upload:{id}",  # string: a prompt on its way in; until its create, or 1 minute
    "log": "log:{id}",  # stream of frames; until some minutes after the end
    "idempotency": "idempotency:{tenant}:{digest}",  # string "id body-digest"; with the record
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
    "lane": "lane:{path}",  # zset: the tree priority > routes > tenant > customer > id
    "parked": "parked:{account}",  # set of lanes held back by a customer's max_concurrent
    "depths": "depths",  # hash priority -> how many wait
    "delayed": "delayed",  # zset id -> the end of its backoff
    "deadlines": "deadlines",  # zset id -> when it fails if still waiting
    "pace": "pace:{credential}:{model}",  # string: one model's cool-down; 1 minute after its last use
    # Admitted or running. These vanish when they are empty.
    "offered": "offered:{priority}",  # zset id -> when its Celery message is sent again
    "holds": "holds",  # hash id -> the slot that it takes
    "leases": "leases",  # zset id -> when its lease lapses
    "unwatched": "unwatched",  # zset id -> when it is cancelled for want of a viewer
    "workers": "workers",  # zset name -> last heartbeat; pruned by the sweep
    "worker": "worker:{name}",  # hash: slots and load; 1 day after the last heartbeat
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
    "group_reserved": "group-reserved:{tenant}",  # hash group -> nanodollars; each goes at zero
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
    # Channels.
    "frames": "frames:{id}",
    "conversation": "conversation:{tenant}:{name}",
    "control": "control:{worker}",
}


class Keys:
    def __init__(self, prefix: str) -> None:
        self.prefix = prefix

    def __call__(self, key: str, /, **parts: object) -> bytes:
        return f"{self.prefix}:{TEMPLATES[key].format(**parts)}".encode()

    def as_lua(self) -> str:
        """A table `K` with a builder for each name, taking its parts in order."""
        lines = ["local K = {}"]
        for key, template in TEMPLATES.items():
            parsed = list(Formatter().parse(f"{self.prefix}:{template}"))
            parts = ", ".join(name for _, name, _, _ in parsed if name)
            body = " .. ".join(f"'{text}' .. {name}" if name else f"'{text}'" for text, name, _, _ in parsed)
            lines.append(f"function K.{key}({parts}) return {body} end")
        return "\n".join(lines)
