"""A socket may stay open only while it has a valid token.

A generation's token needn't expire: it is valid for as long as the generation exists. While the hub is
serving that generation, its existence is known. Otherwise it is looked up, once in each
TIDEWIRE_TOKEN_TIMEOUT_S.
"""

import time
from collections.abc import Callable, Sequence

from websockets.frames import CloseCode

from tidewire.errors import NotFound, TidewireError
from tidewire_core.hub.hub import Hub
from tidewire_core.service.tokens import Grant

Close = Callable[[CloseCode, str], None]


class Trust:
    __slots__ = ("_close", "_hub", "_looking", "_timeout_s", "until")

    def __init__(self, hub: Hub, close: Close) -> None:
        self.until = time.time()  # `renew` is due after this, and the socket has one timeout more
        self._hub = hub
        self._close = close
        self._timeout_s = hub.store.settings.token_timeout_s
        self._looking = False

    def doubt(self) -> None:
        """A token or a generation has gone, so the timeout starts unless another token is valid."""
        self.until = min(self.until, time.time())

    def renew(self, grants: Sequence[Grant], now: float) -> None:
        unexpired = [grant for grant in grants if not grant.has_expired(now)]
        for grant in unexpired:
            if grant.generation is None or self._hub.is_serving(grant.generation):
                self._extend(grant, now)
                return
        if not self._looking:
            self._looking = True
            self._hub.tasks.spawn(self._look_up(unexpired, now))

    async def _look_up(self, grants: Sequence[Grant], now: float) -> None:
        try:
            for grant in grants:
                if grant.generation and await self._may_exist(grant.generation):
                    self._extend(grant, now)
                    return
            if now - self.until > self._timeout_s:
                self._close(CloseCode.POLICY_VIOLATION, "No valid token.")
        finally:
            self._looking = False

    async def _may_exist(self, id: str) -> bool:
        try:
            await self._hub.generations.fetch_plan(id)
        except TidewireError as error:
            return not isinstance(error, NotFound)  # an outage mustn't close anyone's socket for good
        return True

    def _extend(self, grant: Grant, now: float) -> None:
        until = now + self._timeout_s
        self.until = min(until, grant.expires or until)
