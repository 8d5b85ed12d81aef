"""The difference between two groups in many columns at once, with one unit of evidence for each subject.

A subject's rows in a group are averaged. A subject who is in both groups gives their difference. So two
independent groups get Welch's test, fellow eyes get the paired test, and a mixture gets both at once.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from cohort_engine.schema.errors import UsageError
from cohort_engine.stats.covariates import require_separable, with_intercept
from cohort_engine.stats.subjects import codes_of, mean_by, ratio

MOST_PERMUTATIONS = 100_000
_FIRST, _SECOND, _PAIRED = range(3)
_COLUMNS_AT_ONCE, _PERMUTATIONS_AT_ONCE = 256, 250


@dataclass(frozen=True)
class Units:
    values: NDArray  # (unit, column); NaN where not measured.
    effect: NDArray
    nuisance: NDArray
    stratum: NDArray

    @classmethod
    def of(cls, values: NDArray, in_second: NDArray, subjects: NDArray, covariates: NDArray | None) -> "Units":
        keys, cells = np.unique(2 * codes_of(subjects) + in_second, return_inverse=True)
        table = mean_by(cells, np.column_stack([in_second, with_intercept(covariates, len(values)), values]))
        pairs = np.flatnonzero(np.diff(keys // 2) == 0)
        alone = np.setdiff1d(np.arange(len(keys)), [pairs, pairs + 1])
        if np.bincount(keys[alone] % 2, minlength=2).min() < 2:
            alone = alone[:0]
        if len(pairs) < 2:
            # One difference has no spread. Its subject stays, in the smaller group alone.
            smaller = int(np.bincount(keys % 2, minlength=2).argmin())
            alone, pairs = np.setdiff1d(np.arange(len(keys)), pairs + 1 - smaller), pairs[:0]
        if not len(pairs) and np.bincount(keys[alone] % 2, minlength=2).min() < 2:
            raise UsageError("A comparison needs at least 2 subjects in each group. Widen the filter.")
        # Halved, a difference has about the leverage of an unpaired subject.
        table = np.vstack([table[alone], (table[pairs + 1] - table[pairs]) / 2])
        stratum = np.append(keys[alone] % 2, np.full(len(pairs), _PAIRED))
        split = table.shape[1] - values.shape[1]
        require_separable(table[:, :1], table[:, 1:split])
        return cls(table[:, split:], table[:, 0], table[:, 1:split], stratum)

    def relabellings(self, count: int, rng: np.random.Generator, *, shuffle: bool) -> NDArray:
        """The effect, free of the covariates, then `count` copies with random signs.

        With `shuffle`, only the pairs change sign, and the other subjects change places instead.
        """
        free = self.effect - self.nuisance @ np.linalg.lstsq(self.nuisance, self.effect)[0]
        drawn = np.tile(free.astype(np.float32), (count + 1, 1))
        shuffled, flipped = np.split(drawn[1:], [shuffle * (self.stratum != _PAIRED).sum()], axis=1)
        rng.permuted(shuffled, axis=1, out=shuffled)
        flipped *= 2 * rng.integers(2, size=flipped.shape, dtype=np.int8) - 1
        return drawn


class _Block(NamedTuple):
    """Some columns, with the covariates taken out. Columns that lack the same units share a pattern."""

    residuals: NDArray  # (column, unit); 0 where not measured.
    pattern: NDArray
    known: NDArray  # (pattern, unit)
    basis: NDArray  # (pattern, unit, term): orthonormal, for the covariates.
    freedom: NDArray  # Of each column, once the effect is fitted too.

    @classmethod
    def of(cls, values: NDArray, nuisance: NDArray) -> "_Block":
        measured = np.isfinite(values)
        packed = np.packbits(measured, axis=1).copy(order="C")
        _, first, pattern = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True)
        known = measured[first]
        basis, size, _ = np.linalg.svd(known[..., None] * nuisance, full_matrices=False)
        spans = size > 1e-9 * size[:, :1]
        basis, filled = basis * spans[:, None], np.where(measured, values, 0.0)
        residuals = _without(basis[pattern], filled)
        residuals[(residuals**2).sum(axis=1) <= 1e-24 * (filled**2).sum(axis=1)] = 0
        return cls(residuals, pattern, known, basis, (known.sum(axis=1) - spans.sum(axis=1) - 1)[pattern])


def compare_groups(
    values: NDArray,
    in_second: NDArray,
    subjects: NDArray,
    covariates: NDArray | None = None,
    *,
    permutations: int = 10_000,
    equal_variance: bool = False,
    least_share: float = 0.0,
    seed: int = 0,
) -> pd.DataFrame:
    """Second group less first, for each column of `values` `(row, column)`. NaN is masked.

    `p_permutation` is corrected over the columns by the largest |t|. Shuffling subjects is exact for groups of
    one distribution, and flipping their signs is better for unequal spreads, so it is the larger p of the two.
    `equal_variance` only shuffles. A column is tested only if `least_share` of each group has it.
    """
    if not 0 <= permutations <= MOST_PERMUTATIONS:
        raise UsageError(f"Ask for 0 to {MOST_PERMUTATIONS:,} permutations, not {permutations:,}.")
    units = Units.of(np.asarray(values, float), np.asarray(in_second, int), subjects, covariates)
    rng, shuffles = np.random.default_rng(seed), (True,) if equal_variance else (True, False)
    drawn = np.vstack([units.relabellings(permutations, rng, shuffle=shuffle) for shuffle in shuffles])
    parts, largest = [], np.zeros(len(drawn))
    for start in range(0, units.values.shape[1], _COLUMNS_AT_ONCE):
        block = _Block.of(units.values[:, start : start + _COLUMNS_AT_ONCE].T, units.nuisance)
        part = _t_tests(block, units, equal_variance, least_share)
        part["observed"], block_largest = _permuted_t2(block, drawn, part["p"].notna().to_numpy(), equal_variance)
        largest = np.maximum(largest, block_largest)
        parts.append(part)
    tests = pd.concat(parts, ignore_index=True)
    # The slack makes a relabelling that ties with the true one count, despite rounding.
    observed = tests.pop("observed") * (1 - 1e-4)
    smaller = np.min([np.searchsorted(np.sort(null), observed) for null in np.split(largest, len(shuffles))], axis=0)
    corrected = (permutations + 1 - smaller) / (permutations + 1)
    return tests.assign(p_permutation=np.where(tests["p"].notna() & (permutations > 0), corrected, np.nan))


def correct(tests: pd.DataFrame, n_contrasts: int = 1) -> pd.DataFrame:
    """Adds Bonferroni's and Benjamini and Hochberg's p, over every test of `n_contrasts` comparisons."""
    p = tests["p"].dropna().sort_values(ascending=False)
    return tests.assign(
        p_bonferroni=(p * len(p)).clip(upper=1),
        p_fdr=(p * len(p) / np.arange(len(p), 0, -1)).cummin(),
        p_permutation=(tests["p_permutation"] * n_contrasts).clip(upper=1),
    )


def t_inference(estimate: NDArray, error: NDArray, freedom: NDArray) -> dict[str, NDArray]:
    """A 95% interval and a two-sided test."""
    t, reach = ratio(estimate, error), special.stdtrit(freedom, 0.975) * error
    interval = {"estimate": estimate, "standard_error": error, "low": estimate - reach, "high": estimate + reach}
    return interval | {"t": t, "df": freedom, "p": 2 * special.stdtr(freedom, -np.abs(t))}


def _without(basis: NDArray, vectors: NDArray) -> NDArray:
    return vectors - np.einsum("cut,ct->cu", basis, np.einsum("cut,cu->ct", basis, vectors))


def _t_tests(block: _Block, units: Units, equal_variance: bool, least_share: float) -> pd.DataFrame:
    effect = _without(block.basis, block.known * units.effect)
    spread = (effect**2).sum(axis=1, keepdims=True)
    weights = ratio(effect, np.where(spread > 1e-9, spread, 0))
    slack = block.known - (block.basis**2).sum(axis=2) - effect * weights
    estimate = (weights[block.pattern] * block.residuals).sum(axis=1)
    errors = block.residuals - estimate[:, None] * effect[block.pattern]

    members = (units.stratum[:, None] == np.unique(units.stratum)).astype(float)
    counts = (block.known @ members)[block.pattern]
    enough = (counts >= np.maximum(least_share * members.sum(axis=0), 2)).all(axis=1)
    # Each stratum has its own variance, and Satterthwaite's rule joins their degrees of freedom.
    strata = np.ones((len(members), 1)) if equal_variance else members
    freedom = (slack @ strata)[block.pattern]
    shares = (weights**2 @ strata)[block.pattern] * ratio(errors**2 @ strata, np.where(freedom > 1e-6, freedom, 0))
    variance = np.where(enough & (block.freedom > 0), shares.sum(axis=1), np.nan)
    joined = ratio(variance**2, ratio(shares**2, freedom).sum(axis=1))
    tests = t_inference(np.where(np.isfinite(variance), estimate, np.nan), np.sqrt(variance), joined)
    return pd.DataFrame({"n_subjects": counts.sum(axis=1).astype(int), **tests})


def _permuted_t2(block: _Block, drawn: NDArray, tested: NDArray, equal_variance: bool) -> tuple[NDArray, NDArray]:
    """t² of each column under the true labels, and the largest under each relabelling."""
    length = np.linalg.norm(block.residuals, axis=1) * tested
    directions = ratio(block.residuals, length[:, None], 0).T.astype(np.float32)
    known, freedom = block.known.T.astype(np.float32), np.maximum(block.freedom, 0).astype(np.float32)
    terms, counts = np.ascontiguousarray(block.basis.T, np.float32), np.maximum(known.sum(axis=0), 1)

    def by_column(by_pattern: NDArray) -> NDArray:
        return by_pattern if by_pattern.shape[1] == 1 else by_pattern.take(block.pattern, axis=1)

    observed, largest = np.zeros(0), []
    for start in range(0, len(drawn), _PERMUTATIONS_AT_ONCE):
        effects = drawn[start : start + _PERMUTATIONS_AT_ONCE]
        squares, products = effects**2, effects @ directions
        whole = squares @ known + 1e-12
        spread = whole - sum((effects @ term) ** 2 for term in terms)
        explained, least = products**2, by_column(1e-5 * whole)
        t2 = freedom * explained / np.maximum(by_column(spread) - explained, least)
        if not equal_variance:
            # The pooled variance over the sandwich one. Without it, a small, noisy group would look different.
            slope = products / by_column(whole)
            crossed = 2 * (squares * effects) @ directions - slope * by_column(squares**2 @ known)
            sandwich = (squares @ directions**2 - slope * crossed) * counts[block.pattern]
            t2 *= np.maximum(by_column(whole) - explained, least) / np.maximum(sandwich, least)
        observed = observed if start else t2[0].astype(float)
        largest.append(t2.max(axis=1))
    return observed, np.concatenate(largest)
