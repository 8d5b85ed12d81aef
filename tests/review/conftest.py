import shutil

import pytest

from cohort_engine import Cohort
from tests.helpers import small_rows, write_manifest

HOSTILE = "<script>alert(1)</script>"


@pytest.fixture(scope="session")
def measured(client, tmp_path_factory):
    """Two repeats of one eye, and another eye whose rows are too far apart to pass."""
    folder = tmp_path_factory.mktemp("review")
    rows = [row | {"arm": "MARKER-ARM", "path": folder / row["path"]} for row in small_rows(folder, range(3))]
    rows[1]["subject"] = rows[0]["subject"]
    rows[2] |= {"subject": HOSTILE, "spacing_z_um": 8.1}
    cohort = Cohort(folder / "store")
    cohort.run(manifest=write_manifest(folder, rows), until="measure", client=client, progress=False)
    assert cohort.table("features").qc.tolist() == ["pass", "pass", "review"]
    return cohort, rows


@pytest.fixture
def cohort(measured, tmp_path):
    return Cohort.open(shutil.copytree(measured[0].path, tmp_path / "store"))


@pytest.fixture
def rerun(measured, cohort, tmp_path, client):
    """Runs the store again, with some cells of one scan's row changed."""

    def run(place=None, settings=None, **cells):
        manifest = None if place is None else write_manifest(tmp_path, [measured[1][place] | cells])
        return cohort.run(manifest=manifest, settings=settings, until="measure", client=client, progress=False)

    return run
