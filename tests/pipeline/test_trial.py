import json
import shutil

import numpy as np
import pandas as pd
import pytest

from cohort_engine import Cohort, StoreError, UsageError
from cohort_engine.segment import segment_layers
from cohort_engine.simulate import Acquisition, draw_eye, scan_raster
from tests.helpers import SMALL_ATLAS, assert_same_tables, fields_of, small_cube, small_rows, write_manifest


def test_tables_scans_and_atlas(finished):
    cohort, _ = finished
    joined = cohort.query("select * from features join scans using (scan_id) where age >= ? order by 1", [41])
    assert joined[["scan_id", "qc", "site"]].values.tolist() == [["c1", "pass", "007"], ["c2", "pass", "007"]]
    assert cohort.table("features", lazy=True).prnfl_um.mean().compute() == pytest.approx(
        cohort.table("features").prnfl_um.mean()
    )

    scan = cohort.scan("c1")
    assert scan.image.chunks is not None
    np.testing.assert_array_equal(scan.image, small_cube(1).image)
    np.testing.assert_array_equal(scan.ilm, segment_layers(scan).ilm)
    assert scan.sizes["bmo_point"] > 10

    atlas = cohort.atlas()
    assert atlas.momenta.shape == (3, 192, 3)
    assert atlas.residuals.sel(scan="c1").mean() < 0 < atlas.residuals.sel(scan="c0").mean()
    assert set(cohort.table("atlas").atlas_id) == {atlas.atlas_id}
    assert "provisional" in cohort.status().atlas


def test_provenance_is_recorded_and_paths_stay_private(finished):
    cohort, _ = finished
    results = cohort.query("select * from results where scan_id = 'c0'").set_index("stage")
    provenance = json.loads(results.record["measure"])["provenance"]
    assert provenance["inputs"]["bmo"] == results.key["bmo"]
    assert provenance["parameters"]["circle_diameter_mm"] == 3.46
    leaks = {
        file.relative_to(cohort.path).parts[0]
        for file in cohort.path.rglob("*.json")
        if "MARKER-PHI" in file.read_text()
    }
    assert leaks == {"private"}
    assert not any("MARKER-PHI" in cohort.table(name).to_csv() for name in cohort.query("show tables").name)


def test_running_again_computes_and_writes_nothing(trial):
    cohort, rows, run = trial
    before = set(cohort.path.rglob("*"))
    assert run(rows).n_computed == run().n_computed == 0
    assert set(cohort.path.rglob("*")) == before


def test_labels_and_covariates_recompute_no_image(trial):
    cohort, rows, run = trial
    assert run([{"scan_id": "c0", "path": rows[0]["path"], "subject": "S9", "age": 77}]).n_computed == 0
    scans = cohort.table("scans")
    assert scans[["subject", "age", "site"]].values.tolist() == [
        ["S9", 77, "007"],
        ["S1", 41, "007"],
        ["S2", 42, "007"],
    ]
    changes = cohort.query("select field, old, new from history where change = 'updated' order by 1")
    assert changes.values.tolist() == [["age", "40", "77"], ["subject", "S0", "S9"]]


def test_a_setting_recomputes_its_own_stage_and_is_kept(trial, finished):
    cohort, _, run = trial
    assert run(settings=SMALL_ATLAS | {"measure": {"circle_diameter_mm": 4}}).n_computed == 3 + 3  # And their figures.
    assert (cohort.table("features").prnfl_um < finished[0].table("features").prnfl_um).all()
    assert run().n_computed == 0
    assert cohort.settings.measure.circle_diameter_mm == 4
    assert run(settings=SMALL_ATLAS).n_computed == 0
    assert_same_tables(cohort, finished[0])


def test_new_scans_move_no_earlier_row_until_a_refit(trial, finished, tmp_path, client):
    cohort, _, run = trial
    assert "outgrown" in run(small_rows(tmp_path, range(3, 6))).atlas
    pd.testing.assert_frame_equal(cohort.table("atlas")[:3], finished[0].table("atlas"), check_exact=True)
    six = cohort.table("features")
    assert six.bm_shape_3d.notna().all()
    assert cohort.shape_models()["3d"].bowing(cohort.scan("c0").landmarks_3d.values) == pytest.approx(
        six.bm_shape_3d[0]
    )
    run(small_rows(tmp_path, [6]))
    pd.testing.assert_frame_equal(cohort.table("features")[:6], six, check_exact=True)
    assert cohort.table("atlas").in_training.tolist() == [True] * 3 + [False] * 4
    assert cohort.fit("subject != 'S0'", client=client, progress=False).atlas.endswith("fitted on 6 eyes")
    assert cohort.table("atlas").in_training.tolist() == [False] + [True] * 6
    with pytest.raises(UsageError, match="No model was replaced"):
        cohort.fit("age > 40", client=client, progress=False)


def test_new_pixels_supersede_and_a_moved_or_deleted_file_loses_nothing(trial, finished, tmp_path):
    cohort, rows, run = trial
    moved = shutil.copy(rows[0]["path"], tmp_path / "moved.npy")
    assert run([rows[0] | {"path": moved}]).n_computed == 0
    moved.unlink()
    assert not run().failures
    assert_same_tables(cohort, finished[0])
    np.save(moved, small_cube(5).image)
    assert "stale" in run().atlas
    np.testing.assert_array_equal(cohort.scan("c0").image, small_cube(5).image)
    assert cohort.query("select scan_id from history where change = 'superseded'").scan_id.tolist() == ["c0"]


def test_duplicates_retired_scans_and_mislabelled_copies(trial):
    cohort, rows, run = trial
    status = run(
        [rows[0] | {"scan_id": "again"}, rows[1] | {"scan_id": "other", "subject": "S7"}, rows[2] | {"use": "no"}]
    )
    scans = cohort.table("scans").set_index("scan_id")
    assert (scans.status["again"], scans.reason["again"], scans.status["c2"]) == (
        "skipped",
        "a duplicate of c0",
        "skipped",
    )
    assert status.mislabelled == {"c1": "other", "other": "c1"}
    assert cohort.table("features").scan_id.tolist() == ["c0", "c1", "other"]


def test_a_raster_pairs_with_its_cube_and_cannot_hold_it_back(trial, tmp_path):
    cohort, rows, run = trial
    raster = scan_raster(draw_eye(0), Acquisition.draw(0), (5, 400, 400))
    np.save(tmp_path / "raster.npy", raster.image)
    good = rows[0] | {"scan_id": "r0", "path": "raster.npy"} | fields_of(raster, pattern="raster")
    status = run([good, good | {"scan_id": "r1", "subject": "S1", "path": "lost.npy"}])
    assert list(status.failures) == ["r1"]
    cubes = cohort.query("select * from features join scans using (scan_id) where scan_id like 'c%' order by 1")
    assert cubes.paired_scan_id.fillna("").tolist() == ["r0", "", ""]
    bmo = json.loads(cohort.query("select record from results where scan_id = 'c0' and stage = 'bmo'").record[0])
    assert "raster_layers" in bmo["provenance"]["inputs"]


def test_an_atlas_needs_two_eyes_and_an_order_of_visits(client, tmp_path):
    rows = small_rows(tmp_path, range(3))
    rows[0]["visit"], rows[1]["visit"], rows[1]["subject"] = "week 12", "week 2", "S0"
    cohort, options = Cohort(tmp_path / "store"), {"client": client, "progress": False}
    assert "at least 2 eyes" in cohort.run(manifest=write_manifest(tmp_path, rows[:1]), **options).atlas
    assert "no order" in cohort.run(manifest=write_manifest(tmp_path, rows), **options).atlas
    cohort.run(settings=SMALL_ATLAS | {"visit_order": ["week 2", "week 12"]}, **options)
    assert cohort.table("atlas").in_training.tolist() == [False, True, True]


def test_until_and_dry_run(client, tmp_path):
    cohort, manifest = Cohort(tmp_path / "store"), write_manifest(tmp_path, small_rows(tmp_path, [0]))
    assert cohort.run(manifest=manifest, dry_run=True).scans == {"pending": 1}
    assert not cohort.path.exists()
    cohort.run(manifest=manifest, until="segment", client=client.scheduler.address, progress=False)
    assert cohort.table("scans").reason.tolist() == ["waiting for bmo"]
    assert "ilm" in cohort.scan("c0")


def test_one_relative_path_in_two_deliveries_cannot_replace_a_scan(tmp_path):
    cohort = Cohort.create(tmp_path / "store")
    for site in "ab":
        (tmp_path / site).mkdir()
    cohort.add(write_manifest(tmp_path / "a", [{"subject": "A1", "path": "1.npy"}]))
    with pytest.raises(UsageError, match="Give it a `scan_id`"):
        cohort.add(write_manifest(tmp_path / "b", [{"subject": "B1", "path": "1.npy"}]))
    with pytest.raises(UsageError, match="Give it a `scan_id`"):
        cohort.add(write_manifest(tmp_path / "b", [{"subject": "A1", "path": "1.npy", "days": 365}]))


def test_a_store_without_its_private_folder_can_be_read_but_not_emptied(trial, finished):
    cohort, _, run = trial
    shutil.rmtree(cohort.path / "private")
    with pytest.raises(StoreError, match="only be queried"):
        run()
    assert_same_tables(cohort, finished[0])
    assert "ilm" in cohort.scan("c0")


@pytest.mark.parametrize(
    "sql", ["drop view scans", "copy scans to 'x.csv'", "select 1; select 2", "select nope from scans"]
)
def test_queries_only_read(finished, sql):
    with pytest.raises(UsageError):
        finished[0].query(sql)


def test_a_lock_outlasts_deliveries_corrections_and_refits(trial, finished, tmp_path, client):
    cohort, rows, run = trial
    cohort.lock("interim-1")
    run([rows[0] | {"age": 99, "spacing_z_um": 5.2}, *small_rows(tmp_path, [3])])
    cohort.fit(client=client, progress=False)
    locked = Cohort.open(cohort.path, at="interim-1")
    assert_same_tables(locked, finished[0])
    assert locked.scan("c0").equals(finished[0].scan("c0"))
    assert locked.atlas().equals(finished[0].atlas())
    assert cohort.atlas().atlas_id != locked.atlas().atlas_id
    for forbidden in (locked.run, lambda: cohort.lock("interim-1"), lambda: cohort.lock("../x")):
        with pytest.raises(UsageError):
            forbidden()


def test_maps_are_lazy_and_group_by_covariates(finished):
    cohort, _ = finished
    maps = cohort.maps()
    assert all(array.chunks and array.dims == ("scan", "y", "x") for array in maps.values())
    name = next(iter(maps))
    np.testing.assert_array_equal(maps[name].sel(scan="c1"), cohort.scan("c1")[name])
    np.testing.assert_allclose(maps.groupby("age").mean()[name].sel(age=41), cohort.scan("c1")[name], rtol=1e-6)


def test_a_users_function_is_mapped_cached_and_queryable(trial, client, tmp_path):
    cohort, _, run = trial

    def make(factor, calls=tmp_path):
        def brightness(scan):
            (calls / f"{factor}-{scan.pixel_digest}").touch(exist_ok=False)
            return {"grey": factor * scan.image.mean(), "side": scan.eye}

        return brightness

    options = {"name": "mine", "client": client, "progress": False}
    table = cohort.map(make(1), **options)
    assert table.grey.tolist() == pytest.approx([small_cube(seed).image.mean() for seed in range(3)])
    pd.testing.assert_frame_equal(cohort.map(make(1), **options), table)
    assert cohort.map(make(2), **options).grey.tolist() == pytest.approx(2 * table.grey)
    run(small_rows(tmp_path, [3]))
    assert cohort.query("select scan_id from mine where reason like 'waiting%'").scan_id.tolist() == ["c3"]
    with pytest.raises(UsageError, match=r"failed on every scan.*no_such"):
        cohort.map(lambda scan: scan.no_such, **options)
    assert cohort.table("mine").grey.count() == 3


def test_a_cube_takes_the_best_raster_of_its_own_visit(trial, tmp_path):
    cohort, rows, run = trial
    more = []
    for seed, (name, visit) in enumerate([("later", "month6"), ("blank", "baseline"), ("good", "baseline")]):
        raster = scan_raster(draw_eye(0), Acquisition.draw(seed), (5, 400, 400))
        np.save(tmp_path / name, raster.image * (name != "blank"))
        more.append(
            rows[0] | {"scan_id": name, "visit": visit, "path": f"{name}.npy"} | fields_of(raster, pattern="raster")
        )
    run([row | {"pair_id": 1} for row in [rows[0], *more]], until="measure")
    assert cohort.table("scans").set_index("scan_id").paired_scan_id["c0"] == "good"
    with pytest.raises(UsageError, match="pending"):
        cohort.lock("early")


def test_a_side_file_that_cannot_be_used_fails_its_scan(trial):
    _, rows, run = trial
    assert list(run([rows[0] | {"bmo_points": "mistyped.csv"}]).failures) == ["c0"]


def test_the_atlas_follows_magnification_and_never_mixes_it(trial, client):
    cohort, rows, run = trial
    settings = SMALL_ATLAS | {"measure": {"correct_magnification": True}}
    assert "stale" in run([row | {"axial_length_mm": 26} for row in rows[:2]], settings=settings).atlas
    assert cohort.table("atlas").reason.notna().tolist() == [False, False, True]
    record = cohort.query("select record from results where scan_id = 'c0' and stage = 'fshape'").record[0]
    assert (
        json.loads(record)["provenance"]["parameters"]["magnification"] == cohort.table("features").magnification[0] > 1
    )


def test_an_eye_that_looks_like_the_other_is_sent_to_review(trial):
    cohort, rows, run = trial
    run([rows[0] | {"eye": "OS"}], until="measure")
    assert "other eye" in cohort.table("features").qc_reasons[0]


def test_two_spellings_of_one_subject_are_refused(trial):
    _, rows, run = trial
    with pytest.raises(UsageError, match="only in case"):
        run([rows[1] | {"subject": "s0"}])
