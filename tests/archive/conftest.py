import itertools
import uuid

import pytest

from tests.archive.moving import Deployment
from tests.harness.postgres import Postgres
from tests.store.conftest import redis_server as redis_server

_files = itertools.count()


@pytest.fixture(scope="package")
def postgres(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("postgres"), fsync="off").wait_ready() as server:
        yield server


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def new_database(request, tmp_path_factory):
    """Makes the URL of an empty database. A test that uses this runs on both engines."""
    if request.param == "postgresql":
        return request.getfixturevalue("postgres").new_schema
    folder = tmp_path_factory.mktemp("sqlite")
    return lambda: f"sqlite:///{folder}/{next(_files)}.db"


@pytest.fixture
async def process(redis_server):
    """Makes the parts of one more process of the test's deployment, given its database's URL or none."""
    prefix, made = f"test-{uuid.uuid4().hex[:8]}", []

    def make(url=""):
        made.append(Deployment(redis_server, prefix, url))
        return made[-1]

    yield make
    for deployment in made:
        deployment.close()


@pytest.fixture
async def ours(process, new_database):
    deployment = process(new_database())
    await deployment.copy()
    return deployment
