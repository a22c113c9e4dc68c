"""Share out a process's TIDEWIRE_MAX_VIEWERS, so that no tenant or token can take them all. No I/O."""

import math
from collections import Counter
from collections.abc import Hashable

from tidewire.errors import Unavailable
from tidewire_core.service.settings import Settings
from tidewire_core.service.tokens import Grant

# One token may be on a public page with thousands of viewers, so its share is large.
TOKEN_SHARE = 0.5
TENANT_SHARE = 0.8


class Places:
    """A viewer is its tenant and its grant, which is None for an API key."""

    def __init__(self, settings: Settings) -> None:
        is_sole_tenant = len(set(settings.tenant_of_key.values())) == 1
        self._most_of_tenant = math.ceil(settings.max_viewers * (1 if is_sole_tenant else TENANT_SHARE))
        self._most_of_token = math.ceil(settings.max_viewers * TOKEN_SHARE)
        self._taken: Counter[Hashable] = Counter()

    def require(self, tenant: str, grant: Grant | None) -> None:
        if self._taken[tenant] >= self._most_of_tenant:
            raise Unavailable("This tenant has its whole share of this server's TIDEWIRE_MAX_VIEWERS.")
        if grant and self._taken[_holder(grant)] >= self._most_of_token:
            raise Unavailable("This token has its whole share of this server's TIDEWIRE_MAX_VIEWERS.")

    def take(self, tenant: str, grant: Grant | None) -> None:
        self._taken[tenant] += 1
        if grant:
            self._taken[_holder(grant)] += 1

    def give_back(self, tenant: str, grant: Grant | None) -> None:
        for key in (tenant, _holder(grant)) if grant else (tenant,):
            self._taken[key] -= 1
            if not self._taken[key]:
                del self._taken[key]


def _holder(grant: Grant) -> Hashable:
    """All the tokens of one subject count as one, since a browser can ask its backend for more."""
    return (grant.tenant, grant.subject) if grant.subject else grant
