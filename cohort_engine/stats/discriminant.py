"""Regularised linear discriminant analysis in a Hilbert space (Lee et al. 2017, 2.4), for many folds at once.

With S the total scatter, Woodbury's identity turns (S_w + ε)⁻¹ into (S + ε)⁻¹ and a small correction. One
Lanczos recurrence on the Gram matrix then solves every fold at every ε, and nothing is ever factorised.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cohort_engine.schema.errors import UsageError
from cohort_engine.stats.covariates import with_intercept
from cohort_engine.stats.subjects import ratio

# As shares of the training rows' total variance.
EPSILONS = (1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1.0)
_TOLERANCE = 1e-9
_MOST_STEPS = 5000
_LEAST_FOLDS_AT_ONCE, _NUMBERS_AT_ONCE = 64, 8192


@dataclass(frozen=True)
class Factored:
    """The Gram matrix of a few coordinates `(row, coordinate)`, never multiplied out."""

    coordinates: NDArray
    __array_ufunc__ = None

    def __rmatmul__(self, vectors: NDArray) -> NDArray:
        return vectors @ self.coordinates @ self.coordinates.T

    def diagonal(self) -> NDArray:
        return (self.coordinates**2).sum(axis=1)


Gram = NDArray | Factored


class Rules(NamedTuple):
    """Classifiers by `(epsilon, fold, class)`. The largest score wins: all classes have the same prior.

    A score is `duals · Σ weight * inner products with the rows`, less `slopes · (1, covariates)`.
    """

    scores: NDArray  # Of every row, in training or not.
    duals: NDArray
    slopes: NDArray
    weights: NDArray  # (gram, fold)

    def pick(self, epsilon: int, fold: int) -> "Rules":
        return Rules._make([*(part[epsilon, fold] for part in self[:3]), self.weights[:, fold]])


class Validated(NamedTuple):
    scores: NDArray  # (row, class), each from a classifier that was fitted and tuned without the row's fold.
    fold_epsilons: NDArray
    epsilon: float  # The choice for a classifier of all rows.


def fit_rules(
    grams: Sequence[Gram], labels: NDArray, training: NDArray, epsilons: Sequence[float], covariates: NDArray | None
) -> Rules:
    """A classifier for each row of the mask `training` `(fold, row)`, at each of the rising `epsilons`.

    Within a fold, the covariates are regressed out and each Gram matrix is scaled to the same total variance.
    """
    design, mask = with_intercept(covariates, len(labels)), training[:, None, :].astype(float)
    members = mask * (labels == np.arange(labels.max() + 1)[:, None])
    class_sizes, size = members.sum(axis=2, keepdims=True), mask.sum(axis=2, keepdims=True)
    if not class_sizes.all():
        raise UsageError("A class is missing from a training fold. Each needs at least 3 subjects, in 3 folds.")
    terms = mask * design.T
    regression = np.linalg.pinv(terms @ design, hermitian=True, rtol=1e-10) @ terms

    def explain(vectors: NDArray) -> NDArray:
        return vectors @ regression.mT

    def project(vectors: NDArray) -> NDArray:
        return mask * (vectors - _times(explain(vectors), design.T))

    def weight_of(gram: Gram) -> NDArray:
        raw = training @ gram.diagonal()
        spread = raw - (_times(terms, gram) * regression).sum(axis=(1, 2))
        return ratio(size.ravel() / len(grams), np.where(spread > 1e-12 * raw, spread, 0), 0)

    weights = np.stack([weight_of(gram) for gram in grams])

    def inner(vectors: NDArray) -> NDArray:
        return reduce(
            np.add, (weights[place, :, None, None] * _times(vectors, gram) for place, gram in enumerate(grams))
        )

    averaging = members / class_sizes
    solved = _solve_shifted(lambda vectors: inner(vectors) / size, project, project(averaging[:, 1:]), epsilons)
    # The class means balance about the overall mean, so the first follows from the others.
    balance = np.concatenate(
        [-class_sizes[:, 1:].mT / class_sizes[:, :1], np.tile(np.eye(solved.shape[2]), size.shape)], 1
    )
    duals, products = balance @ solved, balance @ inner(solved)
    slopes = explain(products)
    responses = products - _times(slopes, design.T)
    between = averaging @ responses.mT
    correction = np.linalg.inv(np.eye(members.shape[1]) - class_sizes / size * between)
    distances = np.diagonal(between @ correction, axis1=2, axis2=3)[..., None]
    # Dividing by the classes' separation changes no decision, and lets scores of different folds be ranked together.
    unit = ratio(1, distances.mean(axis=2, keepdims=True), 0)
    mixing, offsets = unit * correction.mT, unit * distances / 2
    slopes = mixing @ slopes
    slopes[..., :1] += offsets
    return Rules(mixing @ responses - offsets, mixing @ duals, slopes, weights)


def cross_validate(
    grams: Sequence[Gram],
    labels: NDArray,
    folds: NDArray,
    epsilons: Sequence[float] = EPSILONS,
    covariates: NDArray | None = None,
) -> Validated:
    """Nested: each fold's ε has the best balanced accuracy when the other folds are left out in turn."""
    epsilons, n_folds, rows = checked_epsilons(epsilons), int(folds.max()) + 1, np.arange(len(labels))
    # Without folds a and b, one classifier serves to tune a on b, and b on a. Where a is b, it is the outer one.
    pairs = np.column_stack(np.triu_indices(n_folds))
    is_right = np.zeros((len(epsilons), n_folds, len(labels)), bool)
    outer = np.zeros((len(epsilons), len(labels), labels.max() + 1))
    at_once = max(_LEAST_FOLDS_AT_ONCE, _NUMBERS_AT_ONCE // len(labels))
    for start in range(0, len(pairs), at_once):
        first, second = pairs[start : start + at_once].T
        held_out = (folds == first[:, None]) | (folds == second[:, None])
        fit, row = np.nonzero(held_out)
        scores = fit_rules(grams, labels, ~held_out, epsilons, covariates).scores.mT[:, fit, row]
        other = first[fit] + second[fit] - folds[row]
        is_right[:, other, row] = scores.argmax(axis=2) == labels[row]
        outer[:, row[other == folds[row]]] = scores[:, other == folds[row]]

    members = (labels[:, None] == np.arange(labels.max() + 1)).astype(float)

    def best(right: NDArray, counted: NDArray) -> NDArray:
        balanced = ((right & counted) @ members / (counted @ members)).sum(axis=-1).round(9)
        return len(epsilons) - 1 - balanced[::-1].argmax(axis=0)  # A tie goes to the stronger regularisation.

    chosen = best(is_right, folds != np.arange(n_folds)[:, None])
    overall = best(is_right[:, folds, rows], np.ones(len(labels), bool))
    return Validated(outer[chosen[folds], rows], np.array(epsilons)[chosen], epsilons[int(overall)])


def margins(scores: NDArray) -> NDArray:
    """Each class's lead over its best rival, `(row, class)`."""
    runner_up, top = np.sort(scores, axis=1)[:, -2:].T[..., None]
    return scores - np.where(scores == top, runner_up, top)


def checked_epsilons(epsilons: Sequence[float]) -> list[float]:
    if not 1 <= len(epsilons) <= 50 or not all(1e-6 <= epsilon <= 1e6 for epsilon in epsilons):
        raise UsageError("Give 1 to 50 values of epsilon, each from 1e-6 to 1e6: shares of the total variance.")
    return sorted(set(map(float, epsilons)))


def _times(vectors: NDArray, matrix: Gram) -> NDArray:
    """As one product: NumPy would loop over the leading axes."""
    return (vectors.reshape(-1, vectors.shape[-1]) @ matrix).reshape(*vectors.shape[:-1], -1)


def _solve_shifted(
    operator: Callable[[NDArray], NDArray],
    project: Callable[[NDArray], NDArray],
    targets: NDArray,
    shifts: Sequence[float],
) -> NDArray:
    """Solves `(operator + shift) x = target` in a subspace, for every shift and every vector along the last axis."""

    def dot(first: NDArray, second: NDArray) -> NDArray:
        return np.einsum("...i,...i->...", first, second)[..., None]

    length = np.sqrt(dot(targets, targets))
    basis, previous, coupling = targets * ratio(1, length, 0), np.zeros_like(targets), np.zeros_like(length)
    shift = np.reshape(shifts, (-1, *[1] * targets.ndim))
    solutions = np.zeros((len(shift), *targets.shape))
    direction, carry, remainder = np.zeros_like(solutions), 0 * shift * length, length + 0 * shift
    for _ in range(_MOST_STEPS):
        image = operator(basis) - coupling * previous
        diagonal = dot(image, basis)
        pivot = diagonal + shift - carry * coupling
        direction *= -carry
        direction += basis
        solutions[: len(shift)] += remainder / pivot * direction
        image = project(image - diagonal * basis)
        coupling = np.sqrt(dot(image, image))
        basis, previous, carry = image * ratio(1, coupling, 0), basis, coupling / pivot
        remainder = -carry * remainder
        unsolved = np.flatnonzero((np.abs(remainder) > _TOLERANCE * length).reshape(len(shift), -1).any(axis=1))
        if not len(unsolved):
            return solutions
        shift, direction, carry, remainder = (part[: unsolved[-1] + 1] for part in (shift, direction, carry, remainder))
    raise UsageError("The classifier did not converge. Check that the Gram matrix is one, or raise epsilon.")
