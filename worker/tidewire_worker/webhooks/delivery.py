"""Deliver each webhook at least once. Any worker may send any of them."""

import asyncio
import math
import time
from collections import Counter

import httpx

from tidewire.protocol.jsonio import dumps
from tidewire_core.service import targets, traces
from tidewire_core.service.process import Tasks, persistently
from tidewire_core.store.duties import webhooks
from tidewire_core.store.duties.webhooks import Delivery
from tidewire_core.store.store import Shard, Store
from tidewire_worker import metrics
from tidewire_worker.http.client import plain_client
from tidewire_worker.http.dialer import AddressRefused
from tidewire_worker.http.retry_after import retry_after_s
from tidewire_worker.http.signing import signed_headers
from tidewire_worker.http.transport import Transport
from tidewire_worker.webhooks import policy
from tidewire_worker.webhooks.policy import Reply

TIMEOUT_S = 10
_LEASE_MS = 15_000
_AT_ONCE = 1000  # of which one tenant gets at most half
_TAKEN_AT_ONCE = 100
_IDLE_CONNECTIONS = 100
_PRIVATE = "The host's address is private, and the host isn't in TIDEWIRE_WEBHOOK_ALLOW_HOSTS."


class Webhooks:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._sending = Tasks()
        self._in_flight: Counter[str] = Counter()
        self._ask_at: dict[Shard, float] = dict.fromkeys(store.shards, 0)  # infinite while it is being asked
        self._clients: dict[bool, httpx.AsyncClient] = {}

    def _client(self, *, public_only: bool) -> httpx.AsyncClient:
        """httpx's own transport can't check the address that it dials. A proxy would dial unchecked."""
        if public_only not in self._clients:
            may_dial = targets.is_public if public_only else None
            transport = Transport(use_proxies=False, may_dial=may_dial, max_idle=_IDLE_CONNECTIONS)
            self._clients[public_only] = plain_client(transport)
        return self._clients[public_only]

    async def send_due(self) -> None:
        """Each shard is asked by itself, so that one which is away holds up no other."""
        now = time.monotonic()
        for shard, ask_at in self._ask_at.items():
            if ask_at <= now:
                self._ask_at[shard] = math.inf
                self._sending.spawn(self._take_from(shard))

    def expect(self, id: str) -> None:
        """This generation has just queued a webhook, which needn't wait for its quiet shard's turn."""
        if self._ask_at[shard := self._store.shard_of(id)] < math.inf:
            self._ask_at[shard] = 0

    async def _take_from(self, shard: Shard) -> None:
        # The shards are asked side by side, and none knows what the others are giving.
        most, more, quiet = math.ceil(_TAKEN_AT_ONCE / len(self._store.shards)), True, True
        try:
            while more:
                free = _AT_ONCE - self._in_flight.total()
                deliveries, more = await webhooks.take_due(
                    shard, most=most, free=free, in_flight=+self._in_flight, lease_ms=_LEASE_MS
                )
                for delivery in deliveries:
                    self._in_flight[delivery.tenant] += 1
                    self._sending.spawn(self._deliver(delivery))
                    quiet = False
        finally:
            # Whole seconds, so that the quiet shards share a wake-up and a round trip.
            self._ask_at[shard] = math.floor(time.monotonic()) + 1 if quiet else 0

    async def _deliver(self, delivery: Delivery) -> None:
        try:
            made = policy.judge(delivery, await self._send(delivery), time.time())
            metrics.WEBHOOK_TRIES.labels(made.state).inc()
            await persistently(lambda: webhooks.settle(self._store, delivery, made))
        finally:
            self._in_flight[delivery.tenant] -= 1

    async def _send(self, delivery: Delivery) -> Reply:
        url = httpx.URL(delivery.options["webhook_url"].strip())
        # The rest of a webhook's URL is often a secret.
        attributes = {
            "server.address": url.host,
            "http.request.resend_count": delivery.tries,
            "tidewire.generation": delivery.generation,
            "tidewire.tenant": delivery.tenant,
            "tidewire.customer": delivery.options.get("customer"),
            "tidewire.webhook.type": delivery.event["type"],
        }
        with traces.span(delivery.trace, "webhook", attributes, "CLIENT"):
            reply = await self.post(url, policy.message_id(delivery), dumps(policy.payload(delivery)))
            failure = reply.error and str(reply.status or "no_answer")
            traces.note({"http.response.status_code": reply.status}, error=failure)
        return reply

    async def post(self, url: httpx.URL, message_id: str, body: bytes) -> Reply:
        settings = self._store.settings
        client = self._client(public_only=not targets.is_allowed(url, settings))
        headers = signed_headers(settings, message_id, body)
        try:
            async with (
                asyncio.timeout(TIMEOUT_S),
                client.stream("POST", url, content=body, headers=headers) as response,
            ):
                error = None if response.is_success else f"HTTP {response.status_code}"
                return Reply(response.status_code, error, retry_after_s(response.headers))
        except AddressRefused:
            return Reply(None, _PRIVATE)
        except TimeoutError:
            return Reply(None, f"There was no answer within {TIMEOUT_S} seconds.")
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:  # The last two are a bad redirect's.
            return Reply(None, str(error)[:200])

    async def close(self) -> None:
        await self._sending.close()
        for client in self._clients.values():
            await client.aclose()
