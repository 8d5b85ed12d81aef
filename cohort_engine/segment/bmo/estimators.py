"""Five rough estimates of the opening in one B-scan, which need no visible end to the membrane (Wang 2016, 5.3.2)."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, special

from cohort_engine.segment.bmo.view import View

_PITCH_UM, _ROW_UM = 18.0, 4.0
_WINDOW_UM = (270.0, 60.0)  # Of the texture measures, along the B-scan and in depth.
_COMPLEX_UM = (-60.0, 0.0)
_GREY_LEVELS = 16
_BACKGROUND_FACTOR = 1.55
_SMOOTHING_UM = 60.0
_RIPPLE = 0.1  # Of the steepest slope: a rise below this does not end a fall.
_FURTHEST_UM = 1600.0


def estimate_ends(view: View, centres: dict[int, float]) -> dict[int, NDArray]:
    """For each B-scan, `(5, 2)` left and right A-scans about the A-scan given as its centre. NaN if there is none."""
    volume, margin = view.volume, _WINDOW_UM[1] / 2
    span = _COMPLEX_UM[0] - margin, _COMPLEX_UM[1] + margin
    band = volume.band(view.membrane_um + view.shift_um, span, step_um=_ROW_UM, pitch_um=_PITCH_UM).on_host()
    grey = band.values * (volume.bright - volume.floor) + volume.floor
    rows = np.flatnonzero((band.offsets_um >= _COMPLEX_UM[0]) & (band.offsets_um <= _COMPLEX_UM[1]))
    window = round(_WINDOW_UM[0] / band.grid.pitch_um[1]) | 1, round(_WINDOW_UM[1] / _ROW_UM) | 1
    width, estimates = band.grid.bins[1], {}
    for bscan, centre in centres.items():
        image, middle = grey[bscan], (centre + 0.5) / width - 0.5
        mean = ndimage.uniform_filter(image, window)
        textures = (
            image[:, rows],
            ndimage.uniform_filter(np.where(image > _BACKGROUND_FACTOR * volume.floor, image, 0), (5, 3))[:, rows],
            (ndimage.uniform_filter(image**2, window) - mean**2)[:, rows],
            _entropy(image, window, rows[2::5]),  # Neighbouring windows all but coincide.
        )
        falls = [_falls(texture.mean(axis=1), middle, band.grid.pitch_um[1]) for texture in textures]
        estimates[bscan] = np.array([_ilm_peaks(view, bscan, centre), *((np.array(falls) + 0.5) * width - 0.5)])
    return estimates


def clustered_mean(candidates: NDArray) -> float:
    """The mean of the three that lie closest together."""
    ordered = np.sort(candidates[np.isfinite(candidates)])
    if ordered.size < 3:
        return np.nan
    start = int((ordered[2:] - ordered[:-2]).argmin())
    return float(ordered[start : start + 3].mean())


def _ilm_peaks(view: View, bscan: int, centre: float) -> list[float]:
    """The ILM's two humps, over the line that joins the membrane's ends. A single dome gives no estimate."""
    ilm, spacing = view.layers["ilm"].to_numpy()[bscan], view.grid.spacing_um[1]
    ascans, known = np.arange(ilm.size), np.isfinite(ilm)
    if not known.any():
        return [np.nan, np.nan]
    first, last = view.membrane_um[bscan, [0, -1]]
    height = np.linspace(first, last, ilm.size) - np.interp(ascans, ascans[known], ilm[known])
    peaks, prominences = _humps(ndimage.gaussian_filter1d(height, _SMOOTHING_UM / spacing), least=5)
    offsets = (peaks - centre) * spacing
    sides = [(side * offsets > 0) & (side * offsets < _FURTHEST_UM) for side in (-1, 1)]
    if not all(side.any() for side in sides):
        return [np.nan, np.nan]
    return [float(peaks[side][prominences[side].argmax()]) for side in sides]


def _humps(line: NDArray, least: float) -> tuple[NDArray, NDArray]:
    """Peaks and their prominences. Importing scipy.signal for this would add a fifth to every run's start-up."""

    def dip(onwards: NDArray) -> float:
        return onwards[0] - onwards[np.logical_and.accumulate(onwards <= onwards[0])].min()

    peaks = 1 + np.flatnonzero((line[1:-1] > line[:-2]) & (line[1:-1] >= line[2:]))
    prominences = np.array([min(dip(line[peak:]), dip(line[peak::-1])) for peak in peaks])
    return peaks[prominences >= least], prominences[prominences >= least]


def _falls(line: NDArray, centre: float, pitch_um: float) -> list[float]:
    """Coming in from each side, the foot of the longest unbroken fall before the centre."""
    smooth, ends = ndimage.gaussian_filter1d(line, _SMOOTHING_UM / pitch_um), []
    for side in (-1, 1):
        path = round(centre) + side * np.arange(round(_FURTHEST_UM / pitch_um), -1, -1)
        path = path[(path >= 0) & (path < line.size)]
        slope = np.diff(smooth[path])
        # A fall ends where it levels out, not only where the line turns up.
        falling = slope < -_RIPPLE * np.abs(slope).max(initial=0)
        total = np.cumsum(-slope * falling)
        fall = total - np.maximum.accumulate(np.where(falling, 0, total))
        ends.append(float(path[1 + fall.argmax()]) if falling.any() else np.nan)
    return ends


def _entropy(image: NDArray, window: tuple[int, int], rows: NDArray) -> NDArray:
    """Of grey-level co-occurrences in the windows centred on some rows: the greatest over three directions."""
    levels = np.clip(image * _GREY_LEVELS / 256, 0, _GREY_LEVELS - 1).astype(int)
    within = np.clip(rows[:, None] + np.arange(window[1]) - window[1] // 2, 0, image.shape[1] - 1)
    windows, entropies = np.arange(len(image) * rows.size).reshape(-1, rows.size, 1), []
    for sideways in (-1, 0, 1):
        kinds, pairs = np.unique(levels * _GREY_LEVELS + np.roll(levels, (sideways, 1), (0, 1)), return_inverse=True)
        counts = np.bincount((windows * kinds.size + pairs[:, within]).ravel(), minlength=windows.size * kinds.size)
        shares = ndimage.uniform_filter1d(counts.reshape(len(image), rows.size, -1) / window[1], window[0], axis=0)
        entropies.append(special.entr(np.maximum(shares, 0)).sum(axis=-1))
    return np.max(entropies, axis=0)
