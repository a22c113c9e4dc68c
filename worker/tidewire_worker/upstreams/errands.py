"""Answer `count_tokens` and `/v1/models` for the API, through the tenant's upstreams in their order."""

import asyncio
import contextlib
from urllib.parse import quote

from tidewire.errors import STATUS_OF_TYPE, TidewireError
from tidewire.protocol.jsonio import Json, dumps, parse
from tidewire_core.generation.recovery import Failure
from tidewire_core.service.process import Tasks
from tidewire_core.service.upstreams import ANY
from tidewire_core.store.duties import errands
from tidewire_core.store.duties.errands import Errand, ErrandQueue, Reply
from tidewire_core.store.store import Store
from tidewire_worker.http.client import NETWORK_ERRORS, read_at_most
from tidewire_worker.upstreams import failures
from tidewire_worker.upstreams.dialects import Outgoing
from tidewire_worker.upstreams.router import Router, Upstream

_AT_ONCE = 256
_CALL_TIMEOUT_S = 10
_LEASE_MS = 15_000
_REPLY_BYTES = 4 * 1024 * 1024
_NOT_OFFERED = {
    "count_tokens": "None of this tenant's upstreams counts tokens.",
    "models": "This tenant's upstreams list no such model. Name models under `models` in TIDEWIRE_UPSTREAMS.",
}


class Errands:
    def __init__(self, store: Store, router: Router) -> None:
        self._store = store
        self._router = router
        self._queue = ErrandQueue(store)
        self._running = Tasks()

    async def take_next(self) -> None:
        """Wait a few seconds for an errand, and start it. Call it over and over."""
        if len(self._running) >= _AT_ONCE:
            await asyncio.sleep(0.05)
        elif id := await self._queue.next_id():
            self._running.spawn(self._run(id))

    async def close(self) -> None:
        await self._running.close()
        self._queue.close()

    async def _run(self, id: str) -> None:
        if errand := await errands.start(self._store, id, lease_ms=_LEASE_MS):
            try:
                reply = await self._answer(errand)
            except TidewireError as error:
                reply = Reply(error.status, dumps(error.body))
            await errands.reply_to(self._store, id, reply)

    async def _answer(self, errand: Errand) -> Reply:
        """The first good reply, or else the first error. A bad request would be as bad anywhere else."""
        errors: list[Reply] = []
        for name in self._router.file.names_for(errand.tenant):
            upstream = self._router.upstreams[name]
            outgoing = _outgoing(upstream, errand)
            reply = await _ask(upstream, outgoing) if outgoing else _from_the_file(upstream, errand)
            if reply and reply.status in (200, 400):
                return reply
            if reply:
                errors.append(reply)
        if not errors:
            raise TidewireError("not_found_error", _NOT_OFFERED[errand.kind])
        return errors[0]


def _outgoing(upstream: Upstream, errand: Errand) -> Outgoing | None:
    if errand.kind == "count_tokens":
        return upstream.dialect.count_tokens(errand.model, errand.headers, errand.body)
    if errand.model:
        # Dots are escaped too, so that a name can't climb out of this path.
        name = quote(upstream.config.model_name(errand.model), safe="").replace(".", "%2E")
        return upstream.dialect.models(f"/{name}", errand.headers)
    return upstream.dialect.models(errand.query and f"?{errand.query}", errand.headers)


async def _ask(upstream: Upstream, outgoing: Outgoing) -> Reply:
    call, status = upstream.call(outgoing), 0
    try:
        async with asyncio.timeout(_CALL_TIMEOUT_S), contextlib.aclosing(await call.send()) as response:
            if (status := response.status_code) != 200:
                raise await call.failure_in(response)
            value = upstream.credentials.hide_in(parse(await read_at_most(response, _REPLY_BYTES)))
        if not isinstance(value, dict) or "error" in value:
            raise failures.of_error(value)
        return Reply(200, dumps(value))
    except NETWORK_ERRORS as error:
        failure = failures.of_network(error)
    except ValueError:
        failure = Failure("malformed", "api_error", "Upstream's reply isn't JSON.")
    except Failure as refusal:
        failure = refusal
    kind = failure.type if failure.type in STATUS_OF_TYPE else "api_error"
    body = dumps({"type": "error", "error": {**failure.detail, "type": kind}})
    return Reply(status if status >= 400 else 502, body, failure.retry_after)


def _from_the_file(upstream: Upstream, errand: Errand) -> Reply | None:
    """The clouds have no list of models, so the names that the file maps for them stand in."""
    names = [name for name in upstream.config.models if name != ANY]
    if errand.kind != "models":
        return None
    if errand.model:
        is_known = errand.model in names or ANY in upstream.config.models
        return Reply(200, dumps(_model(errand.model))) if is_known else None
    if not names:
        return None
    page = {"data": [*map(_model, names)], "has_more": False, "first_id": names[0], "last_id": names[-1]}
    return Reply(200, dumps(page))


def _model(name: str) -> Json:
    # The API too gives the epoch for a date of release that it doesn't know.
    return {"type": "model", "id": name, "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
