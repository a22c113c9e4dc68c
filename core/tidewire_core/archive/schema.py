"""Create or upgrade the tables. Any number of processes may do it at once."""

from pathlib import Path

from sqlalchemy import Connection, inspect, select, text, update

from tidewire.errors import SetupError
from tidewire_core.archive import engines
from tidewire_core.archive.tables import deployment

# The latest revision in `migrations/versions`.
REVISION = 1
# Not Alembic's usual name, which an app that shares the database may be using.
VERSION_TABLE = "tidewire_schema"


def prepare(connection: Connection, prefix: str) -> str:
    """Returns the database's identity, which it was given when its tables were created."""
    engines.configure(connection)
    if _revision(connection) < REVISION:
        _upgrade(connection, prefix)
    identity, owner = connection.execute(select(deployment.c.identity, deployment.c.prefix)).one()
    if owner != prefix:
        raise SetupError(
            f"TIDEWIRE_DATABASE_URL: this database belongs to the deployment whose TIDEWIRE_PREFIX is "
            f"{owner}, and this one's is {prefix}. Give each deployment a database of its own."
        )
    return str(identity)


def touch(connection: Connection) -> None:
    """A write that changes nothing, and fails wherever a real one would be refused."""
    connection.execute(update(deployment).values(prefix=deployment.c.prefix))


def _revision(connection: Connection) -> int:
    if not inspect(connection).has_table(VERSION_TABLE):
        return 0
    revision = int(connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}")))
    if revision > REVISION:
        raise SetupError("A newer Tidewire has upgraded this database; upgrade this server.")
    return revision


def _upgrade(connection: Connection, prefix: str) -> None:
    """Alembic reads the revision again, so a process that waited for the lock finds nothing left to do."""
    # Alembic is slow to import, and most starts have no need of it.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection, "prefix": prefix, "version_table": VERSION_TABLE})
    folder = Path(__file__).with_name("migrations")
    config.set_main_option("script_location", str(folder).replace("%", "%%"))
    engines.begin_writing(connection)
    command.upgrade(config, "head")
    connection.commit()
