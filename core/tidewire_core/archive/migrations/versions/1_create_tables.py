"""Create the tables. A released migration never changes, so this one imports nothing from `tables.py`."""

import secrets

from alembic import context, op
from sqlalchemy import BigInteger, Column, Integer, LargeBinary, Text, text

revision = "1"
down_revision = None

Name = Text().with_variant(Text(collation="C"), "postgresql")


def upgrade() -> None:
    deployment = op.create_table(
        "deployment",
        Column("identity", Name, primary_key=True),
        Column("prefix", Name, nullable=False),
    )
    prefix = context.config.attributes["prefix"]
    op.bulk_insert(deployment, [{"identity": secrets.token_hex(8), "prefix": prefix}])
    _create_generations()
    op.create_table(
        "trees",
        Column("root", Name, primary_key=True),
        Column("expires_ms", BigInteger, nullable=False),
        Column("due_ms", BigInteger, nullable=False),
    )
    op.create_index("trees_by_due_ms", "trees", ["due_ms"])
    op.create_table(
        "group_counts",
        *(Column(name, Name, primary_key=True) for name in ("tenant", "group", "status")),
        Column("members", BigInteger, nullable=False),
    )
    op.create_table(
        "revocations",
        Column("mark", Name, primary_key=True),
        Column("cutoff", BigInteger, nullable=False),
    )
    op.create_index("revocations_by_cutoff", "revocations", ["cutoff"])
    _create_usage()


def _create_generations() -> None:
    optional = ("conversation", "group", "customer", "tree", "follows", "key_digest", "body_digest")
    op.create_table(
        "generations",
        Column("id", Name, primary_key=True),
        Column("tenant", Name, nullable=False),
        Column("order", BigInteger, nullable=False),
        Column("status", Name, nullable=False),
        Column("revision", BigInteger, nullable=False),
        Column("expires_ms", BigInteger),
        *(Column(name, Name) for name in optional),
        *(Column(name, LargeBinary) for name in ("plan", "record", "prompt")),
    )
    op.create_index("generations_by_status", "generations", ["tenant", "status", "order"])
    for scopes in (
        ["conversation"],
        ["group"],
        ["customer"],
        ["conversation", "group"],
        ["conversation", "customer"],
        ["group", "customer"],
    ):
        _create_partial_index("_".join([*scopes, "status"]), ["tenant", *scopes, "status", "order"], scopes)
    _create_partial_index("expires_ms", ["expires_ms"], ["expires_ms"])
    _create_partial_index("tree", ["tree"], ["tree"])
    _create_partial_index("key_digest", ["key_digest", "tenant"], ["key_digest"])


def _create_partial_index(name: str, columns: list[str], present: list[str]) -> None:
    where = text(" AND ".join(f'"{column}" IS NOT NULL' for column in present))
    op.create_index(
        f"generations_by_{name}", "generations", columns, sqlite_where=where, postgresql_where=where
    )


def _create_usage() -> None:
    counts = (
        "input_tokens",
        "output_tokens",
        "cache_creation_input_tokens",
        "cache_read_input_tokens",
        "cache_creation_1h_input_tokens",
        "web_search_requests",
        "web_fetch_requests",
        "estimated_tokens",
        "batch_tokens",
        "unpriced_tokens",
        "attempts",
        "nanodollars",
        "failures",
        "first_tokens",
        "first_token_ms",
    )
    op.create_table(
        "usage",
        Column("tenant", Name, primary_key=True),
        Column("scope", Name, primary_key=True),
        Column("day", Integer, primary_key=True, autoincrement=False),
        Column("part", BigInteger, primary_key=True, autoincrement=False),
        Column("digest", Name, primary_key=True),
        Column("revision", BigInteger, nullable=False),
        *(Column(name, Name, nullable=False) for name in ("customer", "group_name", "model")),
        *(Column(name, BigInteger, nullable=False, server_default="0") for name in counts),
        sqlite_with_rowid=False,
    )
    op.create_index("usage_by_day", "usage", ["day"])
