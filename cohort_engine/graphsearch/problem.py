"""How a surface search is stated: costs, limits and convex shape priors, all in integers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

MAX_LABELS = 2**15 - 1


class InfeasibleError(ValueError):
    """No set of surfaces meets every limit."""

    def __init__(self) -> None:
        super().__init__("No surfaces meet every limit inside their bands. Widen the limits or the bands.")


class Kink(NamedTuple):
    """The cost `above * max(0, h - at) + below * max(0, at - h)` of a deviation h."""

    at: int
    above: int
    below: int


@dataclass(frozen=True)
class Penalty:
    """A convex cost of deviating from an expected difference, as a sum of kinks."""

    kinks: tuple[Kink, ...] = ()

    def __post_init__(self) -> None:
        if any(kink.above < 0 or kink.below < 0 for kink in self.kinks):
            raise ValueError("A penalty must be convex: its slope may never fall.")

    @classmethod
    def linear(cls, weight: int, *, free: int = 0) -> "Penalty":
        """`weight * max(0, |h| - free)`."""
        if free == 0:
            return cls((Kink(0, weight, weight),))
        return cls((Kink(-free, 0, weight), Kink(free, weight, 0)))

    @classmethod
    def quadratic(cls, weight: int, *, reach: int) -> "Penalty":
        """`weight * h**2` for `|h| <= reach`, and straight beyond."""
        return cls.from_values([weight * h * h for h in range(-reach, reach + 1)], first=-reach)

    @classmethod
    def from_values(cls, values: Sequence[int], *, first: int) -> "Penalty":
        """Any convex function, less its minimum, tabulated from `h = first` and straight beyond."""
        slopes = np.diff(values)
        if (np.diff(slopes) < 0).any():
            raise ValueError("A penalty must be convex: its slope may never fall.")
        above = np.diff(np.maximum(slopes, 0), prepend=0, append=max(slopes[-1], 0))
        below = np.diff(np.minimum(slopes, 0), prepend=min(slopes[0], 0), append=0)
        kinks = (Kink(first + i, int(a), int(b)) for i, (a, b) in enumerate(zip(above, below, strict=True)))
        return cls(tuple(kink for kink in kinks if kink.above or kink.below))

    def __call__(self, deviation: NDArray) -> NDArray:
        cost = np.zeros(deviation.shape, np.int64)
        for at, above, below in self.kinks:
            cost += above * np.maximum(deviation - at, 0) + below * np.maximum(at - deviation, 0)
        return cost


@dataclass(frozen=True, kw_only=True)
class _Difference:
    """Limits and a prior on a difference of two depths. Arrays broadcast to the grid of columns."""

    low: ArrayLike | None = None
    high: ArrayLike | None = None
    expected: ArrayLike = 0
    penalty: Penalty = Penalty()


@dataclass(frozen=True)
class Step(_Difference):
    """Smoothness: a surface's depth in the next column along `axis`, less its depth in this one.

    With `closed`, the first column follows the last; otherwise the last column's values are unused.
    """

    surface: int
    axis: int
    closed: bool = False


@dataclass(frozen=True)
class Gap(_Difference):
    """Surface distance: the depth of surface `lower`, less that of `upper`, in each column."""

    upper: int
    lower: int


class Coupling(NamedTuple):
    """A constraint laid out pair by pair, on `label[second] - label[first]`. Sites index (surface, column)."""

    first_surface: int
    second_surface: int
    first: NDArray[np.int32]
    second: NDArray[np.int32]
    low: NDArray[np.int32] | None
    high: NDArray[np.int32] | None
    expected: NDArray[np.int32]
    penalty: Penalty


@dataclass(frozen=True)
class SurfaceProblem:
    """Choose one depth for each surface in each column, at the least total cost.

    `costs` is `(surface, *grid, label)`, with a grid of one axis for a 2D image and two for a volume.
    Label `k` stands for depth `origin + k`, so each surface can search its own band. `shallowest` and
    `deepest` narrow single columns further. Those three broadcast to `(surface, *grid)`.
    """

    costs: NDArray[np.integer]
    constraints: Sequence[Step | Gap] = ()
    origin: ArrayLike = 0
    shallowest: ArrayLike | None = None
    deepest: ArrayLike | None = None

    def __post_init__(self) -> None:
        if self.costs.dtype.kind not in "iu":
            raise ValueError(f"Costs must be integers, not {self.costs.dtype}. Scale and round them.")
        if self.costs.ndim < 3 or self.costs.size == 0 or self.costs.shape[-1] > MAX_LABELS:
            raise ValueError(
                f"Costs must be (surface, *grid, label) with 1 to {MAX_LABELS} labels, not {self.costs.shape}."
            )

    def per_site(self, values: ArrayLike) -> NDArray[np.int32]:
        return _spread(values, self.costs.shape[:-1])

    def label_bounds(self) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """The first and last label that each site may take, flattened."""
        origin, last = self.per_site(self.origin), self.costs.shape[-1] - 1
        low = 0 if self.shallowest is None else np.maximum(self.per_site(self.shallowest) - origin, 0)
        high = last if self.deepest is None else np.minimum(self.per_site(self.deepest) - origin, last)
        return self.per_site(low).flatten(), self.per_site(high).flatten()

    def couplings(self) -> Iterator[Coupling]:
        origin = self.per_site(self.origin)
        site = np.arange(origin.size, dtype=np.int32).reshape(origin.shape)
        grid = origin.shape[1:]
        for rule in self.constraints:
            used: tuple[slice, ...] = ()
            if isinstance(rule, Gap):
                surfaces = rule.upper, rule.lower
                second, shift = site[rule.lower], origin[rule.lower] - origin[rule.upper]
            else:
                surfaces = rule.surface, rule.surface
                second = np.roll(site[rule.surface], -1, rule.axis)
                shift = np.roll(origin[rule.surface], -1, rule.axis) - origin[rule.surface]
                if not rule.closed or grid[rule.axis] == 1:
                    used = (slice(None),) * (rule.axis % len(grid)) + (slice(-1),)
            low, high = (
                None if limit is None else (_spread(limit, grid) - shift)[used].ravel()
                for limit in (rule.low, rule.high)
            )
            expected = (_spread(rule.expected, grid) - shift)[used].ravel()
            first = site[surfaces[0]][used].ravel()
            yield Coupling(*surfaces, first, second[used].ravel(), low, high, expected, rule.penalty)

    def energy(self, depths: NDArray[np.integer]) -> int | None:
        """The total cost of `depths`, or None if they break a limit."""
        labels = (depths - self.per_site(self.origin)).astype(np.int64).ravel()
        low, high = self.label_bounds()
        if (labels < low).any() or (labels > high).any():
            return None
        total = self.costs.reshape(labels.size, -1)[np.arange(labels.size), labels].sum(dtype=np.int64)
        for pair in self.couplings():
            difference = labels[pair.second] - labels[pair.first]
            if pair.low is not None and (difference < pair.low).any():
                return None
            if pair.high is not None and (difference > pair.high).any():
                return None
            total += pair.penalty(difference - pair.expected).sum()
        return int(total)


def fold_region_costs(edge_costs: NDArray[np.integer], region_costs: NDArray[np.integer]) -> NDArray[np.int64]:
    """Edge costs that also charge for the regions between ordered surfaces, up to a constant.

    `region_costs` has one more leading entry than `edge_costs`: region `i` runs from surface `i - 1`,
    inclusive, down to surface `i`, exclusive.
    """
    preference = np.subtract(region_costs[:-1], region_costs[1:], dtype=np.int64)
    return edge_costs + np.cumsum(preference, axis=-1) - preference


def _spread(values: ArrayLike, shape: tuple[int, ...]) -> NDArray[np.int32]:
    return np.broadcast_to(np.asarray(values).astype(np.int32, casting="same_kind", copy=False), shape)
