"""The tables as they are today. A change here needs a migration, and a test checks that the two agree."""

from collections.abc import Sequence
from itertools import combinations

from sqlalchemy import BigInteger, Column, Index, Integer, LargeBinary, MetaData, Table, Text, and_

from tidewire_core.store.metering.meter import COUNTS

metadata = MetaData()

# Names are compared byte by byte, as Redis and SQLite compare them.
Name = Text().with_variant(Text(collation="C"), "postgresql")

# What a list can be filtered by, besides status.
SCOPES = ("conversation", "group", "customer")
# The status of a row that only marks where a generation was.
DELETED = "deleted"

# One row. Redis keeps the same identity, so that no process can use another database by mistake.
deployment = Table(
    "deployment",
    metadata,
    Column("identity", Name, primary_key=True),
    Column("prefix", Name, nullable=False),
)

# `record` holds the whole Redis hash. The columns before it repeat what queries need. JSON is kept as
# bytes, because PostgreSQL's `jsonb` refuses some strings and reorders keys.
generations = Table(
    "generations",
    metadata,
    Column("id", Name, primary_key=True),
    Column("tenant", Name, nullable=False),
    Column("order", BigInteger, nullable=False),
    Column("status", Name, nullable=False),
    Column("revision", BigInteger, nullable=False),
    Column("expires_ms", BigInteger),  # null for a member of a tree, which expires with it
    *(Column(scope, Name) for scope in SCOPES),
    Column("tree", Name),
    Column("follows", Name),
    Column("key_digest", Name),  # of its idempotency key
    Column("body_digest", Name),  # of the request that came with that key
    Column("plan", LargeBinary),
    Column("record", LargeBinary),
    Column("prompt", LargeBinary),
)


def _index(name: str, columns: Sequence[str], present: Sequence[str]) -> None:
    """An index of the generations that have a value in each of the `present` columns."""
    where = and_(*(generations.c[column].is_not(None) for column in present)) if present else None
    indexed = (generations.c[column] for column in columns)
    Index(f"generations_by_{name}", *indexed, sqlite_where=where, postgresql_where=where)


# A list reads one page of one index for each status, whichever one or two scopes it is filtered by.
for _scopes in ((), *combinations(SCOPES, 1), *combinations(SCOPES, 2)):
    _index("_".join([*_scopes, "status"]), ["tenant", *_scopes, "status", "order"], _scopes)
_index("expires_ms", ["expires_ms"], ["expires_ms"])
_index("tree", ["tree"], ["tree"])
_index("key_digest", ["key_digest", "tenant"], ["key_digest"])

# A tree's shared expiry, so that a new turn changes one row however long the conversation is.
trees = Table(
    "trees",
    metadata,
    Column("root", Name, primary_key=True),
    Column("expires_ms", BigInteger, nullable=False),
    Column("due_ms", BigInteger, nullable=False),  # when to ask Redis whether a member keeps it alive
    Index("trees_by_due_ms", "due_ms"),
)

# Changed together with `generations`, so that a huge group is counted as quickly as a small one.
group_counts = Table(
    "group_counts",
    metadata,
    Column("tenant", Name, primary_key=True),
    Column("group", Name, primary_key=True),
    Column("status", Name, primary_key=True),
    Column("members", BigInteger, nullable=False),
)

# A copy of Redis's, so that wiping Redis doesn't make revoked tokens good for archived generations again.
revocations = Table(
    "revocations",
    metadata,
    Column("mark", Name, primary_key=True),
    Column("cutoff", BigInteger, nullable=False),
    Index("revocations_by_cutoff", "cutoff"),
)

# Past days' usage. `usage.py` explains the key.
usage = Table(
    "usage",
    metadata,
    Column("tenant", Name, primary_key=True),
    Column("scope", Name, primary_key=True),
    Column("day", Integer, primary_key=True, autoincrement=False),
    Column("part", BigInteger, primary_key=True, autoincrement=False),
    Column("digest", Name, primary_key=True),  # of the three names, which could outgrow an index entry
    Column("revision", BigInteger, nullable=False),
    Column("customer", Name, nullable=False),
    Column("group_name", Name, nullable=False),
    Column("model", Name, nullable=False),
    *(Column(name, BigInteger, nullable=False, server_default="0") for name in COUNTS),
    Index("usage_by_day", "day"),
    sqlite_with_rowid=False,
)
