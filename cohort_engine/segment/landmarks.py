"""The BMO points that a user gives for a B-scan, and how they bind Bruch's membrane."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cohort_engine.schema.errors import ScanError
from cohort_engine.segment.anchors import Pins, given_bmo
from cohort_engine.segment.band import Band
from cohort_engine.segment.bmo.cube import Points, first_guess
from cohort_engine.segment.grid import Grid
from cohort_engine.segment.opening import opening_mask, trace_contour

_PULL_UM = 60.0  # How far along the B-scan a point draws the search.
_EASE_UM = 150.0  # Over which the membrane bends to meet a point exactly.


@dataclass(frozen=True)
class Landmarks:
    grid: Grid
    points: dict[int, NDArray]  # For each B-scan that has one or two, from the left: (A-scans, depths in µm).
    rim: Pins | None = None  # A cube's points, which belong to one contour.

    @classmethod
    def of(cls, scan: xr.Dataset, grid: Grid) -> "Landmarks":
        """A circle does not cross the disc, so it has none."""
        if not (given := given_bmo(scan)).size or grid.closed:
            return cls(grid, {})
        if grid.is_cube:
            return cls(grid, {}, Pins.of("bmo", given, grid, scan.attrs["spacing_z_um"]))
        bscans = np.rint(given[0]).astype(int)
        places = np.array([given[1], (given[2] + 0.5) * scan.attrs["spacing_z_um"]])
        points = {}
        for bscan in np.unique(bscans).tolist():
            pair = places[:, bscans == bscan]
            if pair.shape[1] > 2 or (pair.shape[1] == 2 and np.ptp(pair[0]) < 1):
                raise ScanError(
                    f"B-scan {bscan} has {pair.shape[1]} BMO point(s) in {np.unique(pair[0].round()).size} A-scan(s). "
                    "Give a B-scan at most two, one on each side of the disc."
                )
            points[bscan] = pair[:, np.argsort(pair[0])]
        return cls(grid, points)

    def opening(self, evidence: NDArray) -> NDArray[np.bool_]:
        """Where the evidence for the membrane stops, or the points say that it does."""
        if not self.rim:
            return self.between(opening_mask(self.grid, evidence))
        points = Points((np.transpose(self.rim.at) * self.grid.spacing_um).T, np.ones(self.rim.depth_um.size, bool))
        contour = first_guess(trace_contour(self.grid, evidence, max_radius_um=2000), points)
        return points.bend(contour).mask(self.grid) if contour else np.zeros(evidence.shape, bool)

    def between(self, found: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """The A-scans between the points. A lone point replaces the nearer end of what was `found`."""
        opening, ascan = found.copy(), np.arange(found.shape[1])
        for bscan, (ends, _) in self.points.items():
            if len(ends) == 1 and found[bscan].any():
                own = ascan[found[bscan]][[0, -1]] + [-1, 1]
                ends = np.sort([ends[0], own[np.abs(own - ends[0]).argmax()]])
            left, right = ends[[0, -1]]
            opening[bscan] = (ascan > left) & (ascan < right)
        return opening

    def bind(self, band: Band, reward: NDArray) -> NDArray:
        """No reward between the points, and a steep loss for missing either."""
        for bscan, (ascans, depths) in self.points.items():
            columns, column = (ascans + 0.5) / band.grid.bins[1] - 0.5, np.arange(reward.shape[1])
            reward[bscan][(column > columns[0]) & (column < columns[-1])] = 0
            for at, ascan, depth in zip(columns, ascans, depths, strict=True):
                near = np.abs(column - at) * band.grid.pitch_um[1] <= max(_PULL_UM, band.grid.pitch_um[1])
                offset = depth - np.interp(ascan, np.arange(band.guide_um.shape[1]), band.guide_um[bscan])
                reward[bscan][near] -= 0.03 * np.abs(band.offsets_um - offset)
        return reward

    def meet(self, membrane_um: NDArray) -> NDArray:
        """The membrane, eased so that it passes through the points."""
        if self.rim:
            return self.rim.meet(membrane_um, _EASE_UM)
        eased, ascan = membrane_um.copy(), np.arange(membrane_um.shape[1])
        for bscan, (ascans, depths) in self.points.items():
            miss = depths - np.interp(ascans, ascan, membrane_um[bscan])
            beyond_um = (ascan - np.clip(ascan, ascans[0], ascans[-1])) * self.grid.spacing_um[1]
            eased[bscan] += np.interp(ascan, ascans, miss) * np.exp(-((beyond_um / _EASE_UM) ** 2))
        return eased
