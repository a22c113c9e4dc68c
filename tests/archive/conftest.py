import itertools

import pytest

from tests.harness.postgres import Postgres

_files = itertools.count()


@pytest.fixture(scope="package")
def postgres(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("postgres"), fsync="off").wait_ready() as server:
        yield server


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def new_database(request, tmp_path_factory):
    """Makes the URL of an empty database. A test that uses this runs on both engines."""
    if request.param == "postgresql":
        return request.getfixturevalue("postgres").new_database
    folder = tmp_path_factory.mktemp("sqlite")
    return lambda: f"sqlite:///{folder}/{next(_files)}.db"
