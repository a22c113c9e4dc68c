"""The Python client's calls. `client.py` offers the same ones to code that isn't async."""

import math
import time
import uuid
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any, ClassVar, TypeVar
from urllib.parse import quote

from tidewire.errors import InvalidRequest
from tidewire.network import AsyncNetwork, Network
from tidewire.objects import Generation, Page, PendingCall, Token, Update
from tidewire.protocol.fold import Fold
from tidewire.protocol.jsonio import Json
from tidewire.server import LONGEST_WAIT_S, Server

C = TypeVar("C", bound="AsyncClient")


def _path(*parts: str) -> str:
    """Each part stays one segment of the path, whatever an id holds."""
    if not all(isinstance(part, str) and part.strip() for part in parts):
        raise InvalidRequest("An id must be a string that isn't blank.")
    return "/v1/" + "/".join(quote(part.strip(), safe="").replace(".", "%2E") for part in parts)


def _given(**values: Any) -> Json:
    return {name: value for name, value in values.items() if value is not None}


def _once(idempotency_key: str | None) -> dict[str, str]:
    """With a key, a create that is repeated after an outage makes no second generation."""
    return {"idempotency-key": idempotency_key or str(uuid.uuid4())}


class AsyncClient:
    """`api_key` may also be a viewer token. Calls are retried through outages of up to `retry_s` seconds."""

    _network: ClassVar[Network] = AsyncNetwork()

    def __init__(
        self, base_url: str | None = None, api_key: str | None = None, *, retry_s: float = 60
    ) -> None:
        self._server = Server(self._network, base_url, api_key, retry_s)

    async def __aenter__(self: C) -> C:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the idle connections now. This is optional, and the client can still be used."""
        await self._network.close_idle()

    async def request(
        self,
        method: str,
        path: str,
        body: Json | bytes | None = None,
        *,
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Json:
        """Call any route, such as those for limits and usage."""
        return await self._server.call(method, path, body, params=params, headers=headers)

    async def create(
        self,
        /,
        request: Json,
        *,
        idempotency_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        **options: Any,
    ) -> Generation:
        """Start a generation. `headers` is for `anthropic-version` and `anthropic-beta`."""
        body, headers = {"request": request, **options}, {**(headers or {}), **_once(idempotency_key)}
        return Generation(await self.request("POST", _path("generations"), body, headers=headers))

    async def retry(self, id: str, *, idempotency_key: str | None = None) -> Generation:
        """Start a new generation from one that failed or was cancelled."""
        path = _path("generations", id, "retry")
        return Generation(await self.request("POST", path, headers=_once(idempotency_key)))

    async def get(self, id: str) -> Generation:
        return Generation(await self.request("GET", _path("generations", id)))

    async def get_request(self, id: str) -> Json:
        """The Messages body of a generation whose request was kept, with the turns that it followed."""
        return await self.request("GET", _path("generations", id, "request"))

    async def wait(self, id: str, timeout: float | None = None) -> Generation:
        """The generation once it has ended or `requires_action`. After `timeout` seconds, TimeoutError."""
        path = _path("generations", id)
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            params = {"wait": round(min(LONGEST_WAIT_S, max(0, deadline - time.monotonic())), 3)}
            generation = Generation(await self._server.call("GET", path, params=params, deadline=deadline))
            if generation.ended or generation.status == "requires_action":
                return generation
            if time.monotonic() >= deadline:
                raise TimeoutError(f"The generation is still {generation.status}.")

    async def stream(self, id: str) -> AsyncGenerator[Update, None]:
        """Each frame from the first to the end. It resumes after any break, and stays open through a wait."""
        fold = Fold()
        asked: set[str] = set()
        async with aclosing(self._server.frames(_path("generations", id, "events"))) as frames:
            while True:
                frame, paused = await frames.next(), False
                for event in frame["events"]:
                    fold.apply(event)
                    paused = paused or event["type"] == "generation.requires_action"
                    if event["type"] == "generation.tool" and event["state"] == "waiting":
                        asked.add(event["tool_use_id"])
                pending: list[PendingCall] = []
                if paused:  # this may be the replay of a wait that is long over, so ask what still waits
                    pending = [
                        call for call in (await self.get(id)).pending_calls if call.tool_use_id in asked
                    ]
                    asked.clear()
                yield (update := Update(frame["events"], frame["cursor"], fold, pending))
                if update.end:
                    return

    async def cancel(self, id: str) -> Generation:
        return Generation(await self.request("POST", _path("generations", id, "cancel")))

    async def delete(self, id: str) -> None:
        await self.request("DELETE", _path("generations", id))

    async def approve(self, id: str, tool_use_id: str) -> Generation:
        """Let a call that needs approval run."""
        return await self._respond(id, tool_use_id, {"approve": True})

    async def deny(self, id: str, tool_use_id: str, reason: str | None = None) -> Generation:
        """Refuse a call that needs approval. The model is told the reason."""
        return await self._respond(id, tool_use_id, _given(approve=False, reason=reason))

    async def answer(self, id: str, tool_use_id: str, result: Any, *, is_error: bool = False) -> Generation:
        """Give the result of a client tool's call: text, content blocks or any other JSON value."""
        return await self._respond(id, tool_use_id, {"result": result, "is_error": is_error})

    async def _respond(self, id: str, tool_use_id: str, body: Json) -> Generation:
        return Generation(await self.request("POST", _path("generations", id, "calls", tool_use_id), body))

    async def conversation(self, id: str, *, before: str | None = None, limit: int | None = None) -> Page:
        """The newest turns of a conversation, oldest first. `before`, a generation's id, pages back."""
        params = _given(before=before, limit=limit)
        return Page(await self.request("GET", _path("conversations", id), params=params))

    async def transcript(self, id: str) -> Page:
        """Every turn of a conversation, oldest first, as one page."""
        page = await self.conversation(id)
        while page.has_more:
            earlier = await self.conversation(id, before=page.data[0].id)
            page.data[:0] = earlier.data
            page.has_more = earlier.has_more
        return page

    async def delete_conversation(self, id: str) -> None:
        await self.request("DELETE", _path("conversations", id))

    async def delete_customer(self, id: str) -> None:
        await self.request("DELETE", _path("customers", id))

    async def list(self, /, *, after: str | None = None, **filters: Any) -> Page:
        """Generations, newest first. `after`, a generation's id, pages on."""
        if unset := [name for name, value in filters.items() if value is None]:
            raise InvalidRequest(f"{unset[0]}: is None; to list without this filter, leave it out")
        return Page(await self.request("GET", _path("generations"), params=_given(after=after, **filters)))

    async def mint_token(self, /, **grant: Any) -> Token:
        """Takes `generation` or `conversation`, and the token's `ttl` and rights."""
        return Token(await self.request("POST", _path("tokens"), grant))
