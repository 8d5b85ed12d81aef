"""Where a raster's lines lie in its cube (Wang 2016, 5.2.2)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from cohort_engine.segment.bmo.view import View

_FURTHEST_MM = 1.5
_PLAY_MM = 0.06  # The eye moves between lines, so each may stray this far from its place in the group.
_LEAST_OVERLAP_MM = 2.5
_MOST_TURN_DEG = 2.0
_DETAIL_UM = (20.0, 200.0)
_LEAST_FORM, _LEAST_TEXTURE = 0.93, 0.25


class Registration(NamedTuple):
    shifts_mm: NDArray  # (line, 2): what to add to each line's x and y.
    form: float  # How alike their thickness profiles are; 1 if equal.
    texture: float  # The correlation of their vessels' shadows and choroid.

    @property
    def holds(self) -> bool:
        return self.form >= _LEAST_FORM and self.texture >= _LEAST_TEXTURE


def register(cube: View, raster: View) -> Registration | None:
    """The translation that best matches all lines at once. None if the scans cannot be compared."""
    x, y = cube.x_mm[0], cube.y_mm[:, 0]
    pitch = np.array([x[1] - x[0], y[1] - y[0]])
    turn = cube.scan.attrs.get("scan_rotation_deg", 0) - raster.scan.attrs.get("scan_rotation_deg", 0)
    is_parallel = abs(turn) <= _MOST_TURN_DEG and np.ptp(raster.y_mm, axis=1).max() <= _PLAY_MM
    if cube.scan.attrs["eye"] != raster.scan.attrs["eye"] or not (is_parallel and raster.seen.any()):
        return None
    dx, dy = (step * np.arange(-(n := round(_FURTHEST_MM / abs(step))), n + 1) for step in pitch)
    in_cube, in_raster = _features(cube), _features(raster)
    by_feature = np.zeros((len(raster.x_mm), len(in_cube), dy.size, dx.size))
    for line, (along, level) in enumerate(zip(raster.x_mm, raster.y_mm.mean(axis=1), strict=True)):
        rows = np.meshgrid((level + dy - y[0]) / pitch[1], np.arange(x.size), indexing="ij")
        order, least = np.argsort(along), _LEAST_OVERLAP_MM / abs(pitch[0])
        for feature, (own, other) in enumerate(zip(in_cube, in_raster, strict=True)):
            candidates = ndimage.map_coordinates(own, rows, order=1, cval=np.nan)
            shifted = np.interp(x - dx[:, None], along[order], other[line, order], np.nan, np.nan)
            by_feature[line, feature] = _likeness(candidates, shifted, least=least, same_scale=feature == 0)
    # Thickness profiles are all much alike, so small differences in their likeness count.
    by_line = by_feature[:, 1:].sum(axis=1) - 0.25 * np.log(1.002 - by_feature[:, 0])
    group = np.array(np.unravel_index(by_line.sum(axis=0).argmax(), by_line.shape[1:]))
    play = np.rint(_PLAY_MM / np.abs(pitch[::-1])).astype(int)
    low, high = np.maximum(group - play, 0), group + play + 1
    near = by_line[:, low[0] : high[0], low[1] : high[1]]
    places = [low + _peak(line) if np.ptp(line) else group for line in near]
    shifts = np.array([[dx[0] + column * pitch[0], dy[0] + row * pitch[1]] for row, column in places])
    matched = np.array([line[:, *np.rint(at).astype(int)] for line, at in zip(by_feature, places, strict=True)])
    matched = matched[matched.any(axis=1)]
    if not matched.size:
        return None
    return Registration(shifts, float(np.median(matched[:, 0])), float(np.median(matched[:, 1:].mean(axis=1))))


def _features(view: View) -> list[NDArray]:
    """Retinal thickness; and away from the disc, the fine detail of the epithelium and of the choroid."""
    thickness = (view.layers["rpe_bottom"] - view.layers["ilm"]).to_numpy().astype(float)
    outside = view.seen & (view.grid.distance_um(ndimage.binary_opening(view.missing > 0, np.ones((1, 15)))) > 150)

    def detail(values: NDArray) -> NDArray:
        fine, coarse = (ndimage.gaussian_filter1d(values, um / view.grid.spacing_um[1]) for um in _DETAIL_UM)
        return np.where(outside, fine - coarse, np.nan)

    return [thickness, detail(view.slab(-60, 0)), detail(view.slab(20, 110))]


def _likeness(first: NDArray, second: NDArray, *, least: float, same_scale: bool) -> NDArray:
    """Of every row of one with every row of the other, over the samples that both have. 0 if those are few.

    It is the correlation, or with `same_scale` the concordance, which a difference in size also lowers.
    """
    has_first, has_second = np.isfinite(first).astype(float), np.isfinite(second).T.astype(float)
    first, second = np.nan_to_num(first).astype(float), np.nan_to_num(second).T
    count = np.maximum(has_first @ has_second, 1)
    mean_first, mean_second = first @ has_second / count, has_first @ second / count
    spread_first = np.maximum(first**2 @ has_second / count - mean_first**2, 1e-12)
    spread_second = np.maximum(has_first @ second**2 / count - mean_second**2, 1e-12)
    if same_scale:
        scale = (spread_first + spread_second + (mean_first - mean_second) ** 2) / 2
    else:
        scale = np.sqrt(spread_first * spread_second)
    return np.where(count >= least, np.clip((first @ second / count - mean_first * mean_second) / scale, -1, 1), 0)


def _peak(scores: NDArray) -> NDArray:
    """The place of the highest score, between samples."""
    weight = np.exp((scores - scores.max()) / 0.1)
    return np.array(ndimage.center_of_mass(weight))
