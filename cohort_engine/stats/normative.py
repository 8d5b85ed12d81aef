"""What is usual in a reference group: z-scores, and principal components."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from cohort_engine.stats.covariates import with_intercept
from cohort_engine.stats.subjects import ratio, sum_by

LEAST_SUBJECTS = 5


class Norms(NamedTuple):
    coefficients: NDArray  # (term, column)
    spread: NDArray  # NaN where too few subjects were measured.

    def z_scores(self, values: NDArray, covariates: NDArray | None = None) -> NDArray:
        return ratio(values - with_intercept(covariates, len(values)) @ self.coefficients, self.spread)


class Components(NamedTuple):
    duals: NDArray  # (component, row): each axis, of unit length, as a sum of the rows.
    offsets: NDArray
    variances: NDArray
    shares: NDArray


def fit_norms(
    values: NDArray, subjects: NDArray, is_reference: NDArray, covariates: NDArray | None = None
) -> tuple[Norms, NDArray]:
    """The reference group's norms, and every row's z-scores against norms that leave out its own subject.

    Each subject weighs the same, but the spread is that of single eyes, since single eyes are scored.
    """
    design = with_intercept(covariates, len(values))
    known = np.isfinite(values) & is_reference[:, None]
    weights, filled = ratio(known, sum_by(subjects, known)[subjects], 0), np.where(known, values, 0.0)

    def moments(rows: NDArray) -> list[NDArray]:
        terms, weighted = design[rows], weights[rows] * filled[rows]
        squares = np.tensordot(weights[rows], terms[:, :, None] * terms[:, None, :], (0, 0))
        return [squares, weighted.T @ terms, (weighted * filled[rows]).sum(axis=0)]

    whole = moments(np.flatnonzero(is_reference))
    norms = _solve(*whole)
    scores = norms.z_scores(values, covariates)
    for subject in np.unique(subjects[is_reference]):
        rows = np.flatnonzero(subjects == subject)
        others = _solve(*(total - own for total, own in zip(whole, moments(rows), strict=True)))
        scores[rows] = others.z_scores(values[rows], design[rows, 1:])
    return norms, scores


def _solve(squares: NDArray, products: NDArray, total: NDArray) -> Norms:
    n_subjects, n_terms = squares[:, 0, 0].round(), squares.shape[1]
    size = np.diagonal(squares, axis1=1, axis2=2)
    solvable = (n_subjects >= LEAST_SUBJECTS + n_terms - 2) & (size > 1e-9).all(axis=1)
    solvable &= np.linalg.det(squares) > 1e-10 * size.prod(axis=1)
    safe = np.where(solvable[:, None, None], squares, np.eye(n_terms))
    coefficients = np.linalg.solve(safe, products[..., None])[..., 0]
    left = total - (coefficients * products).sum(axis=1)
    variance = ratio(np.where(solvable & (left > 1e-12 * total), left, np.nan), n_subjects - n_terms)
    return Norms(np.where(solvable, coefficients.T, np.nan), np.sqrt(variance))


def principal_components(gram: NDArray, subjects: NDArray, count: int) -> Components:
    """From inner products. Each subject weighs the same. Axes without variance are left out."""
    n_rows, n_subjects = len(gram), len(np.unique(subjects))
    weights = 1 / (np.bincount(subjects)[subjects] * n_subjects)
    to_mean, root = gram @ weights, np.sqrt(weights)
    centred = (gram - to_mean - to_mean[:, None] + weights @ to_mean) * root * root[:, None]
    values, vectors = linalg.eigh(centred, subset_by_index=(max(n_rows - count, 0), n_rows - 1))
    kept = np.flatnonzero(values > 1e-10 * np.abs(gram.diagonal()).mean())[::-1]
    values, duals = values[kept], vectors.T[kept] * root / np.sqrt(values[kept, None])
    duals *= np.sign(np.take_along_axis(duals, np.abs(duals).argmax(axis=1, keepdims=True), axis=1))
    return Components(duals, duals @ to_mean, values * ratio(n_subjects, n_subjects - 1), values / np.trace(centred))
