"""A worker's hold on one generation: its claim, which is replaced if Redis loses writes."""

import asyncio

from tidewire_core.store.life.claims import Claim


class ClaimLost(Exception):
    """Someone else has the generation now, or it has ended."""


class Hold:
    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        self.lost: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._in_doubt = False

    @property
    def may_write(self) -> bool:
        return not (self._in_doubt or self.lost.done())

    def doubt(self) -> bool:
        """Write nothing until it is renewed. Returns whether this is news."""
        was, self._in_doubt = self._in_doubt, True
        return not was

    def renew(self, claim: Claim) -> None:
        self.claim, self._in_doubt = claim, False

    def take_prompt(self) -> bytes | None:
        """The prompt that came with the claim, which doesn't keep it."""
        prompt, self.claim.prompt = self.claim.prompt, None
        return prompt

    def abandon(self) -> None:
        if not self.lost.done():
            self.lost.set_result(None)
