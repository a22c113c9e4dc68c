"""The database's copy of the revocations of viewer tokens."""

import time
from collections.abc import Sequence

from sqlalchemy import Connection, delete, select

from tidewire_core.archive.engines import upsert
from tidewire_core.archive.tables import revocations
from tidewire_core.service.tokens import LONGEST_LIFE_S
from tidewire_core.store.revocations import Revocation


def save(connection: Connection, made: Sequence[Revocation]) -> None:
    """It also drops those whose tokens have all expired."""
    adding = upsert(connection, revocations)
    later = adding.excluded.cutoff
    connection.execute(
        adding.on_conflict_do_update(
            index_elements=revocations.primary_key, set_={"cutoff": later}, where=later > revocations.c.cutoff
        ),
        [revocation._asdict() for revocation in made],
    )
    outlived = int(time.time() - LONGEST_LIFE_S) * 1_000_000
    connection.execute(delete(revocations).where(revocations.c.cutoff < outlived))


def page(connection: Connection, after_mark: str, most: int) -> list[Revocation]:
    query = select(revocations).where(revocations.c.mark > after_mark).order_by(revocations.c.mark)
    return [Revocation(*row) for row in connection.execute(query.limit(most))]
