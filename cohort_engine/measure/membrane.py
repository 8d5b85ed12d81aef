"""The form of Bruch's membrane beside its opening: the shape models' landmarks, and its angle."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cohort_engine.measure.lines import Chord
from cohort_engine.measure.retina import Retina, Unmeasurable

SIDES = {"temporal": -1, "nasal": 1}
# How far each landmark lies from the opening. In 2D they run from temporal to nasal; in 3D, spoke by spoke.
_ALONG_LINE_MM, _ALONG_SPOKE_MM = np.linspace(0, 2.5, 10), np.linspace(0, 1.5, 8)
_SPOKES = np.radians(np.arange(0, 360, 10))
LANDMARK_DISTANCES_MM = {
    "2d": np.concatenate([_ALONG_LINE_MM[::-1], _ALONG_LINE_MM]),
    "3d": np.tile(_ALONG_SPOKE_MM, _SPOKES.size),
}

_PERIPHERY_MM = 2.2  # From the BMO's centre. Beyond it the membrane stands for the globe.
_LEAST_PERIPHERY_MM = 0.25
_LEAST_SEEN = 0.7
_SMOOTHING_MM = 0.08
_NEAR_MM, _FAR_MM = (0.0, 0.5), (1.5, 2.0)
_STEEPEST_LINE_DEG = 10.0


class Section(NamedTuple):
    """The membrane along a horizontal line through the disc."""

    nasal_mm: NDArray  # Rising, from the middle of the opening.
    depth_mm: NDArray
    half_width_mm: float
    globe_mm: NDArray | None = None  # The depth that it would have without bowing, if a cube tells.

    @classmethod
    def between(cls, nasal_mm: NDArray, depth_mm: NDArray, ends_mm: NDArray) -> "Section":
        order = np.argsort(nasal_mm)
        return cls(nasal_mm[order] - ends_mm.mean(), depth_mm[order], float(np.ptp(ends_mm)) / 2)

    @classmethod
    def of_lines(cls, chords: list[Chord], membrane_um: NDArray) -> "Section":
        """The horizontal B-scan with the widest opening."""
        level = [chord for chord in chords if abs(chord.direction[1]) <= np.sin(np.radians(_STEEPEST_LINE_DEG))]
        if not level:
            raise Unmeasurable("no horizontal B-scan crosses the disc")
        chord = min(level, key=lambda chord: (round(abs(chord.direction[1]), 2), -chord.width_mm))
        sign = np.sign(chord.direction[0])
        return cls.between(sign * chord.along_mm, membrane_um[chord.bscan] / 1000, sign * chord.ends_mm)

    @classmethod
    def of_cube(cls, retina: Retina) -> "Section":
        row = int(np.abs(retina.y_mm - retina.centre_mm[1]).argmin())
        ends = retina.centre_mm[0] + np.array([-1, 1]) * retina.bmo_radius_mm(np.array([np.pi, 0]))
        section = cls.between(retina.x_mm, retina.surfaces_um["rpe_bottom"][row] / 1000, ends)
        return section._replace(globe_mm=_globe_of_cube(retina)[row] / 1000)

    def angle_deg(self, side: str) -> float:
        """Between the membrane's last stretch and a stretch further out on the same side."""
        outward = SIDES[side] * self.nasal_mm - self.half_width_mm
        near, far = (np.arctan(_fit_line(outward, self.depth_mm, *span)[0]) for span in (_NEAR_MM, _FAR_MM))
        return float(np.degrees(near - far))

    def landmarks(self) -> NDArray:
        """`(20, 2)`: nasal and anterior, evenly spaced along the membrane."""
        globe = self.globe_mm
        if globe is None or not np.isfinite(globe).all():
            globe = _globe(self.nasal_mm, self.depth_mm[None], np.abs(self.nasal_mm)[None] > _PERIPHERY_MM)[0]
        halves, outward = [], np.linspace(0, _ALONG_LINE_MM[-1], 51)
        for sign in SIDES.values():
            height = _smoothed(sign * self.nasal_mm - self.half_width_mm, globe - self.depth_mm, outward)
            length = np.append(0, np.cumsum(np.hypot(np.diff(outward), np.diff(height))))
            x, z = (np.interp(_ALONG_LINE_MM, length, values) for values in (outward, height))
            halves.append(np.column_stack([sign * (self.half_width_mm + x), z])[::sign])
        return np.concatenate(halves)


def landmarks_3d(retina: Retina) -> NDArray:
    """`(288, 3)`: nasal, superior and anterior."""
    height = retina.map((_globe_of_cube(retina) - retina.surfaces_um["rpe_bottom"]) / 1000)
    outward, inner = np.arange(0, _ALONG_SPOKE_MM[-1] + 0.2, 0.025), retina.bmo_radius_mm(_SPOKES)[:, None]
    heights, seen = height.at(*retina.around_centre(inner + outward, _SPOKES[:, None]))
    z = np.array([_smoothed(outward, spoke, _ALONG_SPOKE_MM) for spoke in np.where(seen, heights, np.nan)])
    radius = inner + _ALONG_SPOKE_MM
    return np.stack([radius * np.cos(_SPOKES)[:, None], radius * np.sin(_SPOKES)[:, None], z], -1).reshape(-1, 3)


def _globe_of_cube(retina: Retina) -> NDArray:
    x, y = retina.x_mm - retina.centre_mm[0], retina.y_mm - retina.centre_mm[1]
    return _globe(x, retina.surfaces_um["rpe_bottom"], np.hypot(x, y[:, None]) > _PERIPHERY_MM)


def _globe(x: NDArray, depth: NDArray, periphery: NDArray) -> NDArray:
    """One parabola for all B-scans, with each one's own offset, which absorbs axial motion.

    The globe's apparent curve depends on the eye's length and on how far the camera stood from it.
    """
    weight = periphery & np.isfinite(depth)
    pitch = np.ptp(x) / (x.size - 1)
    if min(weight[:, side].sum(axis=1).max(initial=0) for side in (x < 0, x > 0)) * pitch < _LEAST_PERIPHERY_MM:
        raise Unmeasurable(f"the membrane is not seen {_PERIPHERY_MM} mm out on both sides of the disc")
    count = np.where(weight.any(axis=1), weight.sum(axis=1), np.nan)[:, None]

    def row_means(values: NDArray) -> NDArray:
        return np.where(weight, values, 0).sum(axis=1, keepdims=True) / count

    linear, square = x - row_means(x), x**2 - row_means(x**2)
    terms = np.column_stack([linear[weight], square[weight]])
    tilt, curve = np.linalg.lstsq(terms, (depth - row_means(depth))[weight])[0]
    return row_means(depth) + tilt * linear + curve * square


def _seen_within(outward: NDArray, values: NDArray, start: float, stop: float) -> NDArray[np.bool_]:
    seen = (outward >= start) & (outward <= stop) & np.isfinite(values)
    if seen.sum() < max(_LEAST_SEEN * (stop - start) * (outward.size - 1) / np.ptp(outward), 3):
        raise Unmeasurable("too little of Bruch's membrane is seen beside the disc")
    return seen


def _fit_line(outward: NDArray, values: NDArray, start: float, stop: float) -> NDArray:
    seen = _seen_within(outward, values, start, stop)
    return np.polyfit(outward[seen], values[seen], 1)


def _smoothed(outward: NDArray, values: NDArray, at: NDArray) -> NDArray:
    """Local straight-line fits. They widen where there are no samples, and so run on past a cube's edge."""
    _seen_within(outward, values, 0, at[-1])
    seen = (outward >= 0) & np.isfinite(values)
    offset, values = outward[seen] - at[:, None], values[seen]
    width = max(_SMOOTHING_MM, abs(outward[1] - outward[0])) + np.abs(offset).min(axis=1, keepdims=True)
    weight = np.exp(-0.5 * (offset / width) ** 2)
    weight /= weight.sum(axis=1, keepdims=True)
    middle = (weight * offset).sum(axis=1, keepdims=True)
    slope = (weight * (offset - middle)) @ values / ((weight * (offset - middle) ** 2).sum(axis=1) + 1e-12)
    return weight @ values - slope * middle[:, 0]
