"""Error rates on simulated data in which there is nothing to find: `python -m validation.stats_calibration`.

Labels are drawn by subject, and fellow eyes are nearly identical. The exit status is 1 if a rate is off.
"""

import sys

import numpy as np
from scipy import ndimage, stats

from cohort_engine.stats.contrasts import compare_groups, correct
from cohort_engine.stats.discriminant import cross_validate
from cohort_engine.stats.intervals import area_under_curve, correlation, proportion
from cohort_engine.stats.mixed import fit_trend
from cohort_engine.stats.subjects import assign_folds

EXCHANGEABLE = ("plain", "masked and adjusted", "some subjects in both groups")


def twins(rng, n_subjects=26, n_vertices=200):
    subjects = np.repeat(np.arange(n_subjects), 2)
    maps = ndimage.gaussian_filter1d(rng.normal(size=(n_subjects, n_vertices)), 2, mode="wrap")[subjects]
    labels = rng.permutation(np.arange(n_subjects) % 2)[subjects]
    return maps + 0.01 * rng.normal(size=maps.shape), labels, subjects


def null_accuracy(seed, by_eye=False):
    maps, labels, subjects = twins(np.random.default_rng(seed))
    folds = assign_folds(np.arange(len(labels)) if by_eye else subjects, labels, 10 if by_eye else None, seed)
    return (cross_validate([maps @ maps.T], labels, folds).scores.argmax(axis=1) == labels).mean()


def null_discoveries(seed, design="plain"):
    """Whether Bonferroni, the false discovery rate and permutation each find anything."""
    rng = np.random.default_rng(seed)
    (maps, labels, subjects), covariates = twins(rng), None
    if design == "masked and adjusted":
        covariates = (rng.normal(size=26)[subjects] + labels)[:, None]
        maps = np.where(rng.random(maps.shape) < 0.2, np.nan, maps + covariates)
    if design == "a small group with twice the spread":
        labels = subjects < 8
        maps[labels] *= 2
    if design == "some subjects in both groups":
        labels[:14] = np.tile([0, 1], 7)
    tests = compare_groups(
        maps, labels, np.arange(52) if design == "by eye" else subjects, covariates, permutations=399, seed=seed
    )
    return (correct(tests)[["p_bonferroni", "p_fdr", "p_permutation"]].min() <= 0.05).to_numpy()


def null_trial(seed, n_subjects=60, n_visits=3):
    """Variance grows with time, fellow eyes drift together, and those who have worsened drop out more."""
    rng = np.random.default_rng(seed)
    steps = rng.normal(size=(n_subjects, 1, n_visits + 1)) + 0.5 * rng.normal(size=(n_subjects, 2, n_visits + 1))
    values = 14 + steps.cumsum(axis=2) + 0.3 * rng.normal(size=steps.shape)
    worsening = (values - values[..., :1]).mean(axis=1)[:, :-1]
    stays = (rng.random(worsening.shape) > np.where(worsening > 0.5, 0.25, 0.06)).cumprod(axis=1)
    subject, eye, visit = np.nonzero(stays[:, None] & (rng.random((n_subjects, 2, n_visits)) > 0.05))
    return values[subject, eye, visit + 1], values[subject, eye, 0], subject, eye, visit, subject % 2


def trend_covers(seed, n_subjects=60):
    contrasts = fit_trend(*null_trial(seed, n_subjects)).contrasts
    return ((contrasts["low"] < 0) & (contrasts["high"] > 0)).to_numpy()


def correlation_covers(seed):
    maps, _, subjects = twins(np.random.default_rng(seed))
    interval, _ = correlation(maps[:, 0], maps[:, 100], subjects, "spearman")
    return interval.low < 0 < interval.high


def performance_covers(seed, n_subjects=15, separation=2.0):
    """Whether the intervals of accuracy and of the AUC hold their true values."""
    rng, subjects = np.random.default_rng(seed), np.repeat(np.arange(2 * n_subjects), 2)
    positive = subjects < n_subjects
    scores = 0.8 * rng.normal(size=2 * n_subjects)[subjects] + 0.6 * rng.normal(size=len(subjects))
    scores += separation * (positive - 0.5)
    found = proportion((scores > 0) == positive, subjects), area_under_curve(scores, positive, subjects)
    truths = stats.norm.cdf([separation / 2, separation / 2**0.5])
    return [interval.low <= truth <= interval.high for interval, truth in zip(found, truths, strict=True)]


def main():
    def over(count, function, *arguments):
        return np.array([function(seed, *arguments) for seed in range(count)])

    accuracy = over(200, null_accuracy)
    print(f"Accuracy, 200 seeds: {accuracy.mean():.1%} ± {stats.sem(accuracy):.1%}", end="; ")
    print(f"by eye, 50 seeds: {over(50, null_accuracy, True).mean():.1%}")
    checks = [0.45 < accuracy.mean() < 0.53]
    for design in (*EXCHANGEABLE, "a small group with twice the spread", "by eye"):
        bonferroni, fdr, permutation = over(2000, null_discoveries, design).mean(axis=0)
        print(f"2,000 seeds, {design}: Bonferroni {bonferroni:.1%}, FDR {fdr:.1%}, permutation {permutation:.1%}")
        checks += [bonferroni < 0.065 and 0.035 < permutation < 0.065] * (design in EXCHANGEABLE)
    for n_subjects in (24, 60, 126):
        coverage = over(500, trend_covers, n_subjects).mean(axis=0)
        print(f"Coverage by visit, 500 trials of {n_subjects} subjects: {', '.join(f'{c:.1%}' for c in coverage)}")
        checks.append(((coverage >= 0.93) & (coverage <= 0.97)).all())
    print(f"Coverage of Spearman's r, 500 seeds: {over(500, correlation_covers).mean():.1%}")
    print("Coverage, 500 seeds: accuracy {:.1%}, AUC {:.1%}".format(*over(500, performance_covers).mean(axis=0)))
    return all(checks)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
