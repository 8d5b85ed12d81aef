"""Turns layers into grey levels: reflectivity, attenuation, texture, a noise floor and speckle.

The display scale is logarithmic, so attenuation subtracts and speckle adds.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from cohort_engine.jit import helper, kernel
from cohort_engine.simulate.anatomy import OUTER_COMPLEX_UM, Layers

_NOISE_FLOOR = 42.0
_TEXTURE_SIZE = 64
# Grey level, grey lost for each µm, and texture amplitude.
_TISSUES = np.array(
    [
        (-60, 0.0, 0),  # vitreous
        (205, 0.125, 7),  # nerve fibres
        (128, 0.06, 3),  # ganglion cells
        (152, 0.06, 3),  # inner plexiform
        (104, 0.06, 3),  # inner nuclear
        (142, 0.06, 3),  # outer plexiform
        (90, 0.06, 2),  # outer nuclear
        (228, 0.0, 4),  # ellipsoid zone
        (158, 0.0, 4),  # outer segments
        (250, 0.0, 4),  # pigment epithelium
        (158, 0.17, 26),  # choroid
        (160, 0.3, 6),  # sclera
    ],
    np.float32,
)
_MIDDLE_FRACTIONS = (0.11, 0.29, 0.46, 0.61)
_VESSEL_LOSS_PER_UM = 0.62


def render(
    layers: Layers,
    x_mm: NDArray,
    y_mm: NDArray,
    offset_um: NDArray,
    *,
    n_rows: int,
    row_um: float,
    signal: float,
    speckle: float,
    texture_seed: int,
    rng: np.random.Generator,
) -> NDArray[np.uint8]:
    """An image `(bscan, depth, ascan)` of the layers, each A-scan moved down by `offset_um`."""
    tops = ((_tissue_tops(layers) + offset_um[..., None]) / row_um).astype(np.float32)
    vessel_top = (layers.ilm + offset_um + 12) / row_um
    vessel = np.stack([vessel_top, vessel_top + layers.vessel_um / row_um], -1).astype(np.float32)
    cell = np.stack([x_mm, y_mm], -1) * 1000 // 22 + texture_seed % np.array([61, 59])
    texture_column = (cell % _TEXTURE_SIZE @ [_TEXTURE_SIZE, 1]).astype(np.int64)
    # Light falls off towards the corners, and flickers a little from one A-scan to the next.
    gain = (signal - 1.1 * (x_mm**2 + y_mm**2) + rng.normal(0, 2.5, x_mm.shape)).astype(np.float32)
    grains = _speckle_pool() * np.float32(speckle)
    grain_start = rng.integers(grains.size - n_rows, size=x_mm.shape)
    image = np.empty((x_mm.shape[0], n_rows, x_mm.shape[1]), np.uint8)
    ascans, scratch = np.empty(image.shape[:0:-1], np.uint8), np.empty(n_rows, np.float32)
    for bscan in range(len(image)):
        anatomy = tops[bscan], vessel[bscan], texture_column[bscan], gain[bscan]
        _render_bscan(*anatomy, _texture(), grains, grain_start[bscan], np.float32(row_um), scratch, ascans)
        image[bscan] = ascans.T
    return image


def _tissue_tops(layers: Layers) -> NDArray:
    middle = [layers.rnfl_bottom + f * (layers.rpe_top - layers.rnfl_bottom) for f in (0, *_MIDDLE_FRACTIONS)]
    outer = [layers.rpe_top + f * OUTER_COMPLEX_UM for f in (0, 0.27, 0.52, 1)]
    below = np.stack([*middle, *outer, layers.choroid_bottom], -1)
    # In the opening, nerve fibres run down to the lamina and the other layers have no thickness.
    lamina = np.maximum(layers.rpe_bottom + 200 - 520 * layers.outside_mm, layers.ilm + 160)
    below = np.where(layers.outside_mm[..., None] > 0, below, lamina[..., None])
    return np.concatenate([layers.ilm[..., None], below], -1)


@cache
def _texture() -> NDArray[np.float32]:
    white = np.random.default_rng(0).normal(size=(_TEXTURE_SIZE, _TEXTURE_SIZE, 256))
    field = ndimage.gaussian_filter(white, (1.6, 1.6, 7), mode="wrap")
    return (field / field.std()).astype(np.float32).reshape(-1, 256)


@cache
def _speckle_pool() -> NDArray[np.float32]:
    """Log intensity of speckle with unit variance, correlated over the axial resolution."""
    grains = np.log(np.random.default_rng(0).gamma(3.0, size=1 << 20))
    grains = ndimage.gaussian_filter1d(grains, 0.8)
    return ((grains - grains.mean()) / grains.std()).astype(np.float32)


@helper
def _overlap(row: int, top: float, bottom: float) -> float:
    return max(min(row + 1, bottom) - max(row, top), 0)


@kernel
def _render_bscan(
    tops: NDArray,
    vessel: NDArray,
    texture_column: NDArray,
    gain: NDArray,
    texture: NDArray,
    grains: NDArray,
    grain_start: NDArray,
    row_um: np.float32,
    grey: NDArray,
    ascans: NDArray,
) -> None:
    n_rows, n_tissues = grey.size, len(_TISSUES)
    for ascan in range(len(ascans)):
        grey[:] = _NOISE_FLOOR
        pattern, membrane_row = texture[texture_column[ascan]], int(tops[ascan, -2])
        light = gain[ascan]
        for tissue in range(1, n_tissues):
            top = tops[ascan, tissue - 1]
            bottom = tops[ascan, tissue] if tissue < n_tissues - 1 else n_rows
            level, loss_per_um, roughness = _TISSUES[tissue, 0], _TISSUES[tissue, 1], _TISSUES[tissue, 2]
            for row in range(max(int(top), 0), min(int(bottom) + 1, n_rows)):
                share = _overlap(row, top, bottom)
                in_vessel = _overlap(row, vessel[ascan, 0], vessel[ascan, 1])
                above_floor = level + in_vessel * 0.6 * max(215 - level, 0) + light - _NOISE_FLOOR
                above_floor += roughness * pattern[(row - membrane_row) & 255]
                # Signal and noise add as intensities, which rounds off the approach to the floor.
                knee = max(above_floor + 40, 0) ** 2 / 160 if above_floor < 40 else above_floor
                grey[row] += share * knee
                light -= share * row_um * (loss_per_um + in_vessel * _VESSEL_LOSS_PER_UM)
                if level + light < 0 and tissue == n_tissues - 1:
                    break
        speckle, out = grains[grain_start[ascan] :], ascans[ascan]
        for row in range(n_rows):
            blurred = 0.3 * grey[max(row - 1, 0)] + 0.4 * grey[row] + 0.3 * grey[min(row + 1, n_rows - 1)]
            out[row] = min(max(blurred + speckle[row] * min(0.55 + 0.005 * blurred, 1.1) + 0.5, 0), 255)
