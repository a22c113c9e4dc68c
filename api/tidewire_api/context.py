"""What the routes of one process share, and who a request comes from."""

import hashlib
from collections.abc import Callable
from typing import Literal, cast

from starlette.requests import Request

from tidewire.errors import NotFound, TidewireError, Unavailable
from tidewire_api.bodies import BodyBudget
from tidewire_core.control import dispatch
from tidewire_core.control.generations import Generations
from tidewire_core.generation.plan import Plan
from tidewire_core.hub.hub import Hub
from tidewire_core.service.prices import prices_of
from tidewire_core.service.settings import Settings
from tidewire_core.service.tokens import Grant, Tokens, covers, not_allowed
from tidewire_core.service.upstreams import load_upstreams
from tidewire_core.store.records import Record
from tidewire_core.store.store import Store

DevMode = Literal["simulated", "live"]


def _fingerprint(key: str) -> bytes:
    """Keys are looked up by hash, so the time that a lookup takes says nothing about them."""
    return hashlib.sha256(key.encode(errors="replace")).digest()


class Context:
    def __init__(self, settings: Settings, dev: DevMode | None) -> None:
        self.settings = settings
        self.dev = dev
        self.store = Store(settings, dispatch.Sender(dispatch.make_app(settings)))
        self.generations = Generations(self.store)
        self.hub = Hub(self.generations)
        self.tokens = Tokens(settings)
        self.upstreams = load_upstreams(settings)
        self.prices = prices_of(settings)
        self.bodies = BodyBudget(settings.max_body_bytes_in_flight)
        self.has_one_tenant = len(set(settings.tenant_of_key.values())) == 1
        self.stopping = False
        self.open_feeds: set[Callable[[], None]] = set()  # each asks its viewer to reconnect
        self._tenants = {_fingerprint(key): tenant for key, tenant in settings.tenant_of_key.items()}

    def require_room(self) -> None:
        """Call this before opening a Feed, while a refusal can still have its own status."""
        if len(self.open_feeds) >= self.settings.max_viewers:
            raise Unavailable("This server has as many viewers as TIDEWIRE_MAX_VIEWERS allows.")

    def caller(self, request: Request) -> str | Grant:
        """A tenant for an API key, or what a viewer token grants."""
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        secret = (bearer if scheme.lower() == "bearer" else request.headers.get("x-api-key", "")).strip()
        if tenant := self._tenants.get(_fingerprint(secret)):
            return tenant
        if token := secret or request.query_params.get("token", "").strip():
            return self.tokens.verify(token)
        raise TidewireError(
            "authentication_error", "Send an API key as `Authorization: Bearer KEY` or `x-api-key`."
        )

    def tenant(self, request: Request) -> str:
        caller = self.caller(request)
        if isinstance(caller, Grant):
            raise not_allowed("this route; use an API key")
        return caller

    async def own(self, request: Request, id: str) -> None:
        """Let only the generation's tenant through."""
        if self.tenant(request) != (await self.generations.fetch_plan(id)).tenant:
            raise NotFound

    async def viewer(self, request: Request, id: str) -> Grant | None:
        """Let the generation's viewers through, and its tenant, for whom this is None."""
        caller = self.caller(request)
        return _admit(caller, id, await self.generations.fetch_plan(id))

    async def watchable(self, request: Request, id: str) -> tuple[Record, Grant | None]:
        """The same, for a route that needs the whole record anyway."""
        caller = self.caller(request)
        record = await self.generations.fetch(id)
        return record, _admit(caller, id, record.plan)


def _admit(caller: str | Grant, id: str, plan: Plan) -> Grant | None:
    if isinstance(caller, Grant) and covers(caller, id, plan):
        return caller
    if caller == plan.tenant:
        return None
    raise NotFound


def context_of(request: Request) -> Context:
    return cast(Context, request.app.state.context)
