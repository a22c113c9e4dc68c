"""Alembic runs this file, inside the transaction that `schema.py` has begun."""

from alembic import context

given = context.config.attributes
context.configure(connection=given["connection"], version_table=given["version_table"])
context.run_migrations()
