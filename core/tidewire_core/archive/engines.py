"""All that differs between SQLite and PostgreSQL. Every query is the same for both."""

import time
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, Table, create_engine, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, OperationalError

from tidewire.errors import SetupError

CONNECTIONS = 4  # the most that one process opens
_LOCK_WAIT_S = 5

_POSTGRESQL_DEFAULTS = {
    "application_name": "tidewire",
    "connect_timeout": "3",
    # These three notice a server that has vanished without closing its connections.
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "10000",
}

_WRITE_LOCK = int.from_bytes(b"tidewire")  # any number would do

# A process that freezes or vanishes while it has the lock would stop all archiving, so the next writer ends
# its session. The server's own idle limit wouldn't do, since it never fires in the middle of a pipeline.
_END_SILENT_WRITER = f"""
    SELECT count(pg_terminate_backend(pid)) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND datname = current_database()
        AND classid = {_WRITE_LOCK >> 32} AND objid = {_WRITE_LOCK & 0xFFFFFFFF}
        AND wait_event_type = 'Client' AND state_change < now() - interval '3 seconds'
"""

# Redis lets go of what has been committed, so a commit must reach the disk.
_POSTGRESQL_BEGIN = f"""
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL lock_timeout = '{_LOCK_WAIT_S}s';
    SET LOCAL synchronous_commit = on;
    SELECT CASE WHEN NOT pg_try_advisory_xact_lock({_WRITE_LOCK}) THEN ({_END_SILENT_WRITER}) END;
    SELECT pg_advisory_xact_lock({_WRITE_LOCK})
"""


def make_engine(address: str) -> Engine:
    """It connects at first use. Each statement stands alone, except after `begin_writing`."""
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        raise SetupError("TIDEWIRE_DATABASE_URL isn't a URL; percent-encode its password") from None
    arguments: dict[str, object]
    if url.drivername == "sqlite":
        _create_file(url)
        arguments = {"timeout": _LOCK_WAIT_S}
    else:
        url = url.set(drivername="postgresql+psycopg", query={**_POSTGRESQL_DEFAULTS, **url.query})
        # Without prepared statements each query is planned for its own values, and any pooler will do.
        arguments = {"prepare_threshold": None, "client_encoding": "utf8"}
    return create_engine(
        url,
        connect_args=arguments,
        isolation_level="AUTOCOMMIT",
        pool_size=CONNECTIONS,
        max_overflow=0,
        pool_use_lifo=True,
        pool_pre_ping=True,
        hide_parameters=True,
    )


def _create_file(url: URL) -> None:
    """SQLite would create it for anyone to read, and it holds prompts and answers."""
    if url.database in (None, "", ":memory:"):
        raise SetupError("TIDEWIRE_DATABASE_URL must name a file, as in sqlite:////var/lib/tidewire.db")
    path = Path(str(url.database))
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(mode=0o600)
    except OSError as error:
        raise SetupError(f"TIDEWIRE_DATABASE_URL: can't create {path}: {error.strerror}") from None


def configure(connection: Connection) -> None:
    """See to the settings that the database itself keeps."""
    if connection.dialect.name == "sqlite":
        _use_write_ahead_log(connection)
    elif (encoding := connection.exec_driver_sql("SHOW server_encoding").scalar()) != "UTF8":
        raise SetupError(f"TIDEWIRE_DATABASE_URL: the database's encoding is {encoding}; it must be UTF8")


def _use_write_ahead_log(connection: Connection) -> None:
    """With it, readers never wait for the writer."""
    give_up = time.monotonic() + _LOCK_WAIT_S
    while True:
        try:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        except OperationalError as error:
            # SQLite doesn't wait for the lock when two processes make this change at once.
            if "locked" not in str(error.orig) or time.monotonic() > give_up:
                raise
            time.sleep(0.02)
        else:
            return


def begin_writing(connection: Connection) -> None:
    """Start a transaction, once every other writer has finished its own."""
    is_sqlite = connection.dialect.name == "sqlite"
    connection.exec_driver_sql("BEGIN IMMEDIATE" if is_sqlite else _POSTGRESQL_BEGIN)


def upsert(connection: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An insert that has `on_conflict_do_update`."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)
