"""Summaries with 95% intervals that count subjects, however many rows each has."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from cohort_engine.stats.subjects import bootstrap_counts, codes_of, mean_by, ratio, sum_by

_MOST_JACKKNIFE_GROUPS = 200
_RESAMPLES = 2000


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


UNKNOWN = Interval(np.nan, np.nan, np.nan)


def proportion(hits: NDArray, subjects: NDArray) -> Interval:
    """Clopper and Pearson's interval at the effective sample size (Korn and Graubard)."""
    if not len(hits):
        return UNKNOWN
    share, n_subjects = hits.mean(), len(np.unique(subjects))
    variance = _variance_of_sum((hits - share) / len(hits), subjects) * (n_subjects - 1) / n_subjects
    return _share(share, min(share * (1 - share) / variance, len(hits)) if variance > 1e-20 else n_subjects, 0)


def area_under_curve(scores: NDArray, positive: NDArray, subjects: NDArray) -> Interval:
    """With DeLong's variance, clustered by subject."""
    n_positive, n_negative = int(positive.sum()), int((~positive).sum())
    if not n_positive or not n_negative:
        return UNKNOWN
    beaten = stats.rankdata(scores)
    for side in (positive, ~positive):
        beaten[side] -= stats.rankdata(scores[side])
    placement = np.where(positive, beaten / n_negative, 1 - beaten / n_positive)
    area = placement[positive].mean()
    variance = _variance_of_sum((placement - area) / np.where(positive, n_positive, n_negative), subjects)
    # Near 1, few subjects overlap and that variance is too small, so Hanley and McNeil's model sets a floor.
    first, second = (len(np.unique(subjects[side])) for side in (positive, ~positive))
    size = first * second / (1 + ((first + second) / 2 - 1) * ((1 - area) / (2 - area) + area / (1 + area)))
    return _share(area, min(size, area * (1 - area) / variance) if variance > 1e-20 else size, 0.5)


def correlation(x: NDArray, y: NDArray, subjects: NDArray, method: str) -> tuple[Interval, float]:
    """Pearson's or Spearman's coefficient, and its p. Repeated subjects are handled by a jackknife of Fisher's z."""

    def coefficient(kept: NDArray | slice) -> float:
        pair = np.stack([x[kept], y[kept]])
        if np.ptp(pair, axis=1).min() == 0:
            return np.nan
        return float(np.corrcoef(stats.rankdata(pair, axis=1) if method == "spearman" else pair)[0, 1])

    def fisher(r: float) -> float:
        return float(np.arctanh(np.clip(r, -1 + 1e-15, 1 - 1e-15)))

    codes, n_rows = codes_of(subjects), len(x)
    n_subjects = len(np.unique(codes))
    if n_subjects < 4:
        return UNKNOWN, np.nan
    r = coefficient(slice(None))
    if n_subjects == n_rows:
        # Bonett and Wright's widening, for ranks.
        reach = special.ndtri(0.975) * np.sqrt((1 + (method == "spearman") * r**2 / 2) / (n_rows - 3))
        freedom, t = n_rows - 2, np.sinh(fisher(r)) * np.sqrt(n_rows - 2)
    else:
        freedom = min(n_subjects, _MOST_JACKKNIFE_GROUPS) - 1
        left_out = [fisher(coefficient(codes % (freedom + 1) != group)) for group in range(freedom + 1)]
        error = max(np.sqrt(freedom * np.var(left_out)), 1e-15)
        reach, t = special.stdtrit(freedom, 0.975) * error, fisher(r) / error
    return Interval(r, np.tanh(fisher(r) - reach), np.tanh(fisher(r) + reach)), 2 * special.stdtr(freedom, -abs(t))


def grade_agreement(
    truth: NDArray, score: NDArray, whole: NDArray, subjects: NDArray, seed: int
) -> dict[str, Interval]:
    """The RMSD of a continuous `score`, and the agreement of the `whole` grade that goes with it."""
    apart = np.abs(nearest_grade(truth) - nearest_grade(whole))
    totals = _resampled_sums(np.column_stack([np.ones(len(apart)), (truth - score) ** 2, apart]), subjects, seed)
    return {
        "rmsd": _percentiles(np.sqrt(totals[:, 1] / totals[:, 0])),
        "consistency_rate": proportion(apart == 0, subjects),
        "mean_grade_difference": _percentiles(totals[:, 2] / totals[:, 0]),
    }


def nearest_grade(score: NDArray) -> NDArray:
    return np.floor(score + 0.5)


def repeatability(values: NDArray, sessions: NDArray, subjects: NDArray, seed: int) -> dict[str, Interval]:
    """From a one-way analysis of variance, in which each session holds repeats of one eye at one visit."""
    session, centred = codes_of(sessions), values - values.mean()
    size, mean = np.bincount(session), mean_by(session, centred)
    within = sum_by(session, (centred - mean[session]) ** 2)
    parts = np.column_stack([np.ones(len(size)), size, size**2, size * mean, size * mean**2, within])
    owners = subjects[np.unique(session, return_index=True)[1]]
    n_sessions, n_scans, size2, total, total2, squares = _resampled_sums(parts, owners, seed).T
    noise = squares / (n_scans - n_sessions)
    between = ratio(total2 - total**2 / n_scans, n_sessions - 1)
    typical_size = ratio(n_scans - size2 / n_scans, n_sessions - 1)
    level = values.mean() + total / n_scans if values.min() >= 0 else np.zeros_like(total)
    return {
        "icc": _percentiles(ratio(between - noise, between + (typical_size - 1) * noise)),
        "within_sd": _percentiles(np.sqrt(noise)),
        "coefficient_of_variation": _percentiles(ratio(np.sqrt(noise), level)),
        "repeatability_limit": _percentiles(special.ndtri(0.975) * np.sqrt(2 * noise)),
    }


def _variance_of_sum(terms: NDArray, subjects: NDArray) -> float:
    sums = sum_by(codes_of(subjects), terms)
    return float(ratio(len(sums) * (sums**2).sum(), len(sums) - 1))


def _share(share: float, size: float, prior: float) -> Interval:
    """A `prior` of 0 gives Clopper and Pearson's interval, and 0.5 gives Jeffreys's."""
    hits, misses = share * size, (1 - share) * size
    low = special.betaincinv(hits + prior, misses + 1 - prior, 0.025) if hits > 0 else 0.0
    return Interval(
        float(share),
        float(low),
        float(special.betaincinv(hits + 1 - prior, misses + prior, 0.975)) if misses > 0 else 1.0,
    )


def _resampled_sums(parts: NDArray, subjects: NDArray, seed: int) -> NDArray:
    """Column sums of the data as they are, then of resamples of whole subjects."""
    sums = sum_by(codes_of(subjects), parts)
    return np.vstack([sums.sum(axis=0), bootstrap_counts(len(sums), _RESAMPLES, np.random.default_rng(seed)) @ sums])


def _percentiles(estimates: NDArray) -> Interval:
    if np.isnan(estimates[0]):
        return UNKNOWN
    return Interval(float(estimates[0]), *map(float, np.nanpercentile(estimates[1:], [2.5, 97.5])))
