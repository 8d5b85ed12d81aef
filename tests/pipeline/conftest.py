import shutil

import pytest

from cohort_engine import Cohort
from tests.helpers import SMALL_ATLAS, small_rows, write_manifest


@pytest.fixture(scope="session")
def finished(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("MARKER-PHI")
    rows = [row | {"age": 40 + n, "site": "007"} for n, row in enumerate(small_rows(folder, range(3)))]
    cohort = Cohort.create(folder / "store", SMALL_ATLAS)
    cohort.add(write_manifest(folder, rows))
    assert set(cohort.table("scans").status) == {"pending"}
    cohort.run(client=client, progress=False)
    return cohort, [row | {"path": folder / row["path"]} for row in rows]


@pytest.fixture
def trial(finished, tmp_path, client):
    """A copy of the finished store, its manifest's rows, and a function that runs more rows into it."""
    cohort = Cohort.open(shutil.copytree(finished[0].path, tmp_path / "store"))

    def run(rows=None, **options):
        manifest = rows and write_manifest(tmp_path, rows)
        return cohort.run(manifest=manifest, client=client, progress=False, **options)

    return cohort, finished[1], run
