"""How much more a generation's model and tools may write."""

from tidewire_core.generation.recovery import Failure


class Room:
    def __init__(self, size: int) -> None:
        self._left = size

    def take(self, size: int) -> bool:
        """Returns whether there was room for it."""
        self._left -= size
        return self._left >= 0

    def spend(self, size: int) -> None:
        """As `take`, but raises a Failure if there wasn't."""
        self._left -= size
        if self._left < 0:
            raise self.failure()

    @property
    def is_spent(self) -> bool:
        return self._left < 0

    @staticmethod
    def failure() -> Failure:
        message = "The output passed the limit of TIDEWIRE_MAX_OUTPUT_BYTES."
        return Failure("too_long", "output_limit_error", message, retryable=False)
