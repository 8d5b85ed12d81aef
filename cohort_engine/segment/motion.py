"""Axial eye motion between a cube's B-scans."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from cohort_engine.backend import imaging
from cohort_engine.device import to_host
from cohort_engine.segment.volume import Volume

_STEP_UM = 6.0
_LARGEST_JUMP_UM = 400.0


def align_bscans(volume: Volume) -> NDArray[np.float32]:
    """Shifts `(bscan, 1)` that make each B-scan overlay the one before. They take out true slope too."""
    n_bscans = len(volume.ascans)
    if not volume.grid.is_cube or n_bscans < 2:
        return np.zeros((n_bscans, 1), np.float32)
    n_samples, reach = int(volume.depth_um / _STEP_UM), int(_LARGEST_JUMP_UM / _STEP_UM)
    strips = imaging.sample_band(
        volume.ascans,
        np.zeros(volume.grid.native_shape),
        step=_STEP_UM / volume.row_um,
        n_samples=n_samples,
        bins=(1, volume.grid.binned(150).bins[1]),
        outside=volume.floor,
    )
    # Correlating edges, not brightness, keeps the window's ends from pulling towards no shift.
    edges = imaging.correlate(strips, np.array([-1, -2, 0, 2, 1]), 2)
    size = fft.next_fast_len(n_samples + reach + 2, real=True)
    spectra = np.fft.rfft(edges.astype(np.float64), size)
    match = np.roll(fft.irfft(to_host((spectra[1:] * spectra[:-1].conj()).sum(axis=1)), size), reach + 1, axis=1)
    peak = 1 + match[:, 1 : 2 * reach + 2].argmax(axis=1)
    before, at, after = (match[np.arange(n_bscans - 1), peak + side] for side in (-1, 0, 1))
    jump = peak - (reach + 1) + np.clip((after - before) / (2 * np.maximum(2 * at - before - after, 1)), -1, 1)
    # A blink matches nothing, and must not throw the later B-scans out of the window.
    jump[at <= 0.25 * np.median(at)] = 0
    shift = np.concatenate([[0], np.cumsum(jump)]) * _STEP_UM
    # Whole micrometres hide the last bits of a double-precision FFT, which differ between devices.
    return np.rint(shift - np.median(shift)).astype(np.float32)[:, None]


def axial_shift(membrane_um: NDArray, trusted: NDArray[np.bool_]) -> NDArray[np.float32]:
    """The motion of each B-scan: what the membrane does from one to the next, beyond tilt and curvature."""
    n_bscans = len(membrane_um)
    if n_bscans < 3:
        return np.zeros(n_bscans, np.float32)
    steps = np.ma.masked_array(np.diff(membrane_um, axis=0), ~(trusted[1:] & trusted[:-1]))
    course = np.concatenate([[0], np.cumsum(np.ma.filled(steps.mean(axis=1), 0))])
    position = np.linspace(-1, 1, n_bscans)
    globe = np.polynomial.Polynomial.fit(position, course, 2)
    return (course - globe(position)).astype(np.float32)
