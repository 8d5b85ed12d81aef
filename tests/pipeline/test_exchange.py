"""Clinical tables in; tables, arrays and models out."""

import pandas as pd
import pytest
import xarray as xr

from cohort_engine import Cohort, UsageError
from tests.helpers import cli, small_rows, write_manifest


def test_clinical_rows_join_now_or_when_their_scan_arrives(trial, tmp_path):
    cohort, _, run = trial
    (tmp_path / "c.csv").write_text("ID;Side;IOP\nS0;R;14,5\nS1;right;/\nS3;OD;20\n")
    result = cli("clinical", cohort.path, tmp_path / "c.csv", "--column", "ID=subject", "--column", "Side=eye")
    assert "row 4: S3 OD" in result.stdout
    assert "1 scans have no row: c2" in result.stdout
    assert run().n_computed == 0
    run(small_rows(tmp_path, [3]), until="ingest")
    assert cohort.table("visits").iop.fillna(-1).tolist() == [14.5, -1, -1, 20]

    (tmp_path / "c.csv").write_text("subject,eye,iop\nS0,OD,15\n")
    cohort.add_clinical(tmp_path / "c.csv")
    assert cohort.table("scans").iop.fillna(-1).tolist() == [15, -1, -1, -1]
    assert cohort.query("select old, new from history where field = 'iop'").values.tolist()[0] == ["14,5", "15"]
    (tmp_path / "other_site.csv").write_text("subject,eye,iop\nS2,OD,18\n")
    assert cohort.add_clinical(tmp_path / "other_site.csv").kept_scans == ["c0"]
    assert cohort.table("scans").iop.fillna(-1).tolist() == [15, -1, 18, -1]


def test_sources_that_disagree_or_match_nothing_change_nothing(trial, tmp_path):
    cohort, rows, run = trial
    for text, message in [("subject,age\nS0,41\n", "disagree"), ("subject,age\n0,40\n", "No row matches")]:
        (tmp_path / "c.csv").write_text(text)
        with pytest.raises(UsageError, match=message):
            cohort.add_clinical(tmp_path / "c.csv")
    (tmp_path / "c.csv").write_text("subject,age\nS0,40.0\n")
    cohort.add_clinical(tmp_path / "c.csv")
    with pytest.raises(UsageError, match="disagree"):
        run([rows[0] | {"age": 50}])
    assert cohort.table("scans").age.tolist() == [40, 41, 42]


def test_exports_hold_what_the_store_holds_and_no_source_path(finished, tmp_path):
    cohort, _ = finished
    assert cli("export", cohort.path, "tables", tmp_path).returncode == 0
    assert pd.read_csv(tmp_path / "features.csv").prnfl_um.tolist() == pytest.approx(cohort.table("features").prnfl_um)
    assert cli("export", cohort.path, "tables", tmp_path).returncode == 2
    (surfaces,) = cohort.export("surfaces", tmp_path, only=["c1"])
    xr.testing.assert_equal(xr.load_dataset(surfaces).ilm, cohort.scan("c1").ilm)
    xr.testing.assert_equal(xr.load_dataset(*cohort.export("atlas", tmp_path)).residuals, cohort.atlas().residuals)
    assert len(cohort.export("maps", tmp_path, format="nifti")) == 3 * len(cohort.maps())
    assert cohort.export("pictures", tmp_path, only="c0")[0].read_bytes().startswith(b"\x89PNG")
    assert not any(b"MARKER-PHI" in file.read_bytes() for file in tmp_path.iterdir())
    with pytest.raises(UsageError, match="no surfaces for c9"):
        cohort.export("surfaces", tmp_path, only=["c9"])


def test_another_cohort_is_projected_onto_exported_models(trial, client, tmp_path):
    cohort, rows, run = trial
    run(small_rows(tmp_path, [3, 4]))
    (models,) = cohort.export("models", tmp_path / "models.npz")
    other = Cohort(tmp_path / "other")
    status = other.run(manifest=write_manifest(tmp_path, rows[:1]), models=models, client=client, progress=False)
    assert "imported" in status.atlas
    sql = "select shape_model_id, bm_shape_3d, atlas_id, residual_norm_mm2 from features join atlas using (scan_id)"
    assert other.query(sql).values.tolist() == cohort.query(sql + " where scan_id = 'c0'").values.tolist()

    models.write_bytes(models.read_bytes()[:-100])
    with pytest.raises(UsageError, match="damaged"):
        other.run(models=models)


def test_a_dry_run_lists_what_would_change(trial, tmp_path):
    cohort, rows, _ = trial
    manifest = write_manifest(
        tmp_path,
        [rows[0] | {"age": 50}, rows[1] | {"scan_id": "new", "path": "lost.npy"}, rows[2] | {"spacing_x_um": None}],
    )
    result = cli("run", cohort.path, "--manifest", manifest, "--dry-run")
    for part in ("1 added, 2 updated", "c2: The file does not", "c0 age: 40 -> 50", "new: The file is missing"):
        assert part in result.stdout
    assert cohort.table("scans").age.tolist() == [40, 41, 42]
