"""`tidewire status` and `tidewire doctor`."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import httpx
from websockets.asyncio.client import connect
from websockets.exceptions import WebSocketException

from tidewire.errors import SetupError, TidewireError
from tidewire.protocol.jsonio import Json, dumps
from tidewire_cli.terminal import printable
from tidewire_core.control import broker, dispatch, pairing
from tidewire_core.control.generations import Generations
from tidewire_core.generation.options import PRIORITIES
from tidewire_core.service.clock import rfc3339
from tidewire_core.service.settings import Settings, unknown_names
from tidewire_core.service.upstreams import load_upstreams
from tidewire_core.store import health
from tidewire_core.store.duties import archiving
from tidewire_core.store.fleet import pausing
from tidewire_core.store.fleet.overview import Failure, Overview, overview, roll_call
from tidewire_core.store.store import Store

_PROBE_S = 12
_LATE_S = 10  # a result should be in the database within this time
_NO_DATABASE = "none, so results stay in Redis's memory until they expire"


def _room(server: health.Health) -> str:
    if not server.memory_share:
        return "no memory limit"
    used = f"{server.memory_share:.0%} of maxmemory used"
    return f"{used}, too full to take {', '.join(server.too_full_for)} work" if server.too_full_for else used


def _backlog(fleet: Overview) -> str:
    return f"a backlog of {fleet.archive_backlog} result(s), oldest {fleet.archive_backlog_age_s:.1f} s"


async def status(settings: Settings) -> None:
    store = Store(settings)
    await health.require_usable(store)
    server = await health.inspect(store)
    fleet, roll, paused = await asyncio.gather(overview(store), roll_call(store), pausing.paused_since(store))
    lines = [f"Workers: {len(roll.workers)}"]
    for name, load in roll.workers.items():
        slots = (
            f"{load.interactive + load.background} of {load.slots} slots" if load.slots else "not taking work"
        )
        lines.append(f"  {name}  {slots} ({load.interactive} interactive, {load.background} background)")
    lines.append("Queues:")
    for priority in PRIORITIES:
        pause = f", paused since {rfc3339(paused[priority])}" if priority in paused else ""
        lines.append(
            f"  {priority:<12}{fleet.depths[priority]} waiting, oldest {fleet.ages_s[priority]:.1f} s{pause}"
        )
    lines.append(
        f"  {fleet.backing_off} backing off, {fleet.batches} batches open, {fleet.webhooks} webhooks pending"
    )
    lines.append(f"Viewers: {roll.viewers}")
    lines.append(f"Redis: {_room(server)}")
    has_database = settings.database_url or await archiving.bound_database(store.shards[0])
    lines.append(f"Database: {_backlog(fleet) if has_database else _NO_DATABASE}")
    lines.append(f"Recent failures: {len(roll.failures)}")
    if roll.failures:
        generations = Generations(store)
        lines += await asyncio.gather(*(_describe(generations, failure) for failure in roll.failures))
    print(printable("\n".join(lines)))


async def _describe(generations: Generations, failure: Failure) -> str:
    """The names are looked up, not kept with the failure, so that erasing a customer leaves none behind."""
    line = f"  {rfc3339(failure.at_ms / 1000)}  {failure.id}  {failure.error_type}"
    try:
        plan = await generations.fetch_plan(failure.id)
    except TidewireError:
        return line
    return f"{line}  tenant {plan.tenant}" + (f", customer {plan.customer}" if plan.customer else "")


class Problem(Exception):
    pass


class Caution(Exception):
    """Worth knowing, but not a failure."""


_FAILURES = (Problem, SetupError, TidewireError, httpx.HTTPError, WebSocketException, OSError)


class Doctor:
    """Each check returns what it found, or raises. None of them reaches Claude."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._store = Store(settings)
        self._url = settings.public_url or settings.url or "http://127.0.0.1:8000"
        self._key = settings.api_key or next(iter(settings.tenant_of_key), "")
        self._redis_answers = False

    async def examine(self) -> bool:
        checks: dict[str, Callable[[], Awaitable[str]]] = {
            "settings": self._check_settings,
            "redis": self._check_redis,
            "broker": self._check_broker,
            "database": self._check_database,
            "workers": self._check_workers,
            "api": self._check_api,
            "sse": self._check_sse,
            "websocket": self._check_socket,
        }
        healthy = True
        async with httpx.AsyncClient(base_url=self._url, headers={"x-api-key": self._key}) as self._http:
            for name, check in checks.items():
                try:
                    async with asyncio.timeout(_PROBE_S):
                        verdict, finding = "ok", await check()
                except Caution as caution:
                    verdict, finding = "warn", str(caution)
                except _FAILURES as error:
                    verdict, finding, healthy = "FAIL", str(error) or type(error).__name__, False
                print(printable(f"{verdict:<5}{name:<11}{finding}"), flush=True)
        return healthy

    async def _check_settings(self) -> str:
        if unknown := unknown_names():
            raise Problem(f"no such setting: {', '.join(unknown)}")
        load_upstreams(self._settings)
        if missing := [name for name in ("api_keys", "secret") if not getattr(self._settings, name)]:
            raise Problem(" and ".join(f"TIDEWIRE_{name.upper()}" for name in missing) + " must be set")
        if self._url.startswith("https") and not self._settings.ws_url.startswith("wss"):
            raise Problem("TIDEWIRE_WS_URL must be wss:// for pages that are served over https")
        return f"{len(set(self._settings.tenant_of_key.values()))} tenant(s)"

    async def _check_redis(self) -> str:
        await health.require_usable(self._store)
        try:
            server = await health.inspect(self._store)
        except TidewireError as error:
            raise Problem(f"{error} ({error.__cause__})") from None
        self._redis_answers = True
        if server.too_full_for:
            raise Problem(f"{_room(server)}. Raise maxmemory, or see that results reach a database.")
        if server.dangers:
            # Replicas can stand in for a file, but nothing makes up for eviction.
            raise (Caution if server.eviction == "noeviction" else Problem)(" ".join(server.dangers))
        safety = f"append-only, no eviction, {server.replicas} replica(s)"
        return f"version {server.version}, {safety}, {_room(server)}"

    def _require_redis(self) -> None:
        if not self._redis_answers:
            raise Caution("not checked, since that needs Redis")

    async def _check_broker(self) -> str:
        verdict = await asyncio.to_thread(broker.check, dispatch.make_app(self._settings), self._settings)
        if verdict.away:
            raise Problem(verdict.away)
        if verdict.no_monitoring:
            raise Caution(verdict.no_monitoring)
        return "it takes messages"

    async def _check_database(self) -> str:
        self._require_redis()
        if (archive := pairing.open_archive(self._store)) is None:
            await pairing.in_any_shard(self._store, pairing.check_unpaired)
            return _NO_DATABASE
        fleet = await overview(self._store)
        if cause := await archive.database.trouble():
            raise Problem(f"{cause}; {_backlog(fleet)}")
        if fleet.archive_backlog_age_s > _LATE_S:
            raise Problem(f"{_backlog(fleet)}. The log of an API or a worker says why.")
        return f"{archive.database.kind}, with {_backlog(fleet)}"

    async def _check_workers(self) -> str:
        self._require_redis()
        workers = (await roll_call(self._store)).workers.values()
        if not (slots := sum(worker.slots for worker in workers)):
            raise Problem("no live worker; start one with `tidewire worker`")
        if paused := await pausing.paused_since(self._store):
            raise Caution(f"{', '.join(paused)} work is paused; `tidewire resume` lets it start")
        return f"{len(workers)} live, with {slots} slots"

    async def _check_api(self) -> str:
        await self._token()
        return f"{self._url} accepts the key"

    async def _token(self) -> Json:
        response = await self._http.post("/v1/tokens", json={"conversation": "tidewire-doctor", "ttl": 60})
        if not response.is_success:
            raise Problem(f"{self._url} answered with HTTP {response.status_code}")
        return dict(response.json())

    async def _check_sse(self) -> str:
        arrivals = []
        async with self._http.stream("GET", "/v1/probe") as response:
            if not response.is_success:
                raise Problem(f"the probe stream was answered with HTTP {response.status_code}")
            async for line in response.aiter_lines():
                if line.startswith("data:"):
                    arrivals.append(time.monotonic())
                    planned_s = float(line.removeprefix("data:"))
        if not arrivals or arrivals[-1] - arrivals[0] < planned_s / 2:
            raise Problem(
                "the probe's events came all at once: a proxy is buffering. Turn off buffering and gzip."
            )
        return f"{len(arrivals)} events arrived one by one, over {arrivals[-1] - arrivals[0]:.2f} s"

    async def _check_socket(self) -> str:
        # With a cursor, the subscription starts without asking the database, which has a check of its own.
        url = (await self._token())["ws_url"] + "&after=0.end"
        try:
            async with connect(url) as socket:
                if b'"subscribed"' not in await socket.recv(decode=False):
                    raise Problem(
                        "the broadcaster refused the API's token: they need the same TIDEWIRE_SECRET"
                    )
                asked = time.monotonic()
                await socket.send(dumps({"type": "ping"}), text=True)
                await socket.recv()
        except (WebSocketException, OSError) as error:
            raise Problem(
                f"can't open {url.partition('?')[0]} ({type(error).__name__}); check TIDEWIRE_WS_URL"
            ) from None
        return f"{url.partition('?')[0]} answers in {(time.monotonic() - asked) * 1000:.0f} ms"
