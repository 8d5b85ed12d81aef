"""A slab of image flattened on a guide surface: its filters, and the search for surfaces within it.

Arrays with a depth axis are on the image's device; maps and surfaces are on the host. A GPU must reach the CPU's
integer costs exactly, so code on the former keeps to + - * / sqrt, comparisons and `imaging`: no other sum, no `exp`.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cohort_engine.backend import imaging
from cohort_engine.device import to_host, xp
from cohort_engine.graphsearch import Penalty, Step, SurfaceProblem, find_surfaces
from cohort_engine.schema.layer_settings import SegmentSettings
from cohort_engine.segment.grid import Grid, gaussian_taps

_COST_UNITS = 400  # Integer cost of an edge from the noise floor to the brightest layer.


@dataclass(frozen=True)
class Band:
    values: NDArray[np.float32]  # (bscan, ascan, sample), on `grid`.
    grid: Grid
    guide_um: NDArray[np.float32]  # At every A-scan.
    levels_um: NDArray[np.float32]  # Of each sample below the guide, on the host.
    step_um: float
    settings: SegmentSettings

    @cached_property
    def offsets_um(self) -> NDArray[np.float32]:
        """The levels, beside the values."""
        return self.beside(self.levels_um)

    def beside(self, array: NDArray) -> NDArray:
        """An array on the device of the values."""
        return xp(self.values).asarray(array)

    def columns(self, native: NDArray) -> NDArray[np.float32]:
        """A map's mean in each column, ready to combine with the values."""
        return self.beside(self.grid.reduce(native)[..., None])

    def on_host(self) -> "Band":
        return replace(self, values=to_host(self.values))

    def blurred(self, sigma_um: float) -> "Band":
        return replace(self, values=self.grid.blur(self.values, sigma_um))

    def pooled(self, factor: int) -> "Band":
        """The mean of each block of `factor` by `factor` columns."""
        values = _pooled(_pooled(self.values, factor).swapaxes(0, 1), factor).swapaxes(0, 1)
        bins = self.grid.bins[0] * factor, self.grid.bins[1] * factor
        return replace(self, values=values, grid=replace(self.grid, bins=bins))

    def despeckled(self, strength: float) -> "Band":
        """Bounded-variation smoothing, which flattens steps lower than about `strength` and keeps the rest sharp."""
        return replace(self, values=imaging.bounded_variation(self.values, strength))

    def below(self, surface_um: NDArray) -> NDArray[np.float32]:
        """How far each sample lies below a surface."""
        return self.offsets_um - self.columns(surface_um - self.guide_um)

    def mean(self, start_um: float, stop_um: float) -> NDArray[np.float32]:
        """Mean brightness from `start_um` to `stop_um` below each sample."""
        reach = int(np.ceil(max(abs(start_um), abs(stop_um)) / self.step_um))
        taps = _slab_weights(np.arange(-reach, reach + 1) * self.step_um, self.step_um, start_um, stop_um)
        return imaging.correlate(self.values, taps, 2)

    def slab(self, start_um: float, stop_um: float) -> NDArray[np.float32]:
        """A map of mean brightness from `start_um` to `stop_um` below the guide."""
        weights = _slab_weights(self.levels_um, self.step_um, start_um, stop_um)
        return to_host(imaging.weighted_sum(self.values, weights))

    def rise(self, sigma_um: float) -> NDArray[np.float32]:
        """The height of the dark-to-bright step at each sample."""
        taps = gaussian_taps(sigma_um / self.step_um)
        taps *= np.arange(taps.size) - taps.size // 2
        return imaging.correlate(self.values, taps / taps[taps > 0].sum(), 2)

    def best_below(self, values: NDArray, gap_um: float) -> NDArray:
        """The largest of `values` that lies at least `gap_um` below each sample, or 0 at the band's end."""
        gap = max(round(gap_um / self.step_um), 1)
        best = np.zeros_like(values)
        best[..., :-gap] = imaging.running(np.maximum, values, upwards=True)[..., gap:]
        return best

    def obliquity(self, surface_um: NDArray) -> NDArray[np.float32]:
        """How many times thicker a layer along this surface is in an A-scan than it is across."""
        depth = self.grid.blur(self.grid.reduce(surface_um), 200)
        slope = np.diff(depth, axis=1, append=depth[:, -1:]) / self.grid.pitch_um[1]
        return self.beside(np.hypot(1, 0.85 * slope)[..., None])

    def search(self, reward: NDArray, stiffness: float, span_um: tuple[float, float] | None = None) -> NDArray:
        """The surface of greatest reward, between samples, in µm at every A-scan.

        `stiffness` is what a slope of 1 against the guide costs, beside `reward`.
        """
        span = np.array(span_um or self.levels_um[[0, -1]])
        first, last = np.rint((span - self.levels_um[0]) / self.step_um).astype(int)
        costs = to_host(np.rint(reward[None, ..., first : last + 1] * -_COST_UNITS).astype(np.int32))
        rules = []
        for axis in self.grid.axes:
            slope = self.step_um / self.grid.pitch_um[axis]
            weight = max(round(_COST_UNITS * self.settings.stiffness * stiffness * slope), 1)
            rules.append(Step(0, axis, closed=self.grid.closed, penalty=Penalty.linear(weight)))
        (at,) = find_surfaces(SurfaceProblem(costs, rules, first), solver=self.settings.solver)
        return self.guide_um + self.grid.expand(self.levels_um[0] + self.step_um * _between_samples(reward, at))

    def search_with_doubt(
        self,
        reward: NDArray,
        stiffness: float,
        nudge: float,
        reach_um: float,
        span_um: tuple[float, float] | None = None,
    ) -> tuple[NDArray, NDArray]:
        """The mean of the best surface and of those nudged up and down from it; and how far apart those two lie.

        A surface that the image settles does not move. One with a rival nearly as good leaps to it.
        """
        best = self.search(reward, stiffness, span_um)
        tilt = nudge * np.clip(self.below(best) / reach_um, -1, 1)
        shallow, deep = (self.search(reward + way * tilt, stiffness, span_um) for way in (-1, 1))
        return (shallow + best + deep) / 3, deep - shallow


def _pooled(values: NDArray, factor: int) -> NDArray:
    """Means of `factor` rows at a time. The last may be of fewer."""
    sums = np.zeros_like(values[::factor])
    for offset in reversed(range(factor)):
        rows = values[offset::factor]
        sums[: len(rows)] += rows
    sums[:-1] /= factor
    sums[-1] /= len(values) - factor * (len(sums) - 1)
    return sums


def _slab_weights(centres: NDArray, thickness: float, start: float, stop: float) -> NDArray:
    overlap = np.maximum(np.minimum(centres + thickness / 2, stop) - np.maximum(centres - thickness / 2, start), 0)
    return overlap / overlap.sum()


def _between_samples(reward: NDArray, sample: NDArray) -> NDArray:
    """The top of the parabola through the three rewards about each chosen sample."""
    around = np.clip(sample[..., None] + np.arange(-1, 2), 0, reward.shape[-1] - 1)
    before, at, after = np.moveaxis(to_host(np.take_along_axis(reward, xp(reward).asarray(around), -1)), -1, 0)
    return sample + np.clip((after - before) / (2 * np.maximum(2 * at - before - after, 0.01)), -0.5, 0.5)
