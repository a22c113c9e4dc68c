"""What one socket's messages mean: subscribe, unsubscribe, cancel and ping."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from websockets.frames import CloseCode

from tidewire.errors import InvalidRequest, NotFound, TidewireError, Unavailable
from tidewire.protocol.jsonio import Json, dumps, parse
from tidewire_broadcaster import messages, rights
from tidewire_broadcaster.framing import as_message, style_of
from tidewire_broadcaster.messages import Subscribe, Target
from tidewire_broadcaster.trust import Close, Trust
from tidewire_core.generation import cursors
from tidewire_core.hub.hub import Hub
from tidewire_core.hub.subscriptions import (
    ConversationSubscription,
    GenerationSubscription,
    News,
    Subscription,
)
from tidewire_core.hub.viewer import Style, Write
from tidewire_core.service.tokens import Grant, Tokens, expired, revoked, sight_of


class Entry(NamedTuple):
    grant: Grant
    subscription: Subscription | None  # None while the token is being checked in Redis


class Session:
    __slots__ = (
        "_close",
        "_closed",
        "_entries",
        "_has_expiring_tokens",
        "_hub",
        "_last_grant",
        "_paused",
        "_placed_by",
        "_tokens",
        "_trust",
        "_write",
    )

    def __init__(self, hub: Hub, tokens: Tokens, write: Write, close: Close) -> None:
        self._hub = hub
        self._tokens = tokens
        self._write = write
        self._close = close
        self._trust = Trust(hub, close)
        self._entries: dict[Target, Entry] = {}
        self._placed_by: Grant | None = None  # its first token, against whose share the socket counts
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
        target = None
        try:
            kind = messages.type_of(message)
            if kind == "ping":
                self._send({"type": "pong"})
                return
            target = messages.target_of(message)
            if kind == "subscribe":
                self._subscribe(target, messages.subscribe_of(message))
            elif kind == "unsubscribe":
                self._drop(target)
            else:
                self._hub.tasks.spawn(self._cancel(target, self._grants()))
        except TidewireError as error:
            self._refuse(error, target)

    def _subscribe(self, target: Target, asked: Subscribe) -> None:
        grant = self._tokens.verify(asked.token)
        is_named = rights.names(grant, target)
        needs_check = not self._hub.revoked.is_known_good(grant)
        if needs_check and self._hub.revoked.is_known_revoked(grant):
            raise revoked()
        if not self._take_place(grant):
            return
        self._has_expiring_tokens |= grant.expires is not None

        present = self._entries.get(target)
        if present and present.subscription and rights.see_the_same(present.grant, grant):
            # A fresh token for a live subscription. It goes on from where it is, so nothing repeats.
            entry = self._entries[target] = Entry(grant, present.subscription)
            self._last_grant = grant
            self._send({"type": "subscribed", target.kind: target.name})
        else:
            if present and present.subscription:
                asked = asked._replace(cursor=cursors.UNKNOWN)
            self._make_room_for(target)
            entry = self._entries[target] = Entry(grant, None)
            claims_the_end = target.kind == "id" and cursors.is_end(asked.cursor)
            needs_check = needs_check or claims_the_end or not is_named
            if not needs_check:
                self._begin(target, grant, asked)
        if needs_check:
            self._hub.tasks.spawn(self._check(target, entry, asked))

    def _take_place(self, grant: Grant) -> bool:
        if self._placed_by is None:
            try:
                self._hub.places.require(grant.tenant, grant)
            except Unavailable as error:
                self._close(CloseCode.TRY_AGAIN_LATER, error.message)
                return False
            self._hub.places.take(grant.tenant, grant)
            self._placed_by = grant
        return True

    def _make_room_for(self, target: Target) -> None:
        self._drop(target)
        if len(self._entries) >= (most := self._hub.store.settings.max_subscriptions):
            message = f"A socket can have {most} subscriptions; unsubscribe from one."
            raise TidewireError("rate_limit_error", message)

    async def _check(self, target: Target, entry: Entry, asked: Subscribe) -> None:
        try:
            grant = await rights.check_token(self._hub, entry.grant)
            cursor = await rights.check_subscription(self._hub, grant, target, asked.cursor)
            if self._hub.revoked.is_known_revoked(grant):  # it was revoked while Redis was being asked
                raise revoked()
        except TidewireError as error:
            if self._last_grant is entry.grant:
                self._last_grant = None
            if self._entries.get(target) is entry:
                self._on_end(target, error)
        else:
            if self._entries.get(target) is not entry:
                return
            if entry.subscription:
                self._entries[target], self._last_grant = Entry(grant, entry.subscription), grant
            else:
                self._begin(target, grant, asked._replace(cursor=cursor))

    def _begin(self, target: Target, grant: Grant, asked: Subscribe) -> None:
        subscription: Subscription
        if target.kind == "id":
            style, on_end = style_of(sight_of(grant)), partial(self._on_end, target)
            subscription = GenerationSubscription(
                self._hub, target.name, asked.cursor, style, self._write, on_end
            )
            self._send({"type": "subscribed", "id": target.name})
        else:
            subscription = self._follow(target.name, grant, asked)
        self._entries[target], self._last_grant = Entry(grant, subscription), grant
        if not self._paused:
            subscription.resume()

    def _follow(self, name: str, grant: Grant, asked: Subscribe) -> ConversationSubscription:
        news = News(
            begun=lambda at: self._send({"type": "subscribed", "conversation": name, "cursor": at.decode()}),
            lost=partial(self._on_lost, name),
            changed=partial(self._send, {"type": "changed", "conversation": name})
            if asked.announce
            else None,
        )
        if asked.unfinished:
            self._hub.tasks.spawn(self._tell_if_lost(name, grant, asked.unfinished))
        style = Style(as_message, sight_of(grant), name)
        return ConversationSubscription(self._hub, grant.tenant, asked.cursor, style, self._write, news)

    async def _tell_if_lost(self, conversation: str, grant: Grant, id: str) -> None:
        if not await rights.cover(self._hub, [grant], id):
            self._on_lost(conversation, id)

    def _grants(self) -> list[Grant]:
        """The last one is among them, because Stop can be pressed just as its subscription ends."""
        grants = [entry.grant for entry in self._entries.values()]
        return [*grants, self._last_grant] if self._last_grant else grants

    async def _cancel(self, target: Target, grants: list[Grant]) -> None:
        try:
            await rights.cancel(self._hub, grants, target)
        except TidewireError as error:
            self._refuse(error, target, request="cancel")

    def _on_end(self, target: Target, error: TidewireError | None) -> None:
        self._drop(target)
        if error:
            self._trust.doubt()
            self._refuse(error, target)

    def _on_lost(self, conversation: str, id: str) -> None:
        self._refuse(NotFound(), Target("id", id), conversation=conversation)

    def _drop(self, target: Target) -> None:
        if (entry := self._entries.pop(target, None)) and entry.subscription:
            entry.subscription.close()

    def _refuse(self, error: TidewireError, target: Target | None = None, **more: str) -> None:
        about: Json = {target.kind: target.name} if target else {}
        self._send({**error.body, "id": None, **about, **more})

    def _send(self, message: Json) -> None:
        if not self._closed:  # a look-up or a cancel may finish after the socket has closed
            self._write(as_message(b"", dumps(message)))

    def check(self, now: float) -> None:
        """End the subscriptions whose tokens have expired, and see that the socket still has a valid one."""
        if self._has_expiring_tokens:
            self._end_where(lambda grant: grant.has_expired(now), expired)
        if now > self._trust.until:
            self._trust.renew(self._grants(), now)

    def end_revoked(self) -> None:
        is_revoked = self._hub.revoked.is_known_revoked
        self._end_where(is_revoked, revoked)
        if self._last_grant and is_revoked(self._last_grant):
            self._last_grant = None
            self._trust.doubt()

    def _end_where(self, is_over: Callable[[Grant], bool], error: Callable[[], TidewireError]) -> None:
        for target in [target for target, entry in self._entries.items() if is_over(entry.grant)]:
            self._on_end(target, error())

    def pause(self) -> None:
        self._paused = True
        for subscription in self._subscriptions():
            subscription.pause()

    def resume(self) -> None:
        self._paused = False
        for subscription in self._subscriptions():
            subscription.resume()

    def close(self) -> None:
        self._closed = True
        for subscription in self._subscriptions():
            subscription.close()
        self._entries.clear()
        if grant := self._placed_by:
            self._hub.places.give_back(grant.tenant, grant)

    def _subscriptions(self) -> list[Subscription]:
        return [entry.subscription for entry in self._entries.values() if entry.subscription]
