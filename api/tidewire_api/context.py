"""What the routes of one process share, and who a request comes from."""

import hashlib
from typing import Literal, Protocol, cast

from starlette.requests import Request

from tidewire.errors import NotFound, TidewireError
from tidewire_api.bodies import BodyBudget
from tidewire_core.control import dispatch
from tidewire_core.control.generations import Generations
from tidewire_core.generation.plan import Plan
from tidewire_core.hub.hub import Hub
from tidewire_core.service.prices import prices_of
from tidewire_core.service.settings import Settings
from tidewire_core.service.tokens import Grant, Kind, Tokens, covers, not_allowed, revoked
from tidewire_core.service.upstreams import load_upstreams
from tidewire_core.store import revocations
from tidewire_core.store.records import Record
from tidewire_core.store.store import Store

DevMode = Literal["simulated", "live"]


def _fingerprint(key: str) -> bytes:
    """Keys are looked up by hash, so the time that a lookup takes says nothing about them."""
    return hashlib.sha256(key.encode(errors="replace")).digest()


class OpenFeed(Protocol):
    def send_away(self) -> None: ...

    def end_if_revoked(self) -> None: ...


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
        # What browsers send has a budget of its own, so that it can't hold up the backend's creates.
        self.viewer_bodies = BodyBudget(settings.max_body_bytes_in_flight // 4)
        self.has_one_tenant = len(set(settings.tenant_of_key.values())) == 1
        self.stopping = False
        self.open_feeds: set[OpenFeed] = set()
        self._tenants = {_fingerprint(key): tenant for key, tenant in settings.tenant_of_key.items()}

    def caller(self, request: Request) -> str | Grant:
        """A tenant for an API key, or what a viewer token grants.

        This refuses only the revoked tokens that this process remembers. A route that shows or changes
        anything goes through `checked_caller`.
        """
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        secret = (bearer if scheme.lower() == "bearer" else request.headers.get("x-api-key", "")).strip()
        if tenant := self._tenants.get(_fingerprint(secret)):
            return tenant
        if token := secret or request.query_params.get("token", "").strip():
            grant = self.tokens.verify(token)
            if self.hub.revoked.is_known_revoked(grant):
                raise revoked()
            return grant
        raise TidewireError(
            "authentication_error", "Send an API key as `Authorization: Bearer KEY` or `x-api-key`."
        )

    async def checked_caller(self, request: Request) -> str | Grant:
        caller = self.caller(request)
        return await self.hub.revoked.check(caller) if isinstance(caller, Grant) else caller

    def tenant(self, request: Request) -> str:
        caller = self.caller(request)
        if isinstance(caller, Grant):
            raise not_allowed("this route; use an API key")
        return caller

    async def own(self, request: Request, id: str) -> Plan:
        """Let only the generation's tenant through."""
        tenant, plan = self.tenant(request), await self.generations.fetch_plan(id)
        if tenant != plan.tenant:
            raise NotFound
        return plan

    async def viewer(self, request: Request, id: str) -> Grant | None:
        """Let the generation's viewers through, and its tenant, for whom this is None."""
        caller = await self.checked_caller(request)
        return _admit(caller, id, await self.generations.fetch_plan(id))

    async def watchable(self, request: Request, id: str) -> tuple[Record, Grant | None]:
        """The same, for a route that needs the whole record anyway."""
        caller = await self.checked_caller(request)
        record = await self.generations.fetch(id)
        return record, _admit(caller, id, record.plan)

    async def revoke(self, tenant: str, kind: Kind, name: str) -> None:
        await revocations.revoke(self.store, tenant, kind, [name])
        await self.hub.revoked.catch_up()

    async def end_revoked_feeds(self) -> None:
        await self.hub.revoked.changed.wait()
        self.hub.revoked.changed.clear()
        for feed in list(self.open_feeds):
            feed.end_if_revoked()


def _admit(caller: str | Grant, id: str, plan: Plan) -> Grant | None:
    if isinstance(caller, Grant) and covers(caller, id, plan):
        return caller
    if caller == plan.tenant:
        return None
    raise NotFound


def context_of(request: Request) -> Context:
    return cast(Context, request.app.state.context)
