import pytest

from cohort_engine.engine.cluster import Workers


@pytest.fixture(scope="session")
def client():
    """The product's own local cluster, started once."""
    with Workers(None, 2) as workers:
        yield workers.client
