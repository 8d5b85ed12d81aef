"""Sums, folds, resamples and matches that keep a subject's rows together."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from cohort_engine.schema.errors import UsageError

MOST_FOLDS = 200
_MOST_SUBJECTS_LEFT_OUT_SINGLY = 60


def codes_of(labels: ArrayLike) -> NDArray[np.intp]:
    """Labels as 0, 1, 2..."""
    return np.unique(np.asarray(labels), return_inverse=True)[1]


def subject_codes(groups: ArrayLike | None, n_rows: int) -> NDArray[np.intp]:
    """From scikit-learn's `groups`. Without them, every row is its own subject."""
    codes = np.arange(n_rows) if groups is None else codes_of(groups)
    if codes.shape != (n_rows,):
        raise UsageError(f"Give one subject for each of the {n_rows} rows, not {codes.size}.")
    return codes


def sum_by(codes: NDArray, values: NDArray) -> NDArray:
    return sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes))))) @ values


def mean_by(codes: NDArray, values: NDArray) -> NDArray:
    """The mean of each code's rows, leaving out NaN."""
    known = np.isfinite(values)
    return ratio(sum_by(codes, np.where(known, values, 0.0)), sum_by(codes, known))


def ratio(top: ArrayLike, bottom: ArrayLike, otherwise: float = np.nan) -> NDArray:
    """`top / bottom` where that is positive."""
    top, bottom = np.broadcast_arrays(top, bottom)
    return np.divide(top, bottom, out=np.full(top.shape, otherwise, float), where=bottom > 0)


def assign_folds(subjects: NDArray, strata: ArrayLike, n_folds: int | None, seed: int) -> NDArray[np.intp]:
    """Each row's fold. By default a small study leaves out one subject at a time, and a larger one has 10 folds."""
    n_subjects = int(subjects.max()) + 1
    if n_folds is None:
        n_folds = n_subjects if n_subjects <= _MOST_SUBJECTS_LEFT_OUT_SINGLY else 10
    if not 3 <= n_folds <= min(n_subjects, MOST_FOLDS):
        raise UsageError(
            f"{n_subjects} subjects cannot make {n_folds} folds. Use from 3 to {MOST_FOLDS}, each with a subject."
        )
    stratum = codes_of(strata)
    rarity = np.argsort(np.argsort(-np.bincount(stratum), kind="stable"))
    rarest = np.zeros(n_subjects, int)
    np.maximum.at(rarest, subjects, rarity[stratum])
    dealt = np.lexsort((np.random.default_rng(seed).random(n_subjects), rarest))
    return (np.argsort(dealt) % n_folds)[subjects]


def bootstrap_counts(n_subjects: int, n_draws: int, rng: np.random.Generator) -> NDArray:
    """How often each subject is in each resample, `(draw, subject)`."""
    return rng.multinomial(n_subjects, np.full(n_subjects, 1 / n_subjects), size=n_draws)


def match_classes(values: NDArray, classes: NDArray, subjects: NDArray, caliper: float) -> NDArray[np.bool_]:
    """The rows kept when each subject of the smallest class is paired, within `caliper`, in every other class."""
    from scipy.optimize import linear_sum_assignment

    cells = codes_of(subjects * (classes.max() + 1) + classes)
    value, class_of = mean_by(cells, values), mean_by(cells, classes).round()
    anchors, *others = sorted((np.flatnonzero(class_of == code) for code in np.unique(classes)), key=len)
    sets = anchors[:, None]
    for candidates in others:
        distance = np.abs(value[sets[:, :1]] - value[candidates])
        # One more pair is worth more than any gain in closeness.
        rows, columns = linear_sum_assignment(np.where(distance <= caliper, distance, (caliper + 1) * len(value)))
        near = distance[rows, columns] <= caliper
        sets = np.column_stack([sets[rows[near]], candidates[columns[near]]])
    return np.isin(cells, sets)
