"""What one socket's messages mean: subscribe, unsubscribe, cancel and ping."""

import math
import struct
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from tidewire.errors import InvalidRequest, NotFound, TidewireError
from tidewire.protocol.jsonio import Json, dumps, parse
from tidewire_core.control import takeover
from tidewire_core.generation import cursors
from tidewire_core.hub.hub import Hub
from tidewire_core.hub.subscriptions import ConversationSubscription, GenerationSubscription, Subscription
from tidewire_core.hub.viewer import Style, Write
from tidewire_core.service.process import persistently
from tidewire_core.service.tokens import Grant, Tokens, covers, expired, not_allowed

_MEDIUM_HEADER = struct.Struct("!BBH").pack
_LONG_HEADER = struct.Struct("!BBQ").pack

Subject = tuple[str, str]  # ("id", a generation's id) or ("conversation", its name)


def as_message(_cursor: bytes, data: bytes) -> bytes:
    """A whole WebSocket text message. A server's are unmasked, so one encoding serves every socket."""
    size = len(data)
    if size < 126:
        return bytes((0x81, size)) + data
    return (_MEDIUM_HEADER(0x81, 126, size) if size < 65536 else _LONG_HEADER(0x81, 127, size)) + data


_STYLES = {"full": Style(as_message, "full"), "text": Style(as_message, "text")}


class Entry(NamedTuple):
    grant: Grant
    subscription: Subscription | None  # None while the token is being checked against the generation


def _text(message: Json, name: str) -> str:
    value = message.get(name)
    if not isinstance(value, str) or not 0 < len(value := value.strip()) <= 8192:
        raise InvalidRequest(f"{name}: required, as a string")
    return value


class Session:
    __slots__ = (
        "_entries",
        "_has_expiring_tokens",
        "_hub",
        "_last_grant",
        "_paused",
        "_tokens",
        "_write",
        "trusted_until",
    )

    def __init__(self, hub: Hub, tokens: Tokens, write: Write) -> None:
        self.trusted_until = time.time()  # when the last of its tokens expires
        self._hub = hub
        self._tokens = tokens
        self._write: Write = write
        self._entries: dict[Subject, Entry] = {}
        self._last_grant: Grant | None = None
        self._paused = self._has_expiring_tokens = False

    def receive(self, data: bytes) -> None:
        try:
            message = parse(data)
        except ValueError as error:
            self._refuse(InvalidRequest(f"The message isn't JSON: {error}"))
        else:
            self.handle(message)

    def handle(self, message: Any) -> None:
        subject = None
        try:
            kind = message.get("type") if isinstance(message, dict) else None
            if kind == "ping":
                self._send({"type": "pong"})
                return
            if kind not in ("subscribe", "unsubscribe", "cancel"):
                raise InvalidRequest("type: must be subscribe, unsubscribe, cancel or ping")
            name = "conversation" if "conversation" in message and kind != "cancel" else "id"
            subject = (name, _text(message, name))
            if kind == "subscribe":
                self._subscribe(subject, message)
            elif kind == "unsubscribe":
                self._drop(subject)
            else:
                self._hub.tasks.spawn(self._cancel(subject[1]))
        except TidewireError as error:
            self._refuse(error, subject)

    def _subscribe(self, subject: Subject, message: Json) -> None:
        grant, after = self._tokens.verify(_text(message, "token")), message.get("after")
        kind, name = subject
        if not isinstance(after, str | None):
            raise InvalidRequest("after: must be a cursor, as a string")
        self.trusted_until = max(self.trusted_until, grant.expires or math.inf)
        self._has_expiring_tokens |= grant.expires is not None
        named = name == (grant.generation if kind == "id" else grant.conversation)
        if not named and not (kind == "id" and grant.conversation):
            raise not_allowed(f"watching that {'generation' if kind == 'id' else kind}")

        cursor, present = cursors.from_client(after), self._entries.get(subject)
        if present and present.subscription and _same_sight(present.grant, grant):
            # A fresh token for a live subscription. It goes on from where it is, so nothing repeats.
            self._entries[subject] = Entry(grant, present.subscription)
            self._send({"type": "subscribed", kind: name})
            return
        if present:
            self._drop(subject)
            cursor = cursors.UNKNOWN if present.subscription else cursor
        elif len(self._entries) >= (most := self._hub.store.settings.max_subscriptions):
            raise TidewireError(
                "rate_limit_error", f"A socket can have {most} subscriptions; unsubscribe from one."
            )
        entry = self._entries[subject] = Entry(grant, None)
        if named and not (kind == "id" and cursors.is_end(cursor)):
            self._begin(subject, grant, cursor)
        else:
            self._hub.tasks.spawn(self._check_and_begin(subject, entry, cursor))

    async def _check_and_begin(self, subject: Subject, entry: Entry, cursor: bytes) -> None:
        """For what only the record can tell: whose generation it is, and whether that is its end."""
        id, problem = subject[1], None
        try:
            if not covers(entry.grant, id, await persistently(lambda: self._hub.generations.fetch_plan(id))):
                raise NotFound
            if cursors.is_end(cursor):
                order = (await persistently(lambda: self._hub.generations.fetch(id))).order
                cursor = cursor if cursor == cursors.of_end(order) else cursors.UNKNOWN
        except TidewireError as error:
            problem = error
        if self._entries.get(subject) is entry:
            if problem:
                self._on_end(subject, problem)
            else:
                self._begin(subject, entry.grant, cursor)

    def _begin(self, subject: Subject, grant: Grant, cursor: bytes) -> None:
        kind, name = subject
        subscription: Subscription
        if kind == "id":
            on_end = partial(self._on_end, subject)
            subscription = GenerationSubscription(
                self._hub, name, cursor, _STYLES[grant.view], self._write, on_end
            )
        else:
            style, on_lost = Style(as_message, grant.view, name), partial(self._on_lost, name)
            subscription = ConversationSubscription(
                self._hub, grant.tenant, cursor, style, self._write, on_lost
            )
        self._entries[subject], self._last_grant = Entry(grant, subscription), grant
        self._send({"type": "subscribed", kind: name})
        if not self._paused:
            subscription.resume()

    async def _cancel(self, id: str) -> None:
        grants = [entry.grant for entry in self._entries.values()]
        if self._last_grant:  # a stop button can be pressed just as its subscription ends
            grants.append(self._last_grant)
        able = [grant for grant in grants if grant.can_cancel and (grant.expires or math.inf) > time.time()]
        store = self._hub.store
        try:
            plan = await persistently(lambda: self._hub.generations.fetch_plan(id)) if able else None
            if not plan or not any(covers(grant, id, plan) for grant in able):
                raise not_allowed("cancelling that generation; subscribe with one that has can_cancel")
            await persistently(lambda: takeover.cancel(store, id))
        except TidewireError as error:
            self._refuse(error, ("id", id), request="cancel")

    def _on_end(self, subject: Subject, error: TidewireError | None) -> None:
        self._drop(subject)
        if error:
            self._refuse(error, subject)

    def _on_lost(self, conversation: str, id: str) -> None:
        self._refuse(NotFound(), ("id", id), conversation=conversation)

    def _drop(self, subject: Subject) -> None:
        if (entry := self._entries.pop(subject, None)) and entry.subscription:
            entry.subscription.close()

    def _refuse(self, error: TidewireError, subject: Subject | None = None, **more: str) -> None:
        self._send({**error.body, "id": None, **dict([subject] if subject else []), **more})

    def _send(self, message: Json) -> None:
        self._write(as_message(b"", dumps(message)))

    def expire(self, now: float) -> None:
        if not self._has_expiring_tokens:
            return
        for subject in [
            s for s, (grant, _) in self._entries.items() if grant.expires and grant.expires <= now
        ]:
            self._on_end(subject, expired())

    def pause(self) -> None:
        self._paused = True
        self._each(lambda subscription: subscription.pause())

    def resume(self) -> None:
        self._paused = False
        self._each(lambda subscription: subscription.resume())

    def close(self) -> None:
        self._each(lambda subscription: subscription.close())
        self._entries.clear()
        self._write = len  # a cancel may yet answer, with nobody to hear it

    def _each(self, act: Callable[[Subscription], None]) -> None:
        for entry in list(self._entries.values()):
            if entry.subscription:
                act(entry.subscription)


def _same_sight(old: Grant, new: Grant) -> bool:
    return old._replace(can_cancel=False, expires=None) == new._replace(can_cancel=False, expires=None)
