import math

from cohort_engine.pipeline import visits
from cohort_engine.pipeline.visits import MEASURE_PLACES, pack_measures


def unpacked(rows):
    def measures(row):
        return {name: None if math.isnan(v) else v for name, v in zip(MEASURE_PLACES, row["measures"], strict=True)}

    return [row | measures(row) for row in rows]


def visit_rows(scans, order):
    return unpacked(visits.visit_rows(list(map(pack_measures, scans)), order))


def change_rows(rows):
    return unpacked(visits.change_rows(rows))


def scan(scan_id, visit, subject="S", **more):
    row = {"scan_id": scan_id, "subject": subject, "eye": "OD", "visit": visit, "pattern": "cube", "status": "done"}
    return row | {"qc": "pass", "paired_scan_id": None, "covariates": {"arm": None}} | more


def column(rows, name):
    return [row.get(name) for row in rows]


def test_repeats_go_by_use_and_then_by_qc():
    repeats = [scan("a", "v", qc="review"), scan("b", "v"), scan("c", "v", qc="fail"), scan("0", "v", pattern="line")]
    assert column(visit_rows(repeats, ()), "scan_id") == ["b"]
    repeats[0]["use"] = "yes"
    assert column(visit_rows(repeats, ()), "scan_id") == ["a"]


def test_a_raster_fills_what_its_cube_lacks():
    cube = scan("c", "v", paired_scan_id="r", prnfl_um=90.0)
    raster = scan("r", "v", pattern="raster", bmo_width_mm=1.5, prnfl_um=1.0, covariates={"arm": "x"})
    (row,) = visit_rows([cube, raster], ())
    assert (row["raster_scan_id"], row["prnfl_um"], row["bmo_width_mm"], row["covariates"]) == (
        "r",
        90,
        1.5,
        {"arm": "x"},
    )


def test_a_raster_that_awaits_review_fills_nothing_for_a_cube_that_passed():
    scans = [scan("c", "v", paired_scan_id="r"), scan("r", "v", pattern="raster", qc="review", bmo_width_mm=1.5)]
    assert column(visit_rows(scans, ()), "bmo_width_mm") == [None]


def test_a_correction_is_not_flagged_as_another_method():
    scans = [
        scan("a", "baseline", segmentation_source="graph search 2", bmo_source="cube"),
        scan("b", "v1", segmentation_source="graph search 2 + reviewer", bmo_source="reviewer"),
        scan("c", "v2", segmentation_source="Iowa + reviewer", bmo_source="cube"),
    ]
    flags = column(change_rows(visit_rows(scans, ())), "flags")
    assert flags == [None, "segmentation_source is Iowa, but was graph search 2"]


def test_visits_are_ordered_by_days_or_the_setting_and_never_by_name():
    names = ["week 12", "week 2", "screening"]
    scans = [scan(name, name) for name in names]
    assert column(visit_rows(scans, ()), "visit_number") == [None] * 3
    assert column(visit_rows(scans, names[::-1]), "visit") == names[::-1]
    dated = visit_rows([row | {"days": days} for row, days in zip(scans, (84, 0, -14), strict=True)], ())
    assert (column(dated, "visit"), column(dated, "is_baseline")) == (names[::-1], [False, True, False])


def test_changes_are_against_the_same_eyes_baseline_and_flag_what_else_changed():
    scans = [
        scan("a0", "baseline", prnfl_um=200.0, bmo_area_mm2=2.0, device="A"),
        scan("a1", "month3", prnfl_um=150.0, bmo_area_mm2=2.1, device="A"),
        scan("a2", "month6", prnfl_um=None, bmo_area_mm2=3.0, device="B"),
        scan("b1", "month3", subject="T", prnfl_um=100.0),
    ]
    steady, suspect, orphan = change_rows(visit_rows(scans, ("baseline", "month3", "month6")))
    assert (steady["prnfl_um"], steady["flags"], steady["baseline_scan_id"]) == (-50, None, "a0")
    assert (suspect["prnfl_um"], suspect["qc"]) == (None, "pass")
    assert suspect["flags"] == "device is B, but was A; the BMO's area differs from baseline by +50%"
    assert (orphan["prnfl_um"], orphan["flags"]) == (None, "this eye has no baseline visit")


def baselines(scans, order=()):
    return [row["scan_id"] for row in visit_rows(scans, order) if row["is_baseline"]]


def test_the_baseline_is_decided_for_each_eye_and_never_guessed():
    assert column(visit_rows([scan("s", "screening"), scan("b", "baseline")], ()), "visit_number") == [None, None]
    early = [scan("a1", "V1", days=-1), scan("a2", "V2", days=90), scan("b1", "V1", subject="T", days=0)]
    assert baselines(early) == ["a1", "b1"]
    assert baselines([scan("a1", "V1"), scan("a2", "V2"), scan("c", "baseline", subject="T")], ("V1", "V2")) == [
        "a1",
        "c",
    ]
    same_day = [scan("s", "screening", days=0), scan("v", "V1", days=0)]
    assert (baselines(same_day), baselines(same_day, ("V1", "V2"))) == ([], ["v"])
    assert baselines([scan("s", "screening"), scan("b", "baseline", subject="T")], ("screening", "baseline")) == ["b"]


def test_one_image_filed_under_two_visits_is_flagged():
    scans = [scan("a", "baseline", same_pixels_as="b"), scan("b", "month3", same_pixels_as="a")]
    assert "same pixels" in change_rows(visit_rows(scans, ()))[0]["flags"]


def test_of_concentric_circles_the_usual_size_stands_for_the_visit():
    circles = [
        scan(name, "v", pattern="circle", circle_diameter_mm=size)
        for name, size in (("a", 4.7), ("b", 3.5), ("c", 4.1))
    ]
    circles[1]["qc"] = "review"
    assert column(visit_rows(circles, ()), "scan_id") == ["b"]
