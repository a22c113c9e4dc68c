"""Every key and channel. Python and Lua both build names from this one table.

Callers' ids never hold control characters, so a newline keeps two of them apart in one name.
"""

from string import Formatter

TEMPLATES = {
    # One generation. Nothing unfinished expires; `finish` sets each expiry.
    "record": "gen:{id}",  # hash; until expires_at
    "prompt": "prompt:{id}",  # string; until completion, else with the record so that it can be retried
    "upload": "upload:{id}",  # string: a prompt on its way in; until its create, or 1 minute
    "log": "log:{id}",  # stream of frames; until some minutes after the end
    "idempotency": "idempotency:{tenant}:{digest}",  # string "id body-digest"; with the record
    "index": "index:{tenant}:{status}:{scope}",  # zset id -> order; emptied by the sweep
    "expiry": "expiry",  # zset of index entries to remove -> expires_at
    "scratch": "scratch",  # exists only inside one call
    "clock": "clock",  # string: the latest order given out; 1 day
    # Waiting. These vanish when they are empty.
    "lane": "lane:{path}",  # zset: the tree priority > models > tenant > customer > id
    "parked": "parked:{account}",  # set of lanes held back by a customer's max_concurrent
    "depths": "depths",  # hash priority -> how many wait
    "delayed": "delayed",  # zset id -> the end of its backoff
    "deadlines": "deadlines",  # zset id -> when it fails if still waiting
    "pace": "pace:{route}",  # string: one model's cool-down; 1 minute after its last use
    # Admitted or running. These vanish when they are empty.
    "offered": "offered:{priority}",  # zset id -> when its Celery message is sent again
    "holds": "holds",  # hash id -> the slot that it takes
    "leases": "leases",  # zset id -> when its lease lapses
    "unwatched": "unwatched",  # zset id -> when it is cancelled for want of a viewer
    "workers": "workers",  # zset name -> last heartbeat; pruned by the sweep
    "worker": "worker:{name}",  # hash: slots and load; 1 day after the last heartbeat
    "viewers": "viewers:{name}",  # string: one server's viewer count; 10 seconds
    "servers": "servers",  # zset of the names under `viewers` -> when each lapses; 10 seconds
    "failures": "failures",  # list of the latest failures, for `tidewire status`; 1 day
    # Customers. An account is "tenant:customer".
    "limits": "limits:{account}",  # hash; kept until cleared
    "account": "account:{account}",  # hash: running and reserved; each goes at zero
    "spent": "spent:{day}:{account}",  # string: tokens that day; 2 days
    "usage": "usage:{day}:{account}",  # hash "model\nfield" -> count; 400 days. No customer: the tenant.
    # Webhooks and batches.
    "webhooks": "webhooks",  # zset id -> next try
    "webhook": "webhook:{id}",  # hash: what to deliver; until delivered, or 2 days
    "batchable": "batchable:{headers}",  # zset id -> order
    "batch_kinds": "batchable",  # set of header pairs that have generations waiting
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
