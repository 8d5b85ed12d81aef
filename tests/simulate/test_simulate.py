import numpy as np
import pandas as pd
import pytest

from cohort_engine.readers.manifest import read_manifest
from cohort_engine.readers.scan import read_scan
from cohort_engine.simulate import (
    Acquisition,
    draw_eye,
    plan_trial,
    scan_cube,
    true_measures,
    write_manifest,
    write_visit,
)
from tests.helpers import SMALL

# Wang 2016, Table 7.2: ONH volume, pRNFL and pTR, as (mean, standard error).
TABLE = [
    [(11.18, 0.26), (84.08, 9.50), (309.31, 12.96)],
    [(12.32, 0.24), (113.00, 5.35), (341.48, 9.21)],
    [(14.30, 0.40), (185.19, 14.95), (418.56, 19.02)],
    [(16.53, 0.58), (270.49, 34.47), (525.68, 39.62)],
    [(21.45, 1.36), (464.54, 74.10), (805.72, 80.68)],
]


@pytest.mark.parametrize("grade", range(5))
def test_grades_are_sized_as_published(grade):
    eyes = pd.DataFrame(true_measures(draw_eye(seed, "papilledema", grade=grade)) for seed in range(24))
    for name, (mean, error) in zip(("onh_volume_mm3", "prnfl_um", "ptrt_um"), TABLE[grade], strict=True):
        assert abs(eyes[name].mean() - mean) < 2 * error
        assert eyes[name].std() > error


def test_glaucoma_thins_the_inferior_fibres_most():
    healthy, suspect, glaucoma = (true_measures(draw_eye(1, name)) for name in ("healthy", "suspect", "glaucoma"))
    assert healthy["prnfl_um"] > suspect["prnfl_um"] > glaucoma["prnfl_um"]
    kept = {
        side: glaucoma[f"prnfl_{side}_um"] / healthy[f"prnfl_{side}_um"] for side in ("inferior", "superior", "nasal")
    }
    assert min(kept, key=kept.get) == "inferior"


def test_a_seed_decides_everything():
    first, again, other = (scan_cube(draw_eye(0), Acquisition.draw(seed), SMALL).image for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert (first != other).mean() > 0.9


def test_a_trial_has_both_eyes_visits_and_arms_and_grows_without_changing():
    small, large = plan_trial(subjects=6, visits=2, seed=3), plan_trial(subjects=24, visits=3, seed=3)
    assert set(small) < set(large)
    trial = pd.DataFrame(large)
    assert trial.groupby("group").arm.nunique().eq(2).all()
    swelling = trial[trial.group == "papilledema"].groupby(["arm", "visit_number"]).grade.mean()
    assert swelling["treated", 2] < swelling["placebo", 2] < swelling["placebo", 0]


def test_written_files_read_back_as_cirrus_with_the_truth_in_their_frame(tmp_path):
    left_eye = plan_trial(subjects=2, visits=1, seed=0)[-1]
    rows = read_manifest(write_manifest(tmp_path, [write_visit(tmp_path, left_eye)]))
    for row, shape in zip(rows, [(200, 1024, 200), (5, 1024, 1024)], strict=True):
        scan, truth = read_scan(row.path, row.fields), np.load(tmp_path / "truth" / f"{row.scan_id}.npz")
        assert (scan.image.shape, scan.eye) == (shape, "OS")
        ilm_row = (truth["ilm"] / scan.spacing_z_um).astype(int)[:, None]
        above, below = (np.take_along_axis(scan.image.values, ilm_row + offset, 1).mean() for offset in (-4, 4))
        assert below > above + 100
