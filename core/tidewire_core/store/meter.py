"""The usage meter, which `lua/accounts.lua` writes."""

import dataclasses
from collections.abc import Sequence

from tidewire.protocol.jsonio import Json
from tidewire_core.generation.charges import Charge


def rows_of(charges: Sequence[Charge]) -> list[Json]:
    """One attempt's charges, as Lua takes them."""
    return [dataclasses.asdict(charge) for charge in charges]
