"""Figures of how well the image supports the surfaces, for quality control."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from cohort_engine.device import to_host
from cohort_engine.segment.given import Surfaces
from cohort_engine.segment.grid import Grid
from cohort_engine.segment.volume import Volume

_FAINTEST_ILM = 0.08
_FAINTEST_RNFL = 0.02
_LARGEST_STEP_UM = 45.0  # In the retina's thickness, beyond its local trend.
_WIDEST_SACCADE_UM = 750.0


def surface_figures(volume: Volume, surfaces: Surfaces, from_disc_um: NDArray) -> dict[str, float]:
    ilm, rnfl_bottom, membrane = (surfaces[name] for name in ("ilm", "rnfl_bottom", "rpe_bottom"))
    away = from_disc_um > 250
    rise = _edge_contrast(volume, ilm, away & (ilm > 0))
    fall = -_edge_contrast(volume, rnfl_bottom, away & (rnfl_bottom - ilm > 20))
    return {
        "qc_ilm_contrast": _median(rise),
        "qc_rnfl_contrast": _median(fall),
        "qc_ilm_unsupported_fraction": _share(rise < _FAINTEST_ILM),
        "qc_rnfl_unsupported_fraction": _share(fall < _FAINTEST_RNFL),
        "qc_broken_fraction": _broken_share(volume.grid, np.where(away, membrane - ilm, np.nan)),
    }


def motion_figures(volume: Volume, membrane_um: NDArray, shift_um: NDArray, layered: NDArray) -> dict[str, float]:
    if not volume.grid.is_cube or len(shift_um) < 4:
        return {}
    return {
        "qc_axial_jump_um": float(np.abs(np.diff(shift_um)).max()),
        "qc_saccade_um": _largest_saccade_um(volume, membrane_um, layered),
    }


def mean_where(values: NDArray, mask: NDArray[np.bool_]) -> float:
    return float(chosen.mean()) if (chosen := to_host(values)[to_host(mask)]).size else 0.0


def _edge_contrast(volume: Volume, surface_um: NDArray, where: NDArray) -> NDArray:
    """The rise in brightness across a surface, in each A-scan of `where` that has it."""
    seen, grid = np.isfinite(surface_um), volume.grid
    band = volume.band(np.nan_to_num(grid.fill(surface_um, seen)), (-12, 12), step_um=24, pitch_um=90)
    return band.grid.expand(band.values[..., 1] - band.values[..., 0])[seen & where]


def _broken_share(grid: Grid, thickness_um: NDArray) -> float:
    """A surface that leaps to another layer leaves a step in the thickness. This is the share of A-scans near one."""
    seen = np.isfinite(thickness_um)
    if not seen.any():
        return 0.0
    weight = grid.blur(seen, 120)
    trend = grid.blur(np.nan_to_num(thickness_um), 120) / np.maximum(weight, 1e-3)
    steps = (weight > 0.9) & (np.abs(thickness_um - trend) > _LARGEST_STEP_UM)
    return _share(grid.distance_um(steps)[seen] < 300)


def _largest_saccade_um(volume: Volume, membrane_um: NDArray, layered: NDArray) -> float:
    """The widest sideways break, from one B-scan to the next, in the pattern of the choroid and the shadows on it."""
    band = volume.band(membrane_um, (-20, 120), step_um=28, pitch_um=1)
    grid, n_ascans = band.grid, band.values.shape[1]
    along = Grid(grid.native_shape, (np.inf, grid.spacing_um[1]))
    pattern = to_host(along.blur(band.values, 15) - along.blur(band.values, 150)) * layered[..., None]
    # The cap keeps one dark vessel that runs along the B-scans from passing for a break.
    pattern = np.clip(pattern, -pattern.std(), pattern.std())
    pattern /= np.sqrt((pattern**2).sum(axis=(1, 2), keepdims=True)) + 1e-6
    reach = min(round(_WIDEST_SACCADE_UM / grid.spacing_um[1]), n_ascans - 1)
    size = fft.next_fast_len(n_ascans + reach, real=True)
    spectra = fft.rfft(pattern, size, axis=1)
    match = fft.irfft((spectra[1:] * spectra[:-1].conj()).sum(axis=-1), size)
    match = np.roll(match, reach, axis=1)[:, : 2 * reach + 1].round(3)
    lag_um = np.abs(np.arange(-reach, reach + 1)) * grid.spacing_um[1]
    gain = match.max(axis=1) - match[:, lag_um <= grid.spacing_um[0]].max(axis=1)
    # The fewer the A-scans, the better two B-scans can match by chance.
    chance = max(0.25, 3.6 / np.sqrt(n_ascans))
    return float((lag_um[match.argmax(axis=1)] * (gain > 0.2) * (match.max(axis=1) > chance)).max())


def _median(values: NDArray) -> float:
    return float(np.median(values)) if values.size else 0.0


def _share(flags: NDArray) -> float:
    return float(flags.mean()) if flags.size else 0.0
