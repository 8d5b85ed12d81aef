"""Resampling and filtering of A-scans, on the device of the first argument. Depth is the last axis throughout.

Both devices give the same bits, so a scan's surfaces do not depend on which worker took it.
"""

import math
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from cohort_engine.backend.imaging import cpu, cuda
from cohort_engine.device import xp

_RUNNING = (np.add, np.maximum, np.minimum)


def to_ascans(image: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """`(bscan, depth, ascan)` as `(bscan, ascan, depth)`."""
    return _body(image).to_ascans(image)


def sample_band(
    ascans: NDArray[np.uint8], top: NDArray, *, step: float, n_samples: int, bins: tuple[int, int], outside: float
) -> NDArray[np.float32]:
    """Mean grey levels in `n_samples` slabs, each `step` rows thick, from row `top` of every A-scan down.

    Blocks of `bins` A-scans are then averaged, so a band that follows a layer is not blurred by its slope.
    Rows beyond the window count as `outside`. `top` is on the host.
    """
    arrays, top = xp(ascans), np.ascontiguousarray(top, np.float32)
    if not np.isfinite(top).all():
        raise ValueError("A band needs a finite depth at every A-scan.")
    grid = (-(-size // width) for size, width in zip(top.shape, bins, strict=True))
    band = arrays.zeros((*grid, n_samples), np.float32)
    ascans, top = arrays.ascontiguousarray(ascans), arrays.asarray(top)
    _body(ascans).sample_band(ascans, top, np.float32(step), bins, np.float32(outside), band)
    return band


def correlate(values: NDArray, taps: NDArray, axis: int) -> NDArray[np.float32]:
    """Filter along one axis with an odd number of taps, repeating the ends. `taps` is on the host."""
    folded = _as_float32(values).reshape(math.prod(values.shape[:axis]), values.shape[axis], -1)
    return _body(values).correlate(folded, np.ascontiguousarray(taps, np.float32)).reshape(values.shape)


def bounded_variation(values: NDArray, strength: float, *, iterations: int = 12) -> NDArray[np.float32]:
    """Rudin-Osher-Fatemi denoising of each B-scan: least `|u - values|² / 2 + strength * |grad u|`.

    The gradient's two parts are charged separately. It is solved by projected gradient steps on the dual.
    """
    return _body(values).bounded_variation(_as_float32(values), np.float32(strength), iterations)


def running(operation: np.ufunc, values: NDArray, *, upwards: bool = False) -> NDArray[np.float32]:
    """`np.add`, `np.maximum` or `np.minimum`, accumulated down each column of finite values, or up it.

    CuPy has no running extremes, and its running sum adds in another order.
    """
    lines = _as_float32(values).reshape(-1, values.shape[-1])
    return _body(values).running(lines, _RUNNING.index(operation), upwards).reshape(values.shape)


def weighted_sum(values: NDArray, weights: NDArray) -> NDArray[np.float32]:
    """Of each column, in a fixed order. `weights` is on the host."""
    lines = _as_float32(values).reshape(-1, values.shape[-1])
    return _body(values).weighted_sum(lines, np.ascontiguousarray(weights, np.float32)).reshape(values.shape[:-1])


def _as_float32(values: NDArray) -> NDArray[np.float32]:
    return xp(values).ascontiguousarray(values, np.float32)


def _body(array: NDArray) -> ModuleType:
    return cpu if xp(array) is np else cuda
