"""The analyses, on a store whose tables are written directly."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats as scipy_stats

from cohort_engine.fshape import FShape
from cohort_engine.fshape.deformation import kernel_matrix
from cohort_engine.pipeline.analyses import analysis_folders, analysis_tables, forget_subject, inputs
from cohort_engine.pipeline.analyses.severity import FEATURES
from cohort_engine.pipeline.reading import Reader
from cohort_engine.report import statistics as figures
from cohort_engine.schema.atlas_settings import AtlasSettings
from cohort_engine.schema.columns import TABLES
from cohort_engine.schema.errors import UsageError
from cohort_engine.stats.surfaces import Metrics
from cohort_engine.store import Store
from validation.stats_store import complete, open_stats, write_atlas, write_store

SETTINGS = AtlasSettings(spokes=16, rings=5)
ANGLE, RADIUS = np.meshgrid(np.arange(16) * np.pi / 8, np.linspace(1.05, 2.6, 5))
POINTS = np.stack([RADIUS * np.cos(ANGLE), RADIUS * np.sin(ANGLE), 0 * ANGLE], axis=-1)
TEMPLATE = FShape.annulus(POINTS, np.full(ANGLE.shape, 0.1))
THINNED = (np.sin(ANGLE) < -0.9).ravel()


@pytest.fixture(autouse=True)
def skip_rendering(request, monkeypatch):
    """Figures are still built. Turning them into pixels is slow, so only one test does it."""
    if "figures" not in request.node.name:
        monkeypatch.setattr(figures.Figure, "savefig", lambda *arguments, **options: None)


def trial(seed=0, n_subjects=24):
    rng = np.random.default_rng(seed)
    subject, eye, visit = np.indices((n_subjects, 2, 3)).reshape(3, -1)
    volume = rng.normal(15, 2, n_subjects)[subject] - visit * (subject % 2) + rng.normal(0, 0.3, len(visit))
    return complete(
        {
            "subject": [f"S{seed}{number:02}" for number in subject],
            "eye": np.array(["OD", "OS"])[eye],
            "visit": np.array(["baseline", "week8", "week12"])[visit],
            "visit_number": visit,
            "arm": np.array(["placebo", "drug"])[subject % 2],
            "age": rng.integers(40, 70, n_subjects)[subject],
            "onh_volume_mm3": volume,
            "prnfl_um": 10 * volume + rng.normal(0, 5, len(visit)),
            "frisen": np.where(visit == 0, np.clip(((volume - 11) / 2).round(), 0, 5), np.nan),
        }
    )


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "trial.store"


@pytest.fixture(scope="module")
def atlas_folder(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("atlas")
    subject = np.arange(18)
    rows = complete({"subject": [f"S{n:02}" for n in subject], "eye": "OD", "age": 50 + subject})
    rows["group"] = np.array(["healthy", "glaucoma"])[subject % 2]
    residuals = rng.normal(0, 0.004, (18, 80)) - 0.04 * np.outer(subject % 2, THINNED)
    momenta = rng.normal(0, 0.001, (18, 80, 3)) * (np.arange(80) % 7 == 0)[:, None]
    covered = np.ones((18, 80), bool)
    covered[:2, -1], covered[:12, -2] = False, False
    residuals[~covered] = 5
    for name in inputs.SECTOR_COLUMNS:
        rows[name] = rng.normal(100, 2, 18) - 40 * (subject % 2) * name.endswith("middle_inferior_um")
    write_store(folder, rows, write_atlas(folder, SETTINGS, TEMPLATE, rows["scan_id"], momenta, residuals, covered))
    return folder


def table(folder, name, at=None):
    return analysis_tables(Reader(Store(folder), at))[name]().to_pandas()


def test_vertex_tests_find_the_loss_mask_gaps_and_draw_figures(atlas_folder):
    result = open_stats(atlas_folder).compare("group", covariates="age")
    tests = result.table("comparisons")
    assert ((tests["p_bonferroni"] < 0.05) == THINNED).all()
    assert tests["estimate"][THINNED].mean() == pytest.approx(-40, abs=2)
    assert np.isnan(tests["p"][78]) and tests["n_subjects"][79] == 16 and abs(tests["estimate"][79]) < 8
    assert [path.read_bytes()[1:4] for path in result.figures.values()] == [b"PNG"] * 2


def test_sectors_and_z_scores(atlas_folder):
    stats = open_stats(atlas_folder)
    sectors = stats.compare("group", on="sectors").table("comparisons").set_index("measure")["estimate"]
    assert (
        sectors["rnfl_lee_middle_inferior_um"] == pytest.approx(-40, abs=3)
        and abs(sectors["rnfl_lee_middle_superior_um"]) < 3
    )
    assert stats.classify("group", on="sectors").table("performance")["estimate"][0] == 1
    result = stats.normative("group in ('healthy', 'no group')", components=2)
    z = result.table("z_scores").pivot(index="scan_id", columns="vertex", values="z").to_numpy()
    assert z[1::2, THINNED].mean() < -7 and abs(z[::2, THINNED].mean()) < 0.5 and np.isnan(z[0, 79])
    assert result.table("components")["share"][0] > 0.6
    np.testing.assert_allclose(result.table("component_scores").groupby(["space", "component"])["score"].std(), 1)


def test_a_classifier_is_the_same_in_blocks_on_the_cluster(atlas_folder, client, monkeypatch):
    stats = open_stats(atlas_folder)
    whole = stats.classify("group", name="whole")
    monkeypatch.setattr(inputs, "_SCANS_IN_A_BLOCK", 7)
    tiled = stats.classify("group", name="tiled", client=client)
    pd.testing.assert_frame_equal(whole.table("predictions"), tiled.table("predictions"), atol=1e-6)
    assert (whole.table("performance")["estimate"] == 1).all()
    assert set(whole.table("discriminants")["residual"].nsmallest(THINNED.sum()).index) == set(np.flatnonzero(THINNED))


def test_the_default_columns_are_real_ones():
    assert {*inputs.SECTOR_COLUMNS, *FEATURES["knn"], *FEATURES["forest"]} <= set(TABLES["visits"].columns)


def test_the_inner_products_are_the_atlass_own():
    momenta, controls = np.random.default_rng(0).normal(size=(2, 15)), np.arange(5) * 9
    metrics, points = Metrics(TEMPLATE, (1.2, 0.6), controls), TEMPLATE.vertices[controls]
    kernel = np.kron(kernel_matrix(points, points, (1.2, 0.6)), np.eye(3))
    np.testing.assert_allclose(metrics.inner_products("momenta", momenta, momenta), momenta @ kernel @ momenta.T)
    area = 8 * np.sin(np.pi / 8) * (2.6**2 - 1.05**2)
    assert metrics.inner_products("residuals", np.ones((1, 80)), np.ones((1, 80))) == pytest.approx(area)


def test_a_frozen_classifier_scores_as_its_fold_did(atlas_folder, folder):
    stats, options = open_stats(atlas_folder), {"epsilons": [0.01], "covariates": "age"}
    expected = stats.classify("group", **options).table("predictions")["score"][5]
    stats.classify("group", where="subject != 'S05'", name="frozen", **options)
    assert stats.apply("frozen").table("predictions")["score"].tolist() == pytest.approx([expected])

    stats.get("frozen").save_model(folder.parent / "model.npz")
    other = FShape(TEMPLATE.vertices, TEMPLATE.faces, 2 * TEMPLATE.signal)
    elsewhere = write_store(folder, trial(), write_atlas(folder, SETTINGS, other, [], [], np.zeros((0, 80))))
    with pytest.raises(UsageError, match="belongs to the atlas"):
        elsewhere.apply(folder.parent / "model.npz")


def test_columns_are_compared_by_subject_and_exclusions_are_counted(folder):
    rows = trial()
    rows.loc[[2, 5, 8], "qc"] = ["review", "fail", None]
    stats, where = write_store(folder, rows), "visit = 'week12' -- the last"
    result = stats.compare("arm", "prnfl_um", where=where)
    means = rows.query("visit == 'week12' and qc == 'pass'").groupby(["arm", "subject"])["prnfl_um"].mean()
    expected = scipy_stats.ttest_ind(means["drug"], means["placebo"], equal_var=False)
    assert result.table("comparisons")["t"][0] == pytest.approx(expected.statistic)
    counts = result.table("analysis_exclusions").set_index(["group_name", "outcome"])["n_rows"]
    assert counts["placebo"].to_dict() == {"unreviewed": 1, "failed QC": 1, "included": 22}
    assert counts["drug", "not measured"] == 1 and "Unreviewed rows do not count: 1" in str(result)
    assert stats.compare("arm", "prnfl_um", where=where, include_unreviewed=True).about["n_rows"] == 46
    assert table(folder, "comparisons")["analysis"].tolist() == ["compare", "compare-2"]


def test_trend_recovers_the_effect_in_visit_order(folder):
    stats = write_store(folder, trial())
    found = stats.trend("onh_volume_mm3", covariates="age").table("trend")
    assert found["visit"].tolist() == ["week8", "week12"] and set(found["reference"]) == {"placebo"}
    assert ((found["low"] < [-1, -2]) & (found["high"] > [-1, -2]) & (found["high"] < 0)).all()
    last = stats.trend("onh_volume_mm3", where="visit = 'week12'").table("trend")
    assert last["estimate"].tolist() == pytest.approx([found["estimate"][1]], abs=0.1)


def test_trend_adjusts_for_the_device_of_the_baseline_too(folder):
    rows = trial()
    options = {"columns": "prnfl_um", "covariates": "device"}
    rows["device"] = np.where(rows["is_baseline"] & (rows["age"] > 50) & (rows["arm"] == "drug"), "old", "new")
    plain = write_store(folder, rows).trend(**options).table("trend")["estimate"]
    rows["prnfl_um"] += 15 * (rows["device"] == "old")
    assert write_store(folder, rows).trend(**options).table("trend")["estimate"].tolist() == pytest.approx(plain, abs=1)


@pytest.mark.parametrize("method", ["forest", "knn"])
def test_severity_scores_every_row_and_moves_to_another_cohort(folder, tmp_path, method):
    rows = trial().assign(photo=lambda rows: rows["frisen"] + (rows["eye"] == "OD"))
    stats = write_store(folder, rows)
    result = stats.severity("frisen", second_grade="photo", method=method, trees=30, folds=3, test_share=0.25)
    scores = result.table("severity").merge(rows, on="scan_id")
    assert len(scores) == len(rows) and scores["pss"].corr(scores["onh_volume_mm3"]) > 0.85
    assert scores.query("subset != 'applied'").groupby("subject")["subset"].nunique().max() == 1
    graders = result.table("performance").query("comparison == 'photo' and subset == 'testing'")
    assert graders["estimate"].tolist() == pytest.approx([0.5**0.5, 0.5, 0.5])
    applied = stats.apply("severity").table("severity").merge(scores, on="scan_id")
    assert len(applied) == len(rows) / 4 and (applied["pss_x"] == applied["pss_y"]).all()
    assert stats.trend("pss").table("trend")["high"][1] < 0

    result.save_model(model := tmp_path / "model.npz")
    both = write_store(tmp_path / "other", pd.concat([rows, trial(1)])).apply(model)
    assert both.about["n_subjects"] == 30 and both.table("performance")["estimate"][0] < 0.7
    with pytest.raises(UsageError, match="simulated eyes"):
        write_store(tmp_path / "real", trial(1).assign(device="Cirrus")).apply(model, allow_mixed="device")
    model.write_bytes(model.read_bytes()[:-40])
    with pytest.raises(UsageError, match="not a frozen model"):
        stats.apply(model)


def test_correlations_norms_and_repeatability(folder):
    rows = trial()
    again = rows.assign(scan_id=rows["scan_id"] + "b", prnfl_um=rows["prnfl_um"] + 2)[:30]
    stats = write_store(folder, rows, features=pd.concat([rows, again]))
    result = stats.correlate(["onh_volume_mm3", "prnfl_um"], "frisen", unit="eye")
    graded = rows.dropna()
    assert result.table("correlations")["estimate"][1] == pytest.approx(
        graded["frisen"].corr(graded["onh_volume_mm3"], "spearman")
    )
    assert result.table("group_means").query("measure == 'prnfl_um'")["mean"].tolist() == pytest.approx(
        graded.groupby("frisen")["prnfl_um"].mean().tolist()
    )
    repeats = stats.repeatability("prnfl_um").table("repeatability").set_index("metric")
    assert repeats["estimate"]["within_sd"] == pytest.approx(2**0.5) and repeats["n_rows"]["icc"] == 60
    fitted = stats.normative("arm = 'placebo'", "prnfl_um", covariates="age").table("z_scores")
    applied = stats.apply("normative").table("z_scores").merge(fitted, on="scan_id")
    assert len(applied) == 72 and (applied["z_x"] == applied["z_y"]).all()


def test_only_a_change_to_its_inputs_makes_an_analysis_stale(folder):
    rows = trial()
    stats = write_store(folder, rows)
    result = stats.compare("arm", "prnfl_um", where="is_baseline and 'analyses' != 'tables'", name="first")
    Store(folder).locks.create("interim", {"tables": 1})
    locked = open_stats(folder, "interim").compare("arm", "prnfl_um", where="is_baseline", name="first")
    rows.loc[1, "prnfl_um"], rows["age"] = 1, 3
    write_store(folder, rows)
    assert not result.stale
    rows.loc[0, "prnfl_um"] = 1
    write_store(folder, rows)
    assert "STALE" in str(result) and table(folder, "analyses")["stale"].tolist() == [True]
    assert not locked.stale and table(folder, "analyses", "interim")["lock_name"].tolist() == ["interim"]
    write_store(folder, rows.drop(columns="arm"))
    assert result.stale


def test_forgetting_a_subject_deletes_the_analyses_that_read_or_name_it(folder):
    stats = write_store(folder, trial())
    for _ in range(2):
        stats.compare("arm", "age", name="all")
    stats.compare("arm", "age", name="rest", where="subject >= 'S001'")
    stats.compare("arm", "age", name="named", where="subject != 'S000'")
    assert forget_subject(Store(folder), "S000".__eq__, ()) == ["all", "named"]
    assert [folder / one.folder for one in analysis_folders(Store(folder))] == list(folder.glob("analyses/results/*"))
    assert stats.list()["analysis"].to_pylist() == ["rest"]


@pytest.mark.parametrize(
    ("column", "other"), [("device", "B"), ("circle_diameter_mm", 4.1), ("segmentation_source", "B")]
)
def test_mixing_is_refused_unless_adjusted_for_or_allowed(folder, column, other):
    rows = trial()
    rows.loc[:40, column] = other
    stats = write_store(folder, rows)
    with pytest.raises(UsageError, match=f"mix {column}"):
        stats.trend("prnfl_um")
    assert f"Adjusted for {column}" in str(stats.trend("prnfl_um", covariates=column))
    assert f"as allowed: {column}" in str(stats.trend("prnfl_um", allow_mixed=column))


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("compare", {"group": "arm", "columns": "prnfl"}, "Did you mean 'prnfl_um'"),
        ("compare", {"group": "arm"}, "no atlas"),
        ("compare", {"group": "arm", "columns": "visit"}, "must hold numbers"),
        ("compare", {"group": "arm", "columns": "age", "where": "age > 900"}, "No row"),
        ("compare", {"group": "arm", "columns": "age", "where": "aeg > 9"}, "aeg"),
        ("compare", {"group": "arm", "columns": "age", "name": "../up"}, "name"),
        ("compare", {"group": "arm", "columns": "age", "permutation": 5}, "Did you mean 'permutations'"),
        ("compare", {"group": "arm", "columns": "age", "groups": ["placebo", "drugs"]}, "Did you mean 'drug'"),
        ("classify", {"group": "arm", "columns": "age", "where": "arm = 'drug'"}, "has 1 value"),
        ("classify", {"group": "arm", "columns": "age", "where": "subject < 'S004'"}, "needs at least 3"),
        ("normative", {"reference": "subject < 'S002'", "columns": "age"}, "needs 5"),
        ("severity", {"grade": "age"}, "outside 0 to"),
        ("severity", {"grade": "frisen", "where": "frisen = 2"}, "2 different values"),
        ("trend", {"columns": "prnfl_um", "where": "is_baseline"}, "no usable follow-up"),
        ("trend", {"columns": "prnfl_um", "arm": "visit"}, "changes visit between visits"),
        ("trend", {"columns": "age"}, "fits every row exactly"),
        ("repeatability", {"columns": "prnfl_um"}, "no repeat"),
        ("apply", {"model": "absent"}, "neither an analysis"),
    ],
)
def test_a_wrong_call_is_explained_and_stores_nothing(folder, kind, options, message):
    stats = write_store(folder, trial())
    with pytest.raises(UsageError, match=message):
        getattr(stats, kind)(**options)
    assert not (folder / "analyses").exists()
