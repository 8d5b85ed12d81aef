"""Each method against a library that computes the same thing, or against its definition."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from sklearn import decomposition, discriminant_analysis, metrics, model_selection, neighbors, tree

from cohort_engine.schema.errors import UsageError
from cohort_engine.stats import intervals
from cohort_engine.stats.contrasts import compare_groups, correct
from cohort_engine.stats.discriminant import EPSILONS, Factored, cross_validate, fit_rules
from cohort_engine.stats.hilbert import HilbertLDA, HilbertPCA
from cohort_engine.stats.mixed import fit_trend
from cohort_engine.stats.normative import fit_norms
from cohort_engine.stats.severity import FuzzyKNN, SubjectForest, score_out_of_fold
from cohort_engine.stats.subjects import assign_folds, match_classes
from validation import stats_calibration as null

close = np.testing.assert_allclose


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.mark.parametrize("equal_variance", [False, True])
def test_t_tests_are_scipys_on_subject_means_with_gaps_masked(rng, equal_variance):
    values, subjects = rng.normal(size=(40, 600)), np.arange(40) // 2
    values[rng.random(values.shape) < 0.15] = np.nan
    ours = correct(compare_groups(values, subjects >= 8, subjects, permutations=0, equal_variance=equal_variance))
    means = pd.DataFrame(values).groupby(subjects).mean().to_numpy()
    theirs = stats.ttest_ind(means[8:], means[:8], equal_var=equal_variance, nan_policy="omit")
    close(ours[["t", "p", "df"]].T, [theirs.statistic, theirs.pvalue, theirs.df])
    close(ours[["low", "high"]].T, theirs.confidence_interval())
    close(ours["p_fdr"], stats.false_discovery_control(theirs.pvalue))
    close(ours["p_bonferroni"], sm.stats.multipletests(theirs.pvalue, method="bonferroni")[1])


def test_fellow_eyes_in_different_groups_get_the_paired_test(rng):
    values = rng.normal(size=(24, 3))
    ours = compare_groups(values, np.arange(24) % 2, np.arange(24) // 2)
    close(ours["p"], stats.ttest_rel(values[1::2], values[::2]).pvalue)


def test_covariates_give_ordinary_least_squares(rng):
    group, covariates, values = np.arange(30) % 2, rng.normal(size=(30, 2)), rng.normal(size=(30, 1))
    values[:4] = np.nan
    ours = compare_groups(values, group, np.arange(30), covariates, equal_variance=True).iloc[0]
    theirs = sm.OLS(values, sm.add_constant(np.column_stack([group, covariates])), missing="drop").fit()
    close(ours[["estimate", "standard_error", "p"]], [theirs.params[1], theirs.bse[1], theirs.pvalues[1]])
    with pytest.raises(UsageError, match="determine the group"):
        compare_groups(values, group, np.arange(30), group[:, None])


@pytest.mark.parametrize("equal_variance", [False, True])
def test_permutation_p_approaches_the_exhaustive_one(rng, equal_variance):
    def statistic(first, second):
        if equal_variance:
            return stats.ttest_ind(first, second).statistic
        return (first.mean(axis=0) - second.mean(axis=0)) / np.hypot(
            stats.sem(first, ddof=0), stats.sem(second, ddof=0)
        )

    values, group = rng.normal(size=(9, 5)), np.arange(9) < 4
    values[group, 0] += 2.5
    splits = (np.isin(np.arange(9), chosen) for chosen in combinations(range(9), 4))
    t = np.abs([statistic(values[split], values[~split]) for split in splits])
    exact = (t.max(axis=1)[:, None] >= t[0]).mean(axis=0)
    ours = compare_groups(values, group, np.arange(9), permutations=40_000, equal_variance=equal_variance)
    assert (ours["p_permutation"] > exact - 0.008).all()
    close(ours["p_permutation"], exact, atol=0.008 if equal_variance else 0.1)


def test_columns_that_cannot_be_tested_are_null(rng):
    values = np.column_stack([rng.normal(size=12), np.full(12, 3.1), np.full(12, np.nan), rng.normal(size=12)])
    values[:4, 3] = np.nan
    tests = correct(compare_groups(values, np.arange(12) >= 6, np.arange(12), least_share=0.5))
    assert tests["p"].notna().tolist() == tests["p_permutation"].notna().tolist() == [True, False, False, False]
    assert tests["p_bonferroni"][0] == tests["p"][0]


def direct_scores(blocks, labels, training, epsilon, covariates):
    design = np.column_stack([np.ones(len(labels)), covariates])
    blocks = [block - design @ np.linalg.lstsq(design[training], block[training])[0] for block in blocks]
    points = np.hstack([block / np.sqrt(len(blocks) * block[training].var(axis=0).sum()) for block in blocks])
    means = np.stack([points[training & (labels == code)].mean(axis=0) for code in np.unique(labels)])
    within = (points - means[labels])[training]
    axes = np.linalg.solve(within.T @ within / training.sum() + epsilon * np.eye(points.shape[1]), means.T)
    distances = np.diagonal(means @ axes)
    return (points @ axes - distances / 2) / distances.mean()


@pytest.mark.parametrize(("n_classes", "n_covariates"), [(2, 0), (3, 2)])
def test_nested_lda_is_the_direct_solution_refitted_in_every_fold(rng, n_classes, n_covariates):
    subjects = np.arange(36) // 2
    labels, covariates = subjects % n_classes, rng.normal(size=(36, n_covariates))
    blocks = [
        rng.normal(size=(36, 60)) * rng.lognormal(size=60) + 0.4 * labels[:, None],
        500 + 90 * rng.normal(size=(36, 3)),
    ]
    folds = assign_folds(subjects, labels, 5, 0)
    ours = cross_validate([blocks[0] @ blocks[0].T, Factored(blocks[1])], labels, folds, EPSILONS, covariates)
    for outer in range(5):

        def balanced(epsilon, outer=outer):
            predicted = np.zeros(36, int)
            for inner in set(range(5)) - {outer}:
                scores = direct_scores(blocks, labels, ~np.isin(folds, [outer, inner]), epsilon, covariates)
                predicted[folds == inner] = scores[folds == inner].argmax(axis=1)
            return round(metrics.balanced_accuracy_score(labels[folds != outer], predicted[folds != outer]), 9)

        best = max(reversed(EPSILONS), key=balanced)
        assert ours.fold_epsilons[outer] == best
        direct = direct_scores(blocks, labels, folds != outer, best, covariates)
        close(ours.scores[folds == outer], direct[folds == outer], atol=1e-5)


def test_lda_is_scikit_learns_with_shrinkage(rng):
    labels = np.arange(45) % 3
    points, new = rng.normal(size=(45, 8)) + labels[:, None] / 2, rng.normal(size=(200, 8))
    within = points - np.stack([points[labels == code].mean(axis=0) for code in range(3)])[labels]
    ridge = 0.1 * points.var(axis=0).sum()
    shrinkage = ridge / (ridge + within.var(axis=0).mean())
    theirs = discriminant_analysis.LinearDiscriminantAnalysis("lsqr", shrinkage).fit(points, labels)
    ours = HilbertLDA([0.1]).fit(points @ points.T, labels)
    assert (ours.predict(new @ points.T) == theirs.predict(new)).all()
    assert model_selection.cross_val_score(HilbertLDA(folds=3), points @ points.T, labels, cv=3).mean() > 0.5


def test_lda_of_identical_rows_scores_nothing():
    rules = fit_rules([np.ones((6, 6))], np.arange(6) % 2, np.ones((1, 6), bool), [0.1], None)
    assert not rules.scores.any()


def test_pca_is_scikit_learns_and_counts_a_subject_once(rng):
    points = rng.normal(size=(20, 30)) + 3
    theirs = decomposition.PCA(3).fit(points)
    rows = np.append(np.arange(20), [0, 0, 5])
    ours = HilbertPCA(3).fit(points[rows] @ points[rows].T, groups=rows)
    close(ours.explained_variance_, theirs.explained_variance_)
    close(ours.explained_variance_ratio_, theirs.explained_variance_ratio_)
    close(np.abs(ours.transform(points @ points[rows].T)), np.abs(theirs.transform(points)))


def test_z_scores_leave_out_the_rows_own_subject(rng):
    age, is_reference = rng.normal(size=(15, 1)), np.arange(15) < 12
    values = age + rng.normal(size=(15, 2))
    values[3:, 1] = np.nan
    _, scores = fit_norms(values, np.arange(15), is_reference, age)
    for row in (0, 14):
        others = is_reference & (np.arange(15) != row)
        fit = sm.OLS(values[others, 0], sm.add_constant(age[others])).fit()
        close(scores[row, 0], (values[row, 0] - fit.predict([1, age[row, 0]])[0]) / np.sqrt(fit.scale))
    assert np.isnan(scores[:, 1]).all()


def test_correlations_are_scipys_and_copied_eyes_add_nothing(rng):
    x, subjects = rng.normal(size=40), np.arange(40)
    y = x + rng.normal(size=40)
    pearson, theirs = intervals.correlation(x, y, subjects, "pearson"), stats.pearsonr(x, y)
    close([*pearson[0], pearson[1]], [theirs.statistic, *theirs.confidence_interval(), theirs.pvalue])
    spearman, p = intervals.correlation(x, y, subjects, "spearman")
    close([spearman.estimate, p], stats.spearmanr(x, y))
    copied, _ = intervals.correlation(*(np.repeat(part, 6) for part in (x, y, subjects)), "pearson")
    close(copied, pearson[0], atol=0.06)


def test_proportions_and_areas(rng):
    hits, subjects = np.arange(30) < 24, np.arange(30)
    exact = stats.binomtest(24, 30).proportion_ci()
    close(intervals.proportion(hits, subjects)[1:], exact)
    close(intervals.proportion(np.repeat(hits, 2), np.repeat(subjects, 2))[1:], exact)
    close(intervals.proportion(np.ones(30, bool), subjects // 2)[1:], stats.binomtest(15, 15).proportion_ci())
    scores = (hits + rng.normal(size=30)).round()
    area = intervals.area_under_curve(scores, hits, subjects)
    assert area.low < area.estimate == pytest.approx(metrics.roc_auc_score(hits, scores))
    assert intervals.area_under_curve(hits * 1.0, hits, subjects).low < 0.9


def test_icc_follows_from_the_f_ratio(rng):
    table = 100 + 10 * rng.normal(size=(20, 1)) + 2 * rng.normal(size=(20, 3))
    sessions = np.repeat(np.arange(20), 3)
    found, f = intervals.repeatability(table.ravel(), sessions, sessions // 2, 0), stats.f_oneway(*table).statistic
    close(found["icc"].estimate, (f - 1) / (f + 2))
    close(found["coefficient_of_variation"].estimate, np.sqrt(table.var(axis=1, ddof=1).mean()) / table.mean())


def test_mixed_model_is_statsmodels():
    trial = null.null_trial(1, 30)
    rows = pd.DataFrame(dict(zip(("value", "baseline", "subject", "eye", "visit", "arm"), trial, strict=True)))
    formula = "value ~ 0 + C(visit) + C(visit):arm + C(visit):baseline"
    model = sm.MixedLM.from_formula(formula, rows, groups="subject", re_formula="1", vc_formula={"eye": "0 + C(eye)"})
    theirs, ours = model.fit(), fit_trend(*trial, covariance="intercepts").contrasts
    close(ours["estimate"], theirs.params.filter(like=":arm"), atol=2e-3)
    close(ours["standard_error"], theirs.bse.filter(like=":arm"), rtol=5e-3)


def test_mixed_model_of_one_eye_each_without_dropout_is_each_visits_ancova(rng):
    baseline, arm = rng.normal(size=30), np.arange(30) % 2
    values = baseline[:, None] + rng.normal(size=(30, 3)).cumsum(axis=1)
    subject, visit = np.indices(values.shape).reshape(2, -1)
    ours = fit_trend(values.ravel(), baseline[subject], subject, 0 * subject, visit, arm[subject])
    assert ours.covariance == "unstructured"
    doubled = [np.tile(part, 2) for part in (values.ravel(), baseline[subject], subject, visit, arm[subject])]
    close(fit_trend(*doubled[:3], np.repeat([0, 1], 90), *doubled[3:]).contrasts, ours.contrasts, rtol=1e-3)
    for visit in range(3):
        theirs = sm.OLS(values[:, visit], sm.add_constant(np.column_stack([arm, baseline]))).fit()
        close(ours.contrasts.loc[visit, ["low", "high"]].astype(float), theirs.conf_int()[1], rtol=1e-4)


def test_fuzzy_knn_is_scikit_learns_and_selects_the_informative_feature(rng):
    grades = np.arange(60) % 4
    features = np.column_stack([rng.normal(size=60), 100 * grades + 10 * rng.normal(size=60)])
    new, spread = features + rng.normal(size=features.shape), features.std(axis=0)
    theirs = neighbors.KNeighborsClassifier(15, weights=lambda distance: distance**-2).fit(features / spread, grades)
    close(FuzzyKNN(select=False).fit(features, grades).predict_proba(new), theirs.predict_proba(new / spread))
    selected = FuzzyKNN().fit(features, grades)
    assert selected.selected_.tolist() == [1]
    close(FuzzyKNN.thaw(selected.freeze()).predict_proba(new), selected.predict_proba(new))


def test_forest_averages_scikit_learns_trees_on_draws_of_subjects(rng):
    features, subjects = rng.normal(size=(80, 3)), np.arange(80) // 2
    grades = features[:, 1] + 0.1 * rng.normal(size=80)
    ours = SubjectForest(20, max_features=2).fit(features, grades, subjects)
    draws, state = np.random.default_rng(0).multinomial(40, [1 / 40] * 40, 20), np.random.RandomState(0)
    grown = tree.DecisionTreeRegressor(max_features=2, min_samples_split=6, random_state=state)
    theirs = np.mean([grown.fit(features, grades, draw[subjects]).predict(features) for draw in draws], axis=0)
    close(SubjectForest.thaw(ours.freeze()).predict(features), theirs)
    assert ours.feature_importances_.argmax() == 1


@pytest.mark.parametrize("model", [FuzzyKNN(5), SubjectForest(25)])
def test_a_subjects_grades_never_reach_its_own_scores(rng, model):
    subjects = np.arange(60) // 2
    features, grades, folds = rng.normal(size=(60, 3)), rng.integers(0, 5, 60).astype(float), subjects % 3
    before = score_out_of_fold(model, features, grades, subjects, folds)
    after = score_out_of_fold(model, features, np.where(folds == 0, 4 - grades, grades), subjects, folds)
    assert (before == after)[folds == 0].all() and (before != after)[folds != 0].any()


def test_folds_keep_subjects_whole_and_spread_a_rare_class():
    subjects = np.arange(200) // 2
    folds = assign_folds(subjects, subjects < 3, None, 0)
    assert (folds[::2] == folds[1::2]).all() and len(set(folds[:6])) == 3 and set(np.bincount(folds)) == {20}


def test_matching_pairs_subjects_within_the_caliper():
    kept = match_classes(
        np.array([30, 50, 50, 56, 54, 60, 80, 90]), np.array([0] * 4 + [1] * 4), np.array([0, 1, 1, 2, 3, 4, 5, 6]), 5
    )
    assert kept.tolist() == [False, True, True, True, True, True, False, False]


def test_null_data_stay_null_unless_eyes_are_counted_as_subjects():
    assert 0.38 < np.mean([null.null_accuracy(seed) for seed in range(12)]) < 0.6
    assert null.null_accuracy(0, by_eye=True) > 0.8
    assert np.mean([null.null_discoveries(seed) for seed in range(60)], axis=0).max() < 0.12
    assert np.mean([null.null_discoveries(seed, "by eye") for seed in range(10)]) > 0.5
    assert 0.88 < np.mean([null.trend_covers(seed) for seed in range(40)]) < 1
