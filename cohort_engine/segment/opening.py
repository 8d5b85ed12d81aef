"""Where the outer retina stops at the disc, from a map of the evidence for it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from cohort_engine.graphsearch import Penalty, Step, SurfaceProblem, find_surfaces
from cohort_engine.schema.geometry import polygon_centroid
from cohort_engine.segment.grid import Grid

_PRESENT = 0.36  # Of the scan's usual evidence.
_N_SPOKES = 72
_RADIAL_STEP_UM = 15.0
SMALLEST_RADIUS_UM = 300.0
SHORTEST_CHORD_UM = 350.0


class Contour(NamedTuple):
    """A closed outline. Positions are in µm from the first A-scan, as (across B-scans, along them)."""

    centre_um: NDArray
    radius_um: NDArray  # At even angles, from the B-scans' direction towards later B-scans.

    def points_um(self) -> NDArray:
        return self.centre_um[:, None] + self.radius_um * _directions(self.radius_um.size)

    def mask(self, grid: Grid) -> NDArray[np.bool_]:
        across, along = (np.indices(grid.native_shape).T * grid.spacing_um - self.centre_um).T
        spokes = np.linspace(0, 2 * np.pi, self.radius_um.size, endpoint=False)
        return np.hypot(across, along) < np.interp(np.arctan2(across, along), spokes, self.radius_um, period=2 * np.pi)


def absence(evidence: NDArray) -> NDArray[np.float32]:
    """From 1 where the outer retina is surely missing to -1 where it is surely there; 0 where unseen."""
    seen = np.isfinite(evidence)
    usual = max(float(np.percentile(evidence[seen], 60)), 0.2) if seen.any() else 1.0
    return np.nan_to_num(np.clip((_PRESENT - evidence / usual) / 0.3, -1, 1)).astype(np.float32)


def opening_mask(grid: Grid, evidence: NDArray) -> NDArray[np.bool_]:
    mask = np.zeros(grid.native_shape, bool)
    if grid.is_cube:
        contour = trace_contour(grid, evidence, max_radius_um=2000)
        return contour.mask(grid) if contour else mask
    for row, chord in zip(mask, find_chords(grid, evidence), strict=True):
        row[chord] = True
    return mask


def find_chords(grid: Grid, evidence: NDArray) -> list[slice]:
    """In each B-scan, the run of A-scans that most lacks outer retina. It is empty if none does."""
    chords = []
    position = np.linspace(-1, 1, evidence.shape[1])
    for score in absence(evidence):
        # The disc is near the middle; a gap at the far end is more likely lost signal.
        total = np.concatenate([[0], np.cumsum(np.where(score > 0, score * (1 - position**2), score / 2) - 0.02)])
        stop = int(np.argmax(total - np.minimum.accumulate(total)))
        start = int(np.argmin(total[: stop + 1]))
        is_opening = (stop - start) * grid.spacing_um[1] >= SHORTEST_CHORD_UM and not grid.closed
        chords.append(slice(start, stop) if is_opening else slice(0, 0))
    return chords


def trace_contour(grid: Grid, evidence: NDArray, *, max_radius_um: float) -> Contour | None:
    """The smooth closed curve that best parts absent from present, or None if nothing is missing."""
    missing = absence(evidence)
    across, along = np.meshgrid(*(np.linspace(-1, 1, size) for size in missing.shape), indexing="ij")
    blobs = grid.blur(missing + 1, 400) * (1 - 0.3 * (across**2 + along**2))
    contour = Contour(np.array(np.unravel_index(blobs.argmax(), blobs.shape)) * grid.spacing_um, np.zeros(_N_SPOKES))
    radii = np.arange(_RADIAL_STEP_UM / 2, max_radius_um, _RADIAL_STEP_UM)
    smallest = round(SMALLEST_RADIUS_UM / _RADIAL_STEP_UM)
    rules = [Step(0, 0, closed=True, penalty=Penalty.quadratic(25, reach=8))]
    for _ in range(3):
        centre = polygon_centroid(contour.points_um()) if contour.radius_um.any() else contour.centre_um
        places = centre[:, None, None] + _directions(3 * _N_SPOKES)[..., None] * radii
        polar = ndimage.map_coordinates(missing, (places.T / grid.spacing_um).T, order=1, cval=-0.5)
        polar = np.roll(polar, 1, axis=0).reshape(_N_SPOKES, 3, -1).mean(axis=1)
        costs = np.rint(-100 * np.cumsum(polar, axis=1)).astype(np.int32)
        labels = find_surfaces(SurfaceProblem(costs[None], rules, shallowest=smallest))[0]
        contour = Contour(centre, ndimage.gaussian_filter1d((labels + 1) * _RADIAL_STEP_UM, 1.5, mode="wrap"))
    return contour if missing[contour.mask(grid)].sum() > 0 and labels.mean() > 1.2 * smallest else None


def _directions(count: int) -> NDArray:
    angle = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return np.stack([np.sin(angle), np.cos(angle)])
