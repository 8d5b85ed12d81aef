"""What depends on a corrected scan: its partner, the models, the locks and the report."""

import numpy as np
import pytest

from cohort_engine import Cohort
from cohort_engine.simulate import Acquisition, draw_eye, scan_raster
from tests.helpers import fields_of

pytestmark = pytest.mark.slow


def test_no_stale_value_is_shown_and_a_rejected_scan_trains_nothing(trial, client, tmp_path):
    cohort, _, run = trial
    cohort.map(lambda scan: float(scan.ilm.mean()), name="mine", client=client, progress=False)
    cohort.lock("before")
    before, scan = cohort.table("features"), cohort.scan("c0")
    cohort.corrections.pin_surface("c0", "ilm", [(14, 32, float(scan.ilm[14, 32]) / scan.spacing_z_um + 3)])
    cohort.corrections.reject("c1", "blink")

    assert cohort.table("atlas").residual_norm_mm2.isna().tolist() == [True, True, False]
    assert cohort.table("mine").value.isna().tolist() == [True, True, False]
    assert cohort.atlas().scan.values.tolist() == ["c2"]
    assert [file.name for file in cohort.export("maps", tmp_path / "maps")] == ["c0.maps.nc", "c2.maps.nc"]
    assert "training scans have changed" in run().atlas
    assert cohort.atlas().scan.values.tolist() == ["c0", "c2"]
    cohort.fit(client=client, progress=False)
    assert cohort.table("atlas").in_training.tolist() == [True, False, True]
    assert Cohort.open(cohort.path, at="before").table("features").equals(before)

    cohort.withdraw("S1")
    assert cohort.table("corrections").scan_id.tolist() == ["c0"]


def test_a_cube_lets_go_of_a_rejected_raster(trial, tmp_path):
    cohort, rows, run = trial
    alone, raster = cohort.corrections.case("c0").seen, scan_raster(draw_eye(0), Acquisition.draw(0), (5, 400, 400))
    np.save(tmp_path / "raster.npy", raster.image)
    run([rows[0] | {"scan_id": "r0", "path": "raster.npy"} | fields_of(raster, pattern="raster")], until="measure")
    cohort.corrections.accept("c0")
    cohort.corrections.pin_surface("r0", "ilm", [(2, 50, float(cohort.scan("r0").ilm[2, 50]) / raster.spacing_um[2])])
    assert set(cohort.table("scans").status) == {"done"}
    assert cohort.table("features").review_outdated[0]

    cohort.corrections.reject("r0", "another eye")
    assert cohort.corrections.case("c0").seen == alone
    assert cohort.table("visits").raster_scan_id.isna().all()
