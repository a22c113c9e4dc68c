"""Gather what each view shows."""

import asyncio
import time
from datetime import UTC, date, datetime, timedelta

from tidewire.errors import TidewireError
from tidewire.protocol.jsonio import Json
from tidewire_api.console.reader import Reader
from tidewire_api.console.timeline import timeline
from tidewire_core.generation.lifecycle import LIVE_STATUSES, STATUSES

ROWS = 25

_NAMES = ("customer", "conversation", "group")
_FILTERS = ("status", "created_after", "created_before", "after", *_NAMES)


def _last_days(count: int) -> list[date]:
    today = datetime.now(UTC).date()
    return [today - timedelta(back) for back in reversed(range(count))]


async def generations(api: Reader, asked: dict[str, str]) -> Json:
    """The search text `q` may be a generation's id, a customer, a conversation or a group."""
    filters = {name: asked[name] for name in _FILTERS if asked.get(name)}
    text = asked.get("q", "").strip()
    searches = [filters]
    if text:
        searches = [filters | {name: text} for name in _NAMES if filters.get(name, text) == text]
    pages = await asyncio.gather(*(api.get("generations", limit=ROWS, **search) for search in searches))
    found = {item["id"]: item for page in pages for item in page["data"]}
    if text.startswith("gen_") and (named := await _if_found(api, text)):
        found[named["id"]] = named
    rows = sorted(found.values(), key=lambda item: item["created_at"], reverse=True)
    # A page may end early for its size. What lies beyond its end isn't known, so the rows end there too.
    ends = [rows.index(found[page["data"][-1]["id"]]) + 1 for page in pages if page["has_more"]]
    return {
        "asked": filters | ({"q": text} if text else {}),
        "rows": rows[: min([ROWS, *ends])],
        "has_more": bool(ends) or len(rows) > ROWS,
        "statuses": STATUSES,
    }


async def _if_found(api: Reader, id: str) -> Json | None:
    try:
        return await api.get("generations", id)
    except TidewireError as error:
        if error.status != 404:
            raise
        return None


async def generation(api: Reader, id: str, *, with_request: bool) -> Json:
    """A request may be many megabytes and never changes, so a refresh leaves it out."""
    found = await api.get("generations", id)
    shown = {
        "generation": found,
        "steps": timeline(found, time.time()),
        "live": found["status"] in LIVE_STATUSES,
    }
    if with_request:
        try:
            shown["request"] = await api.get("generations", id, "request")
        except TidewireError as error:
            shown["no_request"] = error.message
    return shown


async def usage(api: Reader, count: int, *, customer: str, group: str) -> Json:
    days = _last_days(count)
    found = await api.get("usage", since=days[0].isoformat(), customer=customer, group=group)
    return {"usage": found, "days": days, "asked": {"days": count, "customer": customer, "group": group}}


async def _dearest(api: Reader, kind: str, count: int) -> list[Json]:
    since = _last_days(count)[0].isoformat()
    rows = (await api.get("usage", since=since, group_by=kind, limit=ROWS + 1))["data"]
    return [row for row in rows if row[kind] is not None][:ROWS]


async def customers(api: Reader, count: int) -> Json:
    rows = await _dearest(api, "customer", count)
    names = ["*", *(row["customer"] for row in rows)]
    defaults, *limits = await asyncio.gather(*(api.get("customers", name, "limits") for name in names))
    return {"rows": list(zip(rows, limits, strict=True)), "defaults": defaults, "asked": {"days": count}}


async def customer(api: Reader, id: str) -> Json:
    today = None if id == "*" else await api.get("usage", customer=id, since=_last_days(1)[0].isoformat())
    limits, defaults = [await api.get("customers", name, "limits") for name in (id, "*")]
    return {"id": id, "today": today, "limits": limits, "defaults": defaults}


async def groups(api: Reader, count: int) -> Json:
    """A group that hasn't cost anything yet isn't in the usage, so the newest live work is asked too."""
    pages = await asyncio.gather(*(api.get("generations", status=status) for status in LIVE_STATUSES))
    names = [item["group"] for page in pages for item in page["data"] if item["group"]]
    dearest = {row["group"]: row for row in await _dearest(api, "group", count)}
    shown = list(dict.fromkeys([*names, *dearest]))[:ROWS]
    progress = await asyncio.gather(*(_progress(api, name) for name in shown))
    return {
        "groups": [found | {"usage": dearest.get(found["name"])} for found in progress],
        "asked": {"days": count},
    }


async def group(api: Reader, name: str) -> Json:
    return {"group": await _progress(api, name) | {"usage": await api.get("usage", group=name, limit=1)}}


async def _progress(api: Reader, name: str) -> Json:
    counts = (await api.get("groups", name))["counts"]
    return {
        "name": name,
        "counts": counts,
        "total": sum(counts.values()),
        "live": sum(counts.get(status, 0) for status in LIVE_STATUSES),
        "limits": await api.get("groups", name, "limits"),
    }
