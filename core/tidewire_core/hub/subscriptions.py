"""What a client subscribes to: one generation, or each generation of a conversation in turn."""

from collections.abc import Callable

from tidewire.errors import NotFound, TidewireError
from tidewire_core.generation import cursors
from tidewire_core.hub.hub import Hub
from tidewire_core.hub.viewer import Style, Viewer, Write
from tidewire_core.service.process import persistently
from tidewire_core.store import channels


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

    close = pause


class ConversationSubscription:
    """`on_lost` is told of a generation that vanished before its end could be sent."""

    def __init__(
        self, hub: Hub, tenant: str, cursor: bytes, style: Style, write: Write, on_lost: Callable[[str], None]
    ) -> None:
        self._hub = hub
        self._tenant = tenant
        self._name = style.conversation or ""
        self._style = style
        self._write = write
        self._on_lost = on_lost
        self._channel = channels.of_conversation(hub.store, tenant, self._name)
        self._current: GenerationSubscription | None = None
        self._paused = True
        self._looking = self._stale = False
        # The order from which to look for the next generation; None for the latest.
        self._from = cursors.order_of(cursor)
        self._cursor = cursor
        if self._from is not None and cursors.is_end(cursor):
            self._from, self._cursor = self._from + 1, cursors.START
        hub.listen(self._channel, self._look)

    def resume(self) -> None:
        self._paused = False
        if self._current:
            self._current.resume()
        self._look()

    def pause(self) -> None:
        self._paused = True
        if self._current:
            self._current.pause()

    def close(self) -> None:
        self.pause()
        self._hub.unlisten(self._channel, self._look)

    def _look(self) -> None:
        self._stale = True
        if not (self._looking or self._current or self._paused):
            self._looking = True
            self._hub.tasks.spawn(self._find_next())

    async def _find_next(self) -> None:
        try:
            while self._stale and not (self._current or self._paused):
                self._stale = False
                if found := await persistently(self._ask):
                    self._begin(*found)
                elif self._from is None:
                    self._from = 0
        finally:
            self._looking = False

    async def _ask(self) -> tuple[str, int] | None:
        return await self._hub.generations.in_conversation(self._tenant, self._name, self._from)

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
            self._on_lost(ended.id)
        self._look()


Subscription = GenerationSubscription | ConversationSubscription
