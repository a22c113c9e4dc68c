"""Load `format-1.json`, which `record_format_1.py` made, as if it had been made yesterday."""

import json
import re
import time
from datetime import date, timedelta
from pathlib import Path

DAY = 86_400


def recording():
    """Every time in it is moved on by whole days, so that its results haven't expired."""
    text = Path(__file__).with_name("format-1.json").read_text()
    made = json.loads(text)["made"]
    days = int(time.time() - made) // DAY - 1

    def later_moment(match):
        seconds = int(match[1])
        return f"{seconds + days * DAY}" if -DAY < seconds - made < 401 * DAY else match[1]

    # Times are in seconds, milliseconds or microseconds; as dates; or, in the names of keys, as days.
    text = re.sub(r"(?<![\w.])(\d{10})(?=(?:\d{3}){0,2}\b)", later_moment, text)
    text = re.sub(
        r'(?<=")20\d\d-\d\d-\d\d(?=T|")', lambda m: str(date.fromisoformat(m[0]) + timedelta(days)), text
    )
    text = text.replace(f":{made // DAY}:", f":{made // DAY + days}:")
    return json.loads(text)


def restore(redis, keys):
    for key, stored in keys.items():
        match stored["type"], stored["value"]:
            case "string", value:
                redis.set(key, value)
            case "hash", fields:
                redis.hset(key, mapping=fields)
            case "set", members:
                redis.sadd(key, *members)
            case "zset", scores:
                redis.zadd(key, scores)
            case "list", items:
                redis.rpush(key, *items)
            case "stream", entries:
                for id, fields in entries.items():
                    redis.xadd(key, fields, id)
        if stored["expires"] > 0:
            redis.pexpireat(key, stored["expires"])
