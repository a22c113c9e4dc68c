from functools import partial

import pytest

from tests.harness.clouds import made_up_credentials


@pytest.fixture(scope="session")
def cloud_env(tmp_path_factory):
    """Given the address that hands out tokens, it makes the variables for made-up cloud credentials."""
    return partial(made_up_credentials, tmp_path_factory.mktemp("clouds"))
