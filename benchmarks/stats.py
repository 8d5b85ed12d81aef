"""Times the statistics on synthetic maps: `python benchmarks/stats.py [--small]`. Each ratio is from one run."""

import sys
import time

import numpy as np
from scipy import stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from cohort_engine.stats.contrasts import compare_groups
from cohort_engine.stats.discriminant import EPSILONS, cross_validate, fit_rules
from cohort_engine.stats.subjects import assign_folds

SMALL = "--small" in sys.argv
CLOCK = time.process_time if SMALL else time.perf_counter


def timed(function):
    start = CLOCK()
    return function(), CLOCK() - start


def cohort(n_eyes, n_vertices=5355):
    """Maps whose variance falls off as a power, and of which fellow eyes share most."""
    rng, subjects = np.random.default_rng(0), np.arange(n_eyes) // 2
    maps = rng.normal(size=(subjects[-1] + 1, n_vertices))[subjects] + 0.5 * rng.normal(size=(n_eyes, n_vertices))
    maps[:, :40] += 0.4 * (subjects % 2)[:, None]
    return maps / np.arange(1, n_vertices + 1) ** 0.6, subjects % 2, subjects


def refit_scikit_learn(points, labels, folds):
    def predict(left_out, epsilon):
        model = LinearDiscriminantAnalysis("lsqr", epsilon * len(points) / (1 + epsilon * len(points)), [0.5, 0.5])
        training = ~np.isin(folds, left_out)
        return model.fit(points[training], labels[training]).predict(points[folds == left_out[-1]])

    def hits(outer, epsilon):
        return sum((predict([outer, inner], epsilon) == labels[folds == inner]).sum() for inner in set(folds) - {outer})

    predicted = np.zeros_like(labels)
    for outer in set(folds):
        predicted[folds == outer] = predict([outer], max(reversed(EPSILONS), key=lambda epsilon: hits(outer, epsilon)))
    return predicted


def classify(gram, labels, folds):
    validated = cross_validate([gram], labels, folds)
    fit_rules([gram], labels, np.ones((1, len(labels)), bool), [validated.epsilon], None)
    return validated.scores.argmax(axis=1)


def main():
    maps, labels, subjects = cohort(21 if SMALL else 53)
    gram, folds = maps @ maps.T, assign_folds(subjects, labels, None, 0)
    values, vectors = np.linalg.eigh(gram)
    ours, seconds = timed(lambda: classify(gram, labels, folds))
    theirs, peer = timed(lambda: refit_scikit_learn(vectors * np.sqrt(values), labels, folds))
    print(
        f"Nested LDA by subject, {len(maps)} eyes: {seconds:.3f} s (accuracy {np.mean(ours == labels):.0%}); "
        f"scikit-learn {peer:.1f} s ({np.mean(theirs == labels):.0%}); {peer / seconds:.0f} times as fast"
    )

    count, few, eyes = 1000 if SMALL else 10_000, 100 if SMALL else 1000, np.arange(len(maps))
    _, seconds = timed(lambda: compare_groups(maps, labels, eyes, permutations=count))

    def largest_t(first, second, axis):
        return np.abs(stats.ttest_ind(maps[first], maps[second], axis=-2, equal_var=False).statistic).max(axis=-1)

    groups = eyes[labels == 0], eyes[labels == 1]
    _, peer = timed(
        lambda: stats.permutation_test(groups, largest_t, n_resamples=few, vectorized=True, batch=10, rng=0)
    )
    print(
        f"{count:,} permutations of {len(maps)} x {maps.shape[1]:,}: {seconds:.2f} s; SciPy {peer:.1f} s for {few:,}; "
        f"{peer / few * count / seconds:.0f} times as fast"
    )
    rng = np.random.default_rng(0)
    gaps, age = np.where(rng.random(maps.shape) < 0.1, np.nan, maps), rng.normal(size=(len(maps), 1))
    _, seconds = timed(lambda: compare_groups(gaps, labels, eyes, age, permutations=count))
    print(f"The same with a covariate and scattered gaps: {seconds:.2f} s")

    maps, labels, subjects = cohort(500 if SMALL else 5000)
    gram, folds = maps @ maps.T, assign_folds(subjects, labels, None, 0)
    ours, seconds = timed(lambda: classify(gram, labels, folds))
    print(f"Nested 10-fold LDA, {len(maps):,} eyes: {seconds:.1f} s (accuracy {np.mean(ours == labels):.0%})")


if __name__ == "__main__":
    main()
