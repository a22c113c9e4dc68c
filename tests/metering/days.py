"""Put usage on past days, since a test can't wait for midnight."""

import time
from datetime import date, timedelta

from tidewire_core.store.keys import Keys

KEYS = Keys("tidewire")


def day_number(days_ago=0):
    return int(time.time() // 86_400) - days_ago


def day_name(days_ago=0):
    return (date(1970, 1, 1) + timedelta(day_number(days_ago))).isoformat()


def take_today(redis, keys=KEYS, tenant="acme"):
    """Remove today's usage from this Redis client's server, and return it."""
    taken = {}
    for kind in ("meter", "meter_head"):
        key = keys(kind, day=day_number(), tenant=tenant)
        taken[kind] = redis.dump(key)
        redis.delete(key)
    return taken


def put_back(redis, taken, days_ago, keys=KEYS, tenant="acme"):
    day = day_number(days_ago)
    with redis.pipeline() as together:
        for kind, value in taken.items():
            together.restore(keys(kind, day=day, tenant=tenant), 0, value)
        together.zadd(keys("meter_days"), {f"{day}:{tenant}": day})
        together.execute()


def past_days_in(redis, keys=KEYS):
    return redis.zcount(keys("meter_days"), "-inf", day_number(1))
