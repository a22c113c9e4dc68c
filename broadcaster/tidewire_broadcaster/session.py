"""What one socket's messages mean: subscribe, unsubscribe, cancel and ping."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from tidewire.errors import InvalidRequest, NotFound, TidewireError
from tidewire.protocol.jsonio import Json, dumps, parse
from tidewire_broadcaster.framing import as_message, style_of
from tidewire_broadcaster.trust import Trust
from tidewire_core.control import conversations, takeover
from tidewire_core.generation import cursors
from tidewire_core.hub.hub import Hub
from tidewire_core.hub.subscriptions import (
    ConversationSubscription,
    GenerationSubscription,
    News,
    Subscription,
)
from tidewire_core.hub.viewer import Style, Write
from tidewire_core.service.process import persistently
from tidewire_core.service.tokens import Grant, Tokens, covers, expired, not_allowed, sight_of

_SIGHT_FIELDS = ("tenant", "generation", "conversation", "view", "can_respond")

Subject = tuple[str, str]  # ("id", a generation's id) or ("conversation", its name)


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
        "_closed",
        "_entries",
        "_has_expiring_tokens",
        "_hub",
        "_last_grant",
        "_paused",
        "_tokens",
        "_trust",
        "_write",
    )

    def __init__(self, hub: Hub, tokens: Tokens, write: Write, on_untrusted: Callable[[], None]) -> None:
        self._trust = Trust(hub, on_untrusted)
        self._hub = hub
        self._tokens = tokens
        self._write = write
        self._entries: dict[Subject, Entry] = {}
        self._last_grant: Grant | None = None  # it outlives its subscription
        self._closed = self._paused = self._has_expiring_tokens = False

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
            name = (
                "conversation"
                if "conversation" in message and not (kind == "cancel" and "id" in message)
                else "id"
            )
            subject = (name, _text(message, name))
            if kind == "subscribe":
                self._subscribe(subject, message)
            elif kind == "unsubscribe":
                self._drop(subject)
            else:
                self._hub.tasks.spawn(self._cancel(subject))
        except TidewireError as error:
            self._refuse(error, subject)

    def _subscribe(self, subject: Subject, message: Json) -> None:
        grant, after = self._tokens.verify(_text(message, "token")), message.get("after")
        kind, name = subject
        if not isinstance(after, str | None):
            raise InvalidRequest("after: must be a cursor, as a string")
        unfinished = _text(message, "unfinished") if message.get("unfinished") is not None else None
        self._has_expiring_tokens |= grant.expires is not None
        named = name == (grant.generation if kind == "id" else grant.conversation)
        if not named and not (kind == "id" and grant.conversation):
            raise not_allowed(f"watching that {'generation' if kind == 'id' else kind}")

        cursor, present = cursors.from_client(after), self._entries.get(subject)
        if present and present.subscription and _same_sight(present.grant, grant):
            # A fresh token for a live subscription. It goes on from where it is, so nothing repeats.
            self._entries[subject], self._last_grant = Entry(grant, present.subscription), grant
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
        if kind == "conversation":
            self._follow(name, grant, cursor, announce=message.get("announce") in (True, "true"))
            if unfinished:
                self._hub.tasks.spawn(self._tell_if_lost(name, grant, unfinished))
        elif named and not cursors.is_end(cursor):
            self._watch(name, grant, cursor)
        else:
            self._hub.tasks.spawn(self._check_and_watch(subject, entry, cursor))

    async def _check_and_watch(self, subject: Subject, entry: Entry, cursor: bytes) -> None:
        """For what only the record can tell: whose generation it is, and whether that is its end."""
        id, problem = subject[1], None
        try:
            if not await self._is_covered(id, [entry.grant]):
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
                self._watch(id, entry.grant, cursor)

    def _watch(self, id: str, grant: Grant, cursor: bytes) -> None:
        subject, style = ("id", id), style_of(sight_of(grant))
        on_end = partial(self._on_end, subject)
        self._send({"type": "subscribed", "id": id})
        self._begin(subject, grant, GenerationSubscription(self._hub, id, cursor, style, self._write, on_end))

    def _follow(self, name: str, grant: Grant, cursor: bytes, *, announce: bool) -> None:
        news = News(
            begun=lambda at: self._send({"type": "subscribed", "conversation": name, "cursor": at.decode()}),
            lost=partial(self._on_lost, name),
            changed=partial(self._send, {"type": "changed", "conversation": name}) if announce else None,
        )
        style = Style(as_message, sight_of(grant), name)
        subscription = ConversationSubscription(self._hub, grant.tenant, cursor, style, self._write, news)
        self._begin(("conversation", name), grant, subscription)

    def _begin(self, subject: Subject, grant: Grant, subscription: Subscription) -> None:
        self._entries[subject], self._last_grant = Entry(grant, subscription), grant
        if not self._paused:
            subscription.resume()

    async def _is_covered(self, id: str, grants: list[Grant]) -> bool:
        """A generation that doesn't exist looks the same as one that these tokens don't cover."""
        try:
            plan = await persistently(lambda: self._hub.generations.fetch_plan(id))
        except NotFound:
            return False
        return any(covers(grant, id, plan) for grant in grants)

    async def _tell_if_lost(self, conversation: str, grant: Grant, id: str) -> None:
        if not await self._is_covered(id, [grant]):
            self._on_lost(conversation, id)

    def _grants(self) -> list[Grant]:
        """The last one is among them, because Stop can be pressed just as its subscription ends."""
        grants = [entry.grant for entry in self._entries.values()]
        return [*grants, self._last_grant] if self._last_grant else grants

    async def _cancel(self, subject: Subject) -> None:
        (kind, name), store, now = subject, self._hub.store, time.time()
        able = [grant for grant in self._grants() if grant.can_cancel and not grant.has_expired(now)]
        try:
            if kind == "id" and able and await self._is_covered(name, able):
                await persistently(lambda: takeover.cancel(store, name))
            elif kind == "conversation" and (own := [grant for grant in able if grant.conversation == name]):
                await persistently(lambda: conversations.cancel(store, own[0].tenant, name))
            else:
                raise not_allowed("cancelling that; subscribe with one that has can_cancel")
        except TidewireError as error:
            self._refuse(error, subject, request="cancel")

    def _on_end(self, subject: Subject, error: TidewireError | None) -> None:
        self._drop(subject)
        if error:
            self._trust.doubt()
            self._refuse(error, subject)

    def _on_lost(self, conversation: str, id: str) -> None:
        self._refuse(NotFound(), ("id", id), conversation=conversation)

    def _drop(self, subject: Subject) -> None:
        if (entry := self._entries.pop(subject, None)) and entry.subscription:
            entry.subscription.close()

    def _refuse(self, error: TidewireError, subject: Subject | None = None, **more: str) -> None:
        kind, name = subject or ("id", None)
        self._send({**error.body, "id": None, kind: name, **more})

    def _send(self, message: Json) -> None:
        if not self._closed:  # a look-up or a cancel may finish after the socket has closed
            self._write(as_message(b"", dumps(message)))

    def check(self, now: float) -> None:
        """End the subscriptions whose tokens have expired, and see that the socket still has a valid one."""
        if self._has_expiring_tokens:
            for subject, entry in list(self._entries.items()):
                if entry.grant.has_expired(now):
                    self._on_end(subject, expired())
        if now > self._trust.until:
            self._trust.renew(self._grants(), now)

    def pause(self) -> None:
        self._paused = True
        self._each(lambda subscription: subscription.pause())

    def resume(self) -> None:
        self._paused = False
        self._each(lambda subscription: subscription.resume())

    def close(self) -> None:
        self._each(lambda subscription: subscription.close())
        self._entries.clear()
        self._closed = True

    def _each(self, act: Callable[[Subscription], None]) -> None:
        for entry in list(self._entries.values()):
            if entry.subscription:
                act(entry.subscription)


def _same_sight(old: Grant, new: Grant) -> bool:
    return all(getattr(old, name) == getattr(new, name) for name in _SIGHT_FIELDS)
