"""A store written by a release must open, whole, in every later one. Never rewrite these archives."""

import shutil
from pathlib import Path

import numpy as np

from cohort_engine import Cohort

FIXTURES = Path(__file__).parent / "fixtures"


def test_format_1(tmp_path, client):
    shutil.unpack_archive(FIXTURES / "store-format-1.zip", tmp_path)
    before = Cohort.open(tmp_path).table("visits")
    assert before[["eye", "iop"]].values.tolist() == [["OD", 14], ["OS", 17]]
    assert before.prnfl_um.notna().all()
    status = Cohort.open(tmp_path).run(client=client, progress=False)
    assert status.scans == {"done": 2}

    locked = Cohort.open(tmp_path, at="first")
    assert locked.table("visits").equals(before)
    np.testing.assert_array_equal(locked.scan("OS").image, np.load(FIXTURES / "eyes.npz")["OS"])
    assert locked.scan("OS").ilm.notnull().any()
    assert locked.atlas().residuals.values.shape == (2, 192)
    assert locked.maps().rnfl_um.notnull().any()
