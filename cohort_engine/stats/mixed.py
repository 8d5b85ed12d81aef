"""A mixed model for repeated measures of eyes within subjects, fitted by REML.

Each subject has a slot for each eye at each visit. Their covariance is a weighted sum of fixed matrices, so
Fisher scoring fits it in a few steps. Intervals have Kenward and Roger's variance and Satterthwaite's freedom.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cohort_engine.schema.errors import UsageError
from cohort_engine.stats.contrasts import t_inference
from cohort_engine.stats.covariates import require_separable
from cohort_engine.stats.subjects import codes_of

# From the freest to the plainest.
COVARIANCES = ("unstructured", "visit_variances", "nested", "intercepts")
MOST_VISITS = 24
_MOST_UNSTRUCTURED_VISITS = 8
_MOST_STEPS = 100


class Trend(NamedTuple):
    contrasts: pd.DataFrame  # By visit and arm: that arm less arm 0.
    changes: pd.DataFrame  # By visit and arm: the mean change from baseline, at the average baseline and covariates.
    covariance: str


class _State(NamedTuple):
    likelihood: float
    coefficients: NDArray
    variance: NDArray
    precision: NDArray  # (subject, slot, slot); 0 in empty slots.
    weighted_design: NDArray
    weighted_errors: NDArray


class _Fit(NamedTuple):
    state: _State
    bases: NDArray
    sensitivities: NDArray  # Minus the derivative of the coefficients' precision in each weight.
    weight_variance: NDArray

    def infer(self, contrasts: NDArray) -> pd.DataFrame:
        _, coefficients, variance, precision, design, _ = self.state
        mixed = np.tensordot(self.weight_variance, self.bases, 1)
        middle = np.tensordot(precision, np.tensordot(self.bases, mixed, (0, 0)), ((1, 2), (1, 2)))
        first = np.tensordot(design, middle @ design, ((0, 1), (0, 1)))
        second = (self.sensitivities @ variance @ np.tensordot(self.weight_variance, self.sensitivities, 1)).sum(axis=0)
        loads = contrasts @ variance
        plain = (loads * contrasts).sum(axis=1)
        gradient = ((loads @ self.sensitivities) * loads).sum(axis=2).T
        freedom = 2 * plain**2 / ((gradient @ self.weight_variance) * gradient).sum(axis=1)
        error = np.sqrt(plain + 2 * np.maximum(((loads @ (first - second)) * loads).sum(axis=1), 0))
        return pd.DataFrame(t_inference(contrasts @ coefficients, error, freedom))


def fit_trend(
    values: NDArray,
    baselines: NDArray,
    subjects: NDArray,
    eyes: NDArray,
    visits: NDArray,
    arms: NDArray,
    covariates: NDArray | None = None,
    covariance: str | None = None,
) -> Trend:
    """Rows are visits after baseline. `eyes`, `visits` and `arms` count from 0, and each arm is at each visit.

    Each visit has its own mean in each arm and its own slope on the baseline. By default the covariance is the
    freest that the data support.
    """
    subjects, n_visits, n_arms = codes_of(subjects), int(visits.max()) + 1, int(arms.max()) + 1
    if n_visits > MOST_VISITS:
        raise UsageError(f"{n_visits} visits are more than the limit of {MOST_VISITS}. Filter to the planned ones.")
    cells = np.eye(n_visits * n_arms)[visits * n_arms + arms]
    _, one_for_each_eye = np.unique(2 * subjects + eyes, return_index=True)
    adjusters = np.column_stack([baselines, np.empty((len(values), 0)) if covariates is None else covariates])
    adjusters = (adjusters - adjusters[one_for_each_eye].mean(axis=0)) / np.maximum(adjusters.std(axis=0), 1e-9)
    nuisance = np.column_stack([np.eye(n_visits)[visits] * adjusters[:, :1], adjusters[:, 1:]])
    basis, size, _ = np.linalg.svd(nuisance, full_matrices=False)
    nuisance = basis[:, size > 1e-6 * np.sqrt(len(values))]
    require_separable(cells, nuisance)

    change = values - baselines
    table = np.column_stack([change, cells, nuisance])
    leftover = np.linalg.norm(change - table[:, 1:] @ np.linalg.lstsq(table[:, 1:], change)[0])
    if leftover <= 1e-9 * np.linalg.norm(values):
        raise UsageError("The model fits every row exactly, so it has no error to estimate. It needs more subjects.")
    unit = leftover / np.sqrt(len(values))
    slots = np.zeros((subjects.max() + 1, 2 * n_visits, table.shape[1]))
    slots[subjects, eyes * n_visits + visits] = table
    present = slots[..., 1 : 1 + cells.shape[1]].sum(axis=2) > 0
    if present.sum() < len(values):
        raise UsageError("An eye has two rows at one visit. Give each visit its own name and day.")

    # A value of the subject, such as weight, is the same in both eyes. The copy adds nothing, and has no variance.
    (right, left), (has_right, has_left) = np.split(slots, 2, axis=1), np.split(present, 2, axis=1)
    if (both := has_right & has_left).any() and np.abs(right - left)[both][:, 0].max() < 1e-3 * unit:
        right[~has_right], has_right[:] = left[~has_right], has_right | has_left
        left[:], has_left[:] = 0, False

    for name in [covariance] if covariance else _supported(present):
        if fit := _maximise(slots[..., 0] / unit, slots[..., 1:], present, *_structure(name, n_visits)):
            break
    else:
        raise UsageError("The mixed model did not converge. It needs more subjects, or fewer visits or covariates.")
    means = unit * np.eye(cells.shape[1], table.shape[1] - 1)
    visit, arm = np.divmod(np.arange(len(means)), n_arms)
    changes = fit.infer(means).assign(visit=visit, arm=arm)
    contrasts = fit.infer((means - means[visit * n_arms])[arm > 0]).assign(visit=visit[arm > 0], arm=arm[arm > 0])
    return Trend(contrasts, changes, name)


def _supported(present: NDArray) -> tuple[str, ...]:
    attended = present.reshape(len(present), 2, -1).any(axis=1).astype(int)
    n_visits, together = attended.shape[1], attended.T @ attended
    if n_visits <= _MOST_UNSTRUCTURED_VISITS and together.min() >= 2 * n_visits + 4:
        return COVARIANCES
    return COVARIANCES[1:] if together.diagonal().min() >= 6 else COVARIANCES[2:]


def _structure(name: str, n_visits: int) -> tuple[NDArray, NDArray]:
    """The matrices over slots, and weights to start from. One set is shared by fellow eyes, and one is an eye's own."""
    constant, identity = np.ones((n_visits, n_visits)), np.eye(n_visits)
    entries = [
        np.maximum(np.outer(identity[a], identity[b]), np.outer(identity[b], identity[a]))
        for a, b in zip(*np.triu_indices(n_visits), strict=True)
    ]
    own = {"unstructured": entries, "visit_variances": [constant, *map(np.diag, identity)]}.get(
        name, [constant, identity]
    )
    shared = [constant] if name == "intercepts" else own
    bases = np.stack([np.kron(np.ones((2, 2)), part) for part in shared] + [np.kron(np.eye(2), part) for part in own])
    return bases, np.linalg.lstsq(bases.reshape(len(bases), -1).T, np.eye(2 * n_visits).ravel())[0]


def _evaluate(outcome: NDArray, design: NDArray, present: NDArray, covariance: NDArray) -> _State | None:
    both = present[:, :, None] & present[:, None, :]
    padded = np.where(both, covariance, np.eye(len(covariance)))
    try:
        roots = np.diagonal(np.linalg.cholesky(padded), axis1=1, axis2=2)
    except np.linalg.LinAlgError:
        return None
    if roots.min() < 1e-5:
        return None
    precision = np.linalg.inv(padded) * both
    weighted = precision @ design
    information = np.tensordot(design, weighted, ((0, 1), (0, 1)))
    variance = np.linalg.inv(information)
    coefficients = variance @ np.tensordot(outcome, weighted, 2)
    errors = outcome - design @ coefficients
    weighted_errors = (precision @ errors[..., None])[..., 0]
    likelihood = -np.log(roots).sum() - (np.linalg.slogdet(information)[1] + (errors * weighted_errors).sum()) / 2
    return _State(likelihood, coefficients, variance, precision, weighted, weighted_errors)


def _maximise(outcome: NDArray, design: NDArray, present: NDArray, bases: NDArray, weights: NDArray) -> _Fit | None:
    state = _evaluate(outcome, design, present, np.tensordot(weights, bases, 1))
    for _ in range(_MOST_STEPS):
        assert state is not None
        _, _, variance, precision, weighted, errors = state
        fitted = weighted @ variance @ weighted.mT
        score = np.tensordot(bases, errors.T @ errors - (precision - fitted).sum(axis=0), 2) / 2
        sensitivities = np.tensordot(bases, np.tensordot(weighted, weighted, (0, 0)), ((1, 2), (0, 2)))
        pairs = np.tensordot(bases, np.tensordot(precision - 2 * fitted, precision, (0, 0)), ((1, 2), (1, 2)))
        loaded = variance @ sensitivities
        information = (
            np.tensordot(pairs, bases, ((1, 2), (1, 2))) + np.tensordot(loaded, loaded, ((1, 2), (2, 1)))
        ) / 2
        # With one eye a subject, or one visit, some weights mean the same thing. Any split among them will do.
        weight_variance = np.linalg.pinv(information, hermitian=True, rtol=1e-13)
        step = weight_variance @ score
        if abs(step @ score) < 1e-8:
            return _Fit(state, bases, sensitivities, weight_variance)
        for _ in range(30):
            trial = _evaluate(outcome, design, present, np.tensordot(weights + step, bases, 1))
            if trial and trial.likelihood >= state.likelihood + 0.1 * step @ score:
                state, weights = trial, weights + step
                break
            step /= 2
        else:
            return (
                _Fit(state, bases, sensitivities, weight_variance)
                if abs(score @ weight_variance @ score) < 1e-4
                else None
            )
    return None
