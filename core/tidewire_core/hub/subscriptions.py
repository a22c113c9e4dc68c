"""What a client subscribes to: one generation, or each generation of a conversation in turn."""

from collections.abc import Callable
from typing import NamedTuple

from tidewire.errors import NotFound, TidewireError
from tidewire_core.control import conversations
from tidewire_core.generation import cursors
from tidewire_core.hub.hub import Hub
from tidewire_core.hub.listeners import Cause
from tidewire_core.hub.viewer import Style, Viewer, Write
from tidewire_core.service.process import persistently
from tidewire_core.store import channels
from tidewire_core.store.queries import Listed


class GenerationSubscription(Viewer):
    __slots__ = ("_hub",)

    def __init__(
        self,
        hub: Hub,
        id: str,
        cursor: bytes,
        style: Style,
        write: Write,
        on_end: Callable[[TidewireError | None], None],
    ) -> None:
        super().__init__(id, cursor, style, write, on_end)
        self._hub = hub

    def resume(self) -> None:
        if cursors.is_end(self.cursor):
            self.on_end(None)
        elif self.cohort is None:
            self._hub.watch(self)

    def pause(self) -> None:
        self._hub.leave(self)

    def close(self) -> None:
        self.pause()


class News(NamedTuple):
    """What a conversation's subscriber is told, besides frames."""

    begun: Callable[[bytes], None]  # gets the cursor from which the subscription starts
    lost: Callable[[str], None]  # gets the id of a generation that vanished before its end could be sent
    changed: Callable[[], None] | None  # a generation may have been added


class ConversationSubscription:
    """While idle, it looks for the next generation only when the conversation's channel says to."""

    def __init__(self, hub: Hub, tenant: str, cursor: bytes, style: Style, write: Write, news: News) -> None:
        self._hub = hub
        self._tenant = tenant
        self._name = style.conversation or ""
        self._style = style
        self._write = write
        self._news = news
        self._channel = channels.of_conversation(hub.store, tenant, self._name)
        self._current: GenerationSubscription | None = None
        self._paused = True
        self._looking = self._stale = False
        # It has had every generation and is hearing each publish, so the next one can only be in Redis.
        self._level = False
        # The order from which to look for the next generation; None until the first look has settled it.
        self._from = cursors.order_of(cursor)
        self._cursor = cursor
        if self._from is not None:
            news.begun(cursor)
            if cursors.is_end(cursor):
                self._from, self._cursor = self._from + 1, cursors.START
        hub.listen(self._channel, self._on_news)

    def resume(self) -> None:
        self._paused = False
        if self._current:
            self._current.resume()
        self._look()

    def pause(self) -> None:
        self._paused, self._level = True, False
        if self._current:
            self._current.pause()

    def close(self) -> None:
        self.pause()
        self._hub.unlisten(self._channel, self._on_news)

    def _on_news(self, cause: Cause) -> None:
        if cause is Cause.RECONNECTED:
            self._level = False
        if self._news.changed and cause is not Cause.RECHECK:
            self._news.changed()
        self._look()

    def _look(self) -> None:
        self._stale = True
        if not (self._looking or self._current or self._paused):
            self._looking = True
            self._hub.tasks.spawn(self._find_next())

    async def _find_next(self) -> None:
        try:
            while self._stale and not (self._current or self._paused):
                self._stale = False
                found = await persistently(self._first if self._from is None else self._next)
                self._level = not (found or self._stale or self._paused)
                if found:
                    self._begin(*found)
        finally:
            self._looking = False

    async def _first(self) -> Listed | None:
        """With no cursor, start at the oldest live generation, or else at the newest."""
        found = await self._hub.generations.in_conversation(self._tenant, self._name)
        if found and (
            live := await conversations.live_generations(self._hub.store, self._tenant, self._name)
        ):
            found = min(found, live[-1], key=lambda listed: listed.order)
        if self._paused:  # resuming looks again
            return None
        self._from = found.order if found else 1
        self._news.begun(cursors.of_end(self._from - 1))
        return found

    async def _next(self) -> Listed | None:
        return await self._hub.generations.in_conversation(
            self._tenant, self._name, self._from, recent=self._level
        )

    def _begin(self, id: str, order: int) -> None:
        # If the cursor's own generation is gone, the client holds nothing of this one to reset.
        cursor = self._cursor if cursors.order_of(self._cursor) in (order, None) else cursors.START
        self._from, self._cursor = order + 1, cursors.START
        self._current = GenerationSubscription(self._hub, id, cursor, self._style, self._write, self._ended)
        if not self._paused:
            self._current.resume()

    def _ended(self, error: TidewireError | None) -> None:
        ended, self._current = self._current, None
        if ended and isinstance(error, NotFound):
            self._news.lost(ended.id)
        self._look()


Subscription = GenerationSubscription | ConversationSubscription
