"""The cost of ending the membrane at each place along lines that run outwards from the disc."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

NORMAL_RADIUS_UM = 760.0  # Of a circle of 1.8 mm², a usual BMO.
_PRIOR_REACH_UM = 400.0
_STRONGEST_PRIOR = 0.25  # Beside 1 for sure evidence, so that the prior decides only what the image leaves open.
_EDGE_SIGMA_UM = 25.0
_EDGE_WORTH_UM = 300.0
_BESIDE_UM = 120.0
_FIT_SPAN_UM = (50.0, 400.0)
_STEEPEST_DIVE_UM = 15.0


def ending_cost_um(missing: NDArray, epithelium: NDArray, step_um: float) -> NDArray:
    """In µm of contradicted evidence. The last axis runs outwards.

    It is least where the membrane is missing within and present without, and the epithelium steps up in brightness.
    """
    sigma = _EDGE_SIGMA_UM / step_um
    rise = ndimage.gaussian_filter1d(epithelium, sigma, order=1, mode="nearest") * sigma * np.sqrt(2 * np.pi)
    level = np.maximum(ndimage.gaussian_filter1d(epithelium, 2 * sigma, mode="nearest"), 0) + 0.3
    # Border tissue also ends in a step, but has no layered retina beside it.
    width = round(_BESIDE_UM / step_um)
    beyond = ndimage.uniform_filter1d(missing, width, mode="nearest", origin=-(width // 2))
    edge = np.maximum(rise, 0) / level * np.clip(0.5 - beyond, 0, 1)
    return -step_um * (np.cumsum(missing, axis=-1) - missing / 2) - _EDGE_WORTH_UM * edge


def size_prior_um(radius_um: NDArray) -> NDArray:
    """A Huber cost about the normal size."""
    excess, knee = np.abs(radius_um - NORMAL_RADIUS_UM), _STRONGEST_PRIOR * _PRIOR_REACH_UM
    return np.where(excess < knee, excess**2 / 2, knee * (excess - knee / 2)) / _PRIOR_REACH_UM


def depth_at_end_um(membrane_um: NDArray, end: float, side: int, spacing_um: float) -> float:
    """The membrane's depth at fractional A-scan `end`, unless its surface has strayed down the canal's wall."""
    ascans = np.arange(membrane_um.size)
    depth, outward = float(np.interp(end, ascans, membrane_um)), side * (ascans - end) * spacing_um
    near = (outward >= _FIT_SPAN_UM[0]) & (outward <= _FIT_SPAN_UM[1])
    if near.sum() < 3:
        return depth
    slope = np.median(np.diff(membrane_um[near]) / np.diff(outward[near]))
    return min(depth, float(np.median(membrane_um[near] - slope * outward[near])) + _STEEPEST_DIVE_UM)
