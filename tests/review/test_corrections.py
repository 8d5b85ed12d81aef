import json
import shutil
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from cohort_engine import Cohort, UsageError
from cohort_engine.engine.steps import Stage, Step
from cohort_engine.pipeline.analyses.options import Options
from cohort_engine.pipeline.analyses.study import Study
from cohort_engine.pipeline.corrections.state import Review, frame_of
from cohort_engine.pipeline.reading import Reader
from cohort_engine.schema.corrections import Correction
from cohort_engine.schema.disc import MEASURES
from cohort_engine.store import Store
from tests.helpers import small_cube, write_manifest


def features(cohort, scan_id):
    return cohort.table("features").set_index("scan_id").loc[scan_id]


def states(cohort):
    return cohort.table("corrections").state.tolist()


def chosen(cohort):
    return cohort.query("select scan_id from visits where subject = 'S0'").scan_id.item()


def exclusions(cohort):
    with Study(Reader(Store(cohort.path)), "test", Options(name="test"), None) as study:
        study.select(["prnfl_um"])
        study.refuse_mixing()
        return dict(zip(study.all.scan_id, study.all[" excluded"], strict=True))


def test_a_rejected_scan_gives_way_and_an_undo_brings_it_back(cohort, rerun):
    before = cohort.table("features")
    cohort.corrections.reject("c0", "=blink()", by="A. Reader")
    assert rerun(0, use="yes").qc == {"fail": 1, "pass": 1, "review": 1}
    row = features(cohort, "c0")
    assert row[["qc", "qc_automatic", "review_verdict"]].tolist() == ["fail", "pass", "rejected"]
    assert row[["review_reason", "reviewed_by", "review_outdated"]].tolist() == ["=blink()", "A. Reader", False]
    assert row[list(MEASURES)].isna().all()
    assert chosen(cohort) == "c1"
    assert cohort.maps().scan.values.tolist() == ["c1", "c2"]

    cohort.corrections.undo("c0")
    pd.testing.assert_frame_equal(cohort.table("features"), before)
    assert (chosen(cohort), states(cohort)) == ("c0", ["undone", "in force"])


def test_statistics_follow_the_verdicts(cohort):
    assert exclusions(cohort) == {"c0": None, "c2": "unreviewed"}
    cohort.corrections.accept("c2")
    assert exclusions(cohort) == {"c0": None, "c2": None}
    cohort.corrections.reject("c2", "on second thoughts")
    assert exclusions(cohort) == {"c0": None, "c2": "rejected in review"}
    assert states(cohort) == ["replaced", "in force"]


def test_the_latest_choice_wins_but_not_over_the_manifest(cohort, rerun):
    cohort.corrections.choose("c0")
    cohort.corrections.choose("c1")
    assert (chosen(cohort), states(cohort)) == ("c1", ["replaced", "in force"])
    rerun(0, use="yes")
    assert chosen(cohort) == "c0"
    with pytest.raises(UsageError, match="`use` prefers 'c0'"):
        cohort.corrections.choose("c1")


def test_a_verdict_outlives_its_surfaces_but_not_its_pixels(cohort, rerun, tmp_path):
    seen = cohort.corrections.case("c2").seen
    cohort.corrections.accept("c2", seen=seen)
    cohort.corrections.reject("c0", "floater")
    assert rerun(2, spacing_z_um=8.2).corrections == {"in force": 1, "in force but outdated": 1}
    assert features(cohort, "c2")[["qc", "qc_automatic", "review_outdated"]].tolist() == ["pass", "review", True]
    with pytest.raises(UsageError, match="recomputed since you opened it"):
        cohort.corrections.accept("c2", seen=seen)

    np.save(tmp_path / "again.npy", small_cube(0).image ^ 1)
    rerun(0, path=tmp_path / "again.npy")
    assert features(cohort, "c0")[["qc", "qc_automatic"]].tolist() == ["review", "pass"]
    assert states(cohort) == ["in force", "not applied"]
    cohort.corrections.accept("c0")
    assert features(cohort, "c0").qc == "pass"


@pytest.mark.parametrize("route", ["duplicate", "retired", "swapped"])
def test_rejected_pixels_do_not_pass_under_another_id(cohort, measured, tmp_path, client, route):
    first, second, _ = measured[1]
    rows = {
        "duplicate": [first | {"scan_id": "new", "use": "yes"}],
        "retired": [first | {"use": "no"}, first | {"scan_id": "new"}],
        "swapped": [second | {"scan_id": "c0"}, first | {"scan_id": "new", "subject": "S9"}],
    }[route]
    cohort.corrections.reject("c0", "floater")
    cohort.run(manifest=write_manifest(tmp_path, rows), until="measure", client=client, progress=False)
    assert features(cohort, "new").qc == cohort.corrections.case("new").row["qc"] == "review"
    cohort.corrections.accept("new")
    assert features(cohort, "new").qc == "pass"


@pytest.mark.slow
def test_a_failure_cannot_be_accepted(cohort, rerun):
    cohort.corrections.accept("c2")
    rerun(2, spacing_z_um=17)
    assert (features(cohort, "c2").qc, states(cohort)) == ("fail", ["not applied"])
    with pytest.raises(UsageError, match="no measures to accept"):
        cohort.corrections.accept("c2")


def row_of(scan, surface, bscan, ascan):
    return float(scan[surface][bscan, ascan]) / scan.spacing_z_um - 0.5


def test_a_pinned_surface_changes_one_scan_and_keeps_to_its_pixels(cohort, rerun):
    before, row = cohort.table("features"), row_of(cohort.scan("c0"), "rnfl_bottom", 14, 32) + 6
    cohort.corrections.accept("c2")
    cohort.corrections.pin_surface("c0", "rnfl_bottom", np.array([(14, 32, row)]), "missed a bundle")
    assert row_of(cohort.scan("c0"), "rnfl_bottom", 14, 32) == pytest.approx(row, abs=0.5)
    after = cohort.table("features")
    assert (after.prnfl_um != before.prnfl_um).tolist() == [True, False, False]
    assert after.corrected[0] == "rnfl_bottom"
    cohort.corrections.choose("c0")
    assert exclusions(cohort) == {"c0": None, "c2": None}
    assert rerun().n_computed == 0

    rerun(0, bscan_order="inferior_first", spacing_z_um=small_cube(0).spacing_um[2] * 1.05)
    assert row_of(cohort.scan("c0"), "rnfl_bottom", 63 - 14, 32) == pytest.approx(row, abs=0.5)


@pytest.mark.slow
def test_bmo_points_replace_those_of_their_bscan(cohort):
    before, scan = cohort.table("features"), cohort.scan("c0")
    bscan, (left, right) = round(float(scan.bmo_bscan.mean())), np.percentile(scan.bmo_ascan, [0, 100])
    for wider in (3, 1.5):
        ends = (left - wider, right + wider)
        points = [(bscan, end, row_of(scan, "rpe_bottom", bscan, round(end))) for end in ends]
        cohort.corrections.place_bmo("c0", points)
    assert np.percentile(cohort.scan("c0").bmo_ascan, [0, 100]) == pytest.approx(ends, abs=0.4)
    assert features(cohort, "c0").bmo_area_mm2 > before.bmo_area_mm2[0]
    assert states(cohort) == ["replaced", "in force"]
    for _ in range(2):
        cohort.corrections.undo("c0")
    pd.testing.assert_frame_equal(cohort.table("features"), before)


@pytest.mark.slow
def test_two_reviewers_at_once_leave_nothing_pending(cohort, monkeypatch):
    scan, first = cohort.scan("c0"), cohort.corrections
    append = first._append

    def let_another_in(corrections):
        cohort.corrections.pin_surface("c0", "ilm", [(50, 32, row_of(scan, "ilm", 50, 32))])
        return append(corrections)

    monkeypatch.setattr(first, "_append", let_another_in)
    first.pin_surface("c0", "rpe_top", [(14, 32, row_of(scan, "rpe_top", 14, 32))])
    assert features(cohort, "c0").corrected == "ilm rpe_top"


def test_bad_calls_keep_nothing(cohort):
    corrections = cohort.corrections
    for message, call in {
        "needs a reason": lambda: corrections.reject("c0", " "),
        "no scan 'c9'": lambda: corrections.accept("c9"),
        "no correction to undo": lambda: corrections.undo("c0"),
        "outside the image": lambda: corrections.place_bmo("c0", [(64, 3, 3)]),
        "finite": lambda: corrections.place_bmo("c0", [(6, np.nan, 3)]),
        "at least one point": lambda: corrections.place_bmo("c0", []),
        "not kept. ilm has two depths": lambda: corrections.pin_surface("c0", "ilm", [(6, 3, 30), (6, 3, 90)]),
        "not a surface": lambda: corrections.pin_surface("c0", "ILM", [(6, 3, 3)]),
    }.items():
        with pytest.raises(UsageError, match=message):
            call()
    assert corrections.case("c0").history == []


@pytest.mark.slow
def test_a_file_carries_corrections_to_scans_of_other_names(cohort, measured, tmp_path, client):
    twin = Cohort.open(shutil.copytree(cohort.path, tmp_path / "twin"))
    cohort.corrections.reject("c0", "blink")
    cohort.corrections.accept("c2")
    twin.corrections.accept("c0")
    file = cohort.corrections.export(tmp_path / "corrections.json")
    assert [twin.corrections.import_file(file).n_added for _ in range(2)] == [2, 0]
    assert twin.table("features").review_verdict.dropna().tolist() == ["accepted", "accepted"]

    other, manifest = Cohort(tmp_path / "other"), write_manifest(tmp_path, [measured[1][0] | {"scan_id": "x"}])
    other.run(manifest=manifest, until="ingest", client=client, progress=False)
    done = other.corrections.import_file(file)
    assert (done.renamed, done.left_out, features(other, "x").review_verdict) == ({"c0": "x"}, ["c2"], "rejected")

    cohort.corrections.undo("c0")
    rows = [measured[1][0] | {"scan_id": "y", "subject": "S9"}]  # Its pixels no longer tell which scan is meant.
    other.run(manifest=write_manifest(tmp_path, rows), until="measure", client=client, progress=False)
    other.corrections.import_file(cohort.corrections.export(tmp_path / "later.json"))
    assert states(other) == ["undone", "in force"]

    file.write_text(file.read_text().replace("blink", "wink"))
    with pytest.raises(UsageError, match="has been edited"):
        twin.corrections.import_file(file)
    file.write_text(json.dumps({"corrections": 1}))
    with pytest.raises(UsageError, match="not a file of corrections"):
        twin.corrections.import_file(file)


@pytest.mark.parametrize(
    ("was", "now", "expected"),
    [
        ({}, {"eye": "OS", "spacing_z_um": 3}, [(2, 5, 7)]),
        ({}, {"bscans_reversed": True}, [(7, 5, 7)]),
        ({}, {"bscans_reversed": True, "bscans_transposed": True}, [(2, 24, 7)]),
        ({}, {"pixel_digest": "b" * 32}, None),
        ({"pattern": "circle"}, {"eye": "OS"}, None),
        ({"fields": {"geometry": True}}, {"source_digest": "edited"}, None),
    ],
)
def test_points_keep_to_their_pixels_or_lapse(was, now, expected):
    was = {"pixel_digest": "a" * 32, "file_format": "npy", "pattern": "cube", "eye": "OD", "fields": {}} | was
    was["source_digest"], stage = "first", Stage("ingest", 1)
    stamp = {"id": "1" * 16, "scan_id": "c", "by": "R", "at": datetime.now(UTC), "shape": (10, 20, 30)}
    correction = Correction(kind="bmo", points=[(2, 5, 7)], frame=frame_of(Step(stage, was), was), **stamp)
    review = Review([correction], Step(stage, was | now), was | now)
    assert (review.anchors.get("bmo"), review.has_lapsed) == (expected, expected is None)
