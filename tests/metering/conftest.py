from tests.archive.conftest import new_database, postgres
from tests.store.conftest import redis_server, store

__all__ = ["new_database", "postgres", "redis_server", "store"]
