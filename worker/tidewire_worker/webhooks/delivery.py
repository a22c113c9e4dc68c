"""Deliver each generation's webhook at least once. Any worker may send any of them."""

import asyncio
import random
import socket
import time
from functools import cache

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from tidewire.protocol.jsonio import Json, dumps
from tidewire_core.service import targets
from tidewire_core.service.clock import rfc3339
from tidewire_core.service.process import Tasks, persistently
from tidewire_core.store import webhooks
from tidewire_core.store.store import Store
from tidewire_core.store.webhooks import Delivery
from tidewire_worker import metrics
from tidewire_worker.http.signing import signed_headers
from tidewire_worker.http.transport import NETWORK_ERRORS

TIMEOUT_S = 10
GIVE_UP_AFTER_S = 86_400
_LEASE_MS = 15_000
_AT_ONCE = 500
_CALLERS_IDS = ("conversation", "customer", "group", "metadata")


class RefusedAddress(OSError):
    pass


def _public_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """Runs after name resolution, on the very address that will be dialled."""
    family, kind, protocol, _, (host, *_) = address
    if not targets.is_public(str(host)):
        raise RefusedAddress
    return socket.socket(family, kind, protocol)


def payload(id: str, options: Json, outcome: Json, ended_s: float) -> Json:
    data = {
        "id": id,
        "status": outcome["type"].removeprefix("generation."),
        **{name: outcome.get(name) for name in ("stop_reason", "error", "usage")},
        **{name: options.get(name) for name in _CALLERS_IDS},
    }
    return {"type": outcome["type"], "timestamp": rfc3339(ended_s), "data": data}


def retry_delay_s(tries: int) -> float:
    return min(2 * 3.0 ** min(tries - 1, 10), 3600) * random.uniform(0.8, 1.2)


class Webhooks:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._sending = Tasks()
        self._sessions: list[aiohttp.ClientSession] = []
        self._client = cache(self._make_client)

    def _make_client(self, guarded: bool) -> httpx.AsyncClient:
        # No proxy: it would dial for us, unchecked.
        factory = _public_socket if guarded else None
        connector = aiohttp.TCPConnector(limit=0, ssl=httpx.create_ssl_context(), socket_factory=factory)
        self._sessions.append(aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar()))
        return httpx.AsyncClient(transport=AiohttpTransport(client=self._sessions[-1]), timeout=None)

    async def send_due(self) -> None:
        while (room := min(_AT_ONCE - len(self._sending), 100)) > 0:
            taken = await webhooks.take_due(self._store, most=room, lease_ms=_LEASE_MS)
            for delivery in taken:
                self._sending.spawn(self._deliver(delivery))
            if len(taken) < room:
                return

    async def _deliver(self, delivery: Delivery) -> None:
        id, options, ended_s, tries = (
            delivery.id,
            delivery.options,
            delivery.event_ms / 1000,
            delivery.tries + 1,
        )
        body = dumps(payload(id, options, delivery.event, ended_s))
        status, error = await self.post(httpx.URL(options["webhook_url"].strip()), f"msg_{id}", body)
        again = error is not None and time.time() - ended_s < GIVE_UP_AFTER_S
        state = "pending" if again else "failed" if error else "delivered"
        metrics.WEBHOOK_TRIES.labels(state).inc()
        retry_ms = int(retry_delay_s(tries) * 1000) if again else None
        summary = {"state": state, "attempts": tries, "last_status": status, "last_error": error}
        await persistently(
            lambda: webhooks.settle(self._store, id, tries=tries, retry_ms=retry_ms, summary=summary)
        )

    async def post(self, url: httpx.URL, message_id: str, body: bytes) -> tuple[int | None, str | None]:
        settings = self._store.settings
        client = self._client(not targets.is_allowed(url, settings))
        headers = signed_headers(settings, message_id, body)
        try:
            async with (
                asyncio.timeout(TIMEOUT_S),
                client.stream("POST", url, content=body, headers=headers) as reply,
            ):
                return reply.status_code, None if reply.is_success else f"HTTP {reply.status_code}"
        except (*NETWORK_ERRORS, ValueError) as error:
            if isinstance(getattr(error.__cause__, "os_error", None), RefusedAddress):
                return (
                    None,
                    "The host's address is private, and the host isn't in TIDEWIRE_WEBHOOK_ALLOW_HOSTS.",
                )
            return None, type(error).__name__

    async def close(self) -> None:
        await self._sending.close()
        for session in self._sessions:
            await session.close()
