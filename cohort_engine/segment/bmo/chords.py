"""The opening's two ends in each separate B-scan: of a line, a raster or a radial set."""

import numpy as np
from numpy.typing import NDArray

from cohort_engine.schema.errors import ScanError
from cohort_engine.schema.geometry import lines_crossing
from cohort_engine.segment.anchors import given_bmo
from cohort_engine.segment.bmo import outline
from cohort_engine.segment.bmo.estimators import clustered_mean, estimate_ends
from cohort_engine.segment.bmo.outline import Anchors
from cohort_engine.segment.bmo.profiles import NORMAL_RADIUS_UM, ending_cost_um, size_prior_um
from cohort_engine.segment.bmo.view import View
from cohort_engine.segment.opening import SHORTEST_CHORD_UM, SMALLEST_RADIUS_UM

_SIDES = (-1, 1)
_ESTIMATE_PULL, _ESTIMATE_REACH_UM = 0.1, 300.0
_LEAST_UNSEEN_UM = 450.0
_OFF_CENTRE_COST = 0.2  # A gap far from the middle of a B-scan is more likely lost signal.
_FEWEST_RADIALS = 4


def find_ends(view: View, max_radius_um: float) -> tuple[NDArray, NDArray]:
    """`(bscan, 2)` fractional A-scans, NaN where a B-scan misses the disc; and the rows of those the user gave."""
    rough = _rough_ends(view, max_radius_um)
    if view.scan.attrs["pattern"] == "radial" and len(rough) >= _FEWEST_RADIALS:
        given, rows = _assign_given(view, np.broadcast_to(_hub(view)[:, None], rough.shape))
        ends = _trace_radials(view, rough, given, max_radius_um)
    else:
        ends = _refine_lines(view, rough, max_radius_um)
        given, rows = _assign_given(view, ends)
    return np.where(np.isfinite(given), given, ends), rows


def _size_prior_um(view: View, radius_um: NDArray) -> NDArray:
    """A raster's outer lines cut the disc short, so a narrow chord is no surprise there."""
    is_raster = view.scan.attrs["pattern"] == "raster"
    return size_prior_um(np.maximum(radius_um, NORMAL_RADIUS_UM) if is_raster else radius_um)


def _rough_ends(view: View, max_radius_um: float) -> NDArray:
    """In each B-scan, the chord of plausible width that most lacks a membrane."""
    spacing, n_ascans = view.grid.spacing_um[1], view.grid.native_shape[1]
    edges_um = spacing * np.arange(n_ascans + 1)
    centre = np.arange(0, edges_um[-1], 2 * outline.STEP_UM)[:, None]
    radius = np.arange(SHORTEST_CHORD_UM / 2, max_radius_um, 2 * outline.STEP_UM)
    prior = 2 * _size_prior_um(view, radius) + _OFF_CENTRE_COST * np.abs(centre - edges_um[-1] / 2)
    ends = np.full((len(view.missing), 2), np.nan)
    for bscan, missing in enumerate(view.missing):
        total = np.append(0, spacing * np.cumsum(missing))
        gain = np.interp(centre + radius, edges_um, total) - np.interp(centre - radius, edges_um, total)
        at, size = np.unravel_index((gain - prior).argmax(), gain.shape)
        # Total shadow scores 0, and is as much a sign of a swollen disc as a gap is of any other.
        in_shadow = np.isfinite(view.evidence[bscan]) & (np.abs(edges_um[:-1] - centre[at]) < radius[size])
        if gain[at, size] + in_shadow.sum() * spacing / 2 >= _LEAST_UNSEEN_UM:
            ends[bscan] = (centre[at] + np.array(_SIDES) * radius[size]) / spacing - 0.5
    return ends


def _assign_given(view: View, ends: NDArray) -> tuple[NDArray, NDArray]:
    """The user's A-scans and rows, each under the end that it stands for."""
    assigned, points = np.full((2, *ends.shape), np.nan), given_bmo(view.scan)
    for bscan in np.unique(np.rint(points[0]).astype(int)):
        own = points[1:, np.rint(points[0]) == bscan]
        if own.shape[1] == 2:
            assigned[:, bscan] = own[:, own[0].argsort()]
        elif own.shape[1] == 1 and np.isfinite(ends[bscan]).all():
            assigned[:, bscan, int(own[0, 0] > ends[bscan].mean())] = own[:, 0]
        else:
            raise ScanError(
                f"B-scan {bscan} has {own.shape[1]} BMO point(s). Give two: one at each end of the opening."
            )
    return assigned[0], assigned[1]


def _costs_um(view: View, bscan: int, ascans: NDArray) -> NDArray:
    """Along fractional A-scans that run outwards in steps of `outline.STEP_UM`."""
    index = np.arange(view.grid.native_shape[1])
    missing, epithelium = (np.interp(ascans, index, values[bscan]) for values in (view.missing, view.epithelium))
    return ending_cost_um(missing, epithelium, outline.STEP_UM)


def _refine_lines(view: View, rough: NDArray, max_radius_um: float) -> NDArray:
    """Each end alone. The five estimates and the size prior decide where the image does not."""
    spacing, ends = view.grid.spacing_um[1], np.full(rough.shape, np.nan)
    centres = {bscan: float(chord.mean()) for bscan, chord in enumerate(rough) if np.isfinite(chord).all()}
    radii = np.arange(0, max_radius_um, outline.STEP_UM)
    prior = _size_prior_um(view, radii)
    for bscan, estimates in (estimate_ends(view, centres) if centres else {}).items():
        for end, side in enumerate(_SIDES):
            ascans = centres[bscan] + side * radii / spacing
            miss = np.nan_to_num(np.abs(ascans - clustered_mean(estimates[:, end])) * spacing)
            cost = _costs_um(view, bscan, ascans) + prior + _ESTIMATE_PULL * np.minimum(miss, _ESTIMATE_REACH_UM)
            ends[bscan, end] = ascans[cost.argmin()]
    ends[~(np.diff(ends)[:, 0] * spacing >= SHORTEST_CHORD_UM)] = np.nan
    return np.clip(ends, -0.5, view.grid.native_shape[1] - 0.5)


def _steps_mm(view: View) -> NDArray:
    """`(bscan, 2)`: from one A-scan to the next."""
    return np.column_stack([(axis[:, -1] - axis[:, 0]) / (axis.shape[1] - 1) for axis in (view.x_mm, view.y_mm)])


def _hub(view: View) -> NDArray:
    """The fractional A-scan of each radial at which they all cross."""
    starts, steps = np.column_stack([view.x_mm[:, 0], view.y_mm[:, 0]]), _steps_mm(view)
    crossing = lines_crossing(starts, steps)
    return ((crossing - starts) * steps).sum(axis=1) / (steps**2).sum(axis=1)


def _trace_radials(view: View, rough: NDArray, given: NDArray, max_radius_um: float) -> NDArray:
    """All ends at once, as one closed outline, so that a vessel's shadow in one radial is outvoted."""
    hub, steps = _hub(view), _steps_mm(view)
    bscans, sides = np.repeat(np.arange(len(hub)), 2), np.tile(_SIDES, len(hub))
    angle = np.arctan2(sides * steps[bscans, 1], sides * steps[bscans, 0])
    order = np.argsort(angle)
    bscans, sides, angle = bscans[order], sides[order], angle[order]
    um_per_ascan = 1000 * sides * np.hypot(*steps[bscans].T)
    guess, target = ((ends.ravel()[order] - hub[bscans]) * um_per_ascan for ends in (rough, given))
    is_given = np.isfinite(target)
    if (guess > 0).mean() < 0.5 and not is_given.any():
        return np.full(rough.shape, np.nan)
    anchors = Anchors(angle[is_given], target[is_given], is_given[is_given])

    def cost_um(radii: NDArray) -> NDArray:
        ascans = hub[bscans, None] + np.maximum(radii, 0) / um_per_ascan[:, None]
        from_image = np.array([_costs_um(view, bscan, at) for bscan, at in zip(bscans.tolist(), ascans, strict=True)])
        return from_image + size_prior_um(radii) + anchors.cost_um(angle, radii)

    radius = np.where(guess > 0, guess, NORMAL_RADIUS_UM)
    for _ in range(2):
        radius = outline.search(angle, radius, cost_um, (SMALLEST_RADIUS_UM / 3, max_radius_um))
    ends = np.empty(rough.size)
    ends[order] = hub[bscans] + anchors.bend(angle, radius) / um_per_ascan
    return ends.reshape(rough.shape)
