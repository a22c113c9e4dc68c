"""Those who wait for news on a channel, such as the subscribers of an idle conversation. No I/O."""

from collections import OrderedDict
from collections.abc import Callable
from enum import Enum, auto


class Cause(Enum):
    PUBLISHED = auto()
    RECONNECTED = auto()  # Redis has confirmed the channel, and anything before that may have been missed
    RECHECK = auto()  # nothing is known to have happened


Listener = Callable[[Cause], None]


class Listeners:
    def __init__(self) -> None:
        self._by_channel: OrderedDict[bytes, set[Listener]] = OrderedDict()

    def add(self, channel: bytes, listener: Listener) -> bool:
        """Returns whether it is the channel's first."""
        listeners = self._by_channel.setdefault(channel, set())
        listeners.add(listener)
        return len(listeners) == 1

    def remove(self, channel: bytes, listener: Listener) -> bool:
        """Returns whether it was the channel's last."""
        listeners = self._by_channel.get(channel, set())
        listeners.discard(listener)
        return not listeners and self._by_channel.pop(channel, None) is not None

    def notify(self, channel: bytes, cause: Cause) -> None:
        for listener in list(self._by_channel.get(channel, ())):
            listener(cause)

    def recheck(self, most: int) -> None:
        """Wake about `most` listeners, taking the channels in turn."""
        woken = 0
        for _ in range(len(self._by_channel)):
            if woken >= most:
                return
            channel = next(iter(self._by_channel))
            self._by_channel.move_to_end(channel)
            woken += len(self._by_channel[channel])
            self.notify(channel, Cause.RECHECK)
