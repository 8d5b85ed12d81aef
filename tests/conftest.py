import secrets
import signal

import pytest

from cohort_engine.pipeline.devices import open_workers
from tests.s3 import s3_server

# A shell's background job ignores Ctrl-C, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def client():
    """The product's own local cluster, started once."""
    with open_workers(None, 2) as workers:
        yield workers.client


@pytest.fixture(scope="session")
def bucket(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as url:
        yield url


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.slow)])
def place(request, tmp_path):
    """Somewhere for a new store."""
    on_disk = request.param == "disk"
    return str(tmp_path / "store") if on_disk else f"{request.getfixturevalue('bucket')}/{secrets.token_hex(4)}/store"
