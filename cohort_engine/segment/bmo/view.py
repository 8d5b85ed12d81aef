"""A scan as the search for its opening sees it: flattened on Bruch's membrane."""

from functools import cached_property

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cohort_engine.device import to_host
from cohort_engine.schema.layer_settings import SegmentSettings
from cohort_engine.segment.band import Band
from cohort_engine.segment.grid import Grid
from cohort_engine.segment.opening import Contour, trace_contour
from cohort_engine.segment.volume import Volume

_RIDGE = 0.3  # The least contrast of a membrane, as a share of its brightness.
_CLEAR_CONTRAST = 0.04
_BRIGHT = (0.35, 0.7)  # Over this range of light, finer tests of the layering take over.
_LAYERED = 0.62  # Of the scan's usual layering.
_THINNEST_RETINA_UM = 90.0


class View:
    """Maps are `(bscan, ascan)`."""

    def __init__(self, scan: xr.Dataset, layers: xr.Dataset, volume: Volume | None = None) -> None:
        self.scan, self.layers, self._volume = scan, layers, volume
        self.evidence = layers["membrane_evidence"].to_numpy()
        self.grid = Grid.of(self.evidence.shape, scan.attrs)
        self.shift_um = layers["axial_shift_um"].to_numpy()[:, None]
        self.seen = np.isfinite(layers["rpe_bottom"].to_numpy())

    @cached_property
    def x_mm(self) -> NDArray:
        return self.scan["x_mm"].to_numpy().astype(float)

    @cached_property
    def y_mm(self) -> NDArray:
        return self.scan["y_mm"].to_numpy().astype(float)

    @cached_property
    def volume(self) -> Volume:
        return self._volume or Volume.of(self.scan, SegmentSettings())

    @cached_property
    def rough_contour(self) -> Contour | None:
        return trace_contour(self.grid, self.evidence, max_radius_um=2000)

    @cached_property
    def membrane_um(self) -> NDArray:
        """With axial motion removed, and gaps filled."""
        return np.nan_to_num(self.grid.fill(self.layers["rpe_bottom"].to_numpy() - self.shift_um, self.seen))

    @cached_property
    def _band(self) -> Band:
        guide, pitch = self.membrane_um + self.shift_um, 25 if self.grid.is_cube else 10
        return self.volume.band(guide, (-270, 108), step_um=6, pitch_um=pitch)

    def slab(self, start_um: float, stop_um: float) -> NDArray:
        """Mean brightness from `start_um` to `stop_um` below the membrane."""
        return self._band.grid.expand(self._band.slab(start_um, stop_um))

    @cached_property
    def epithelium(self) -> NDArray:
        """The en-face image of the pigment epithelium."""
        return self.slab(-26, -2)

    @cached_property
    def missing(self) -> NDArray:
        """From 1 where the membrane is surely absent to -1 where it is surely there. Darkness proves little."""
        thickness = self.membrane_um + self.shift_um - self.layers["ilm"].to_numpy()
        is_vitreous, light = thickness < _THINNEST_RETINA_UM, self.grid.blur(self.slab(-60, 0), 60)
        faint = np.where(is_vitreous, 1, self._missing_in_shadow(light))
        # Bright sclera, lamina and border tissue pass the lenient test that a shadowed membrane needs.
        strict = np.where(is_vitreous, 1, np.clip((_LAYERED - self._layering()) / 0.3, -1, 1))
        trust = np.clip((light - _BRIGHT[0]) / (_BRIGHT[1] - _BRIGHT[0]), 0, 1)
        return np.where(np.isfinite(self.evidence), faint + trust * (strict - faint), 0)

    def _missing_in_shadow(self, light: NDArray) -> NDArray:
        """Linear in the ridge's contrast: so darkness averages to 0, and a very faint ridge adds up along a contour."""
        contrast = (self.slab(-55, -2) - self.slab(-105, -70) + self.epithelium - self.slab(6, 36)) / 2
        shortfall = _RIDGE * np.maximum(light - self.volume.noise, 0) - self.grid.blur(contrast, 25)
        return np.clip(shortfall / _CLEAR_CONTRAST, -1, 1)

    def _layering(self) -> NDArray:
        """About 1 where a sharp-edged bright band lies under a dark nuclear layer, itself under brighter tissue."""
        band = self._band.blurred(25)

        def within(values: NDArray, start_um: float, stop_um: float) -> NDArray:
            return values[..., slice(*np.searchsorted(band.levels_um, [start_um, stop_um]))]

        smooth = band.mean(-12, 12)
        epithelium, nuclear = within(smooth, -35, 0).max(axis=-1), within(smooth, -140, -60).min(axis=-1)
        valley = np.minimum(within(smooth, -270, -120).max(axis=-1), epithelium) - nuclear
        floor = -within(band.rise(6), -15, 15).min(axis=-1)
        epithelium, valley, floor = map(to_host, (epithelium, valley, floor))
        ridge = np.sqrt(np.maximum(epithelium - band.slab(-105, -70), 0) * np.maximum(floor, 0))
        cues = [band.grid.expand(cue / (np.maximum(epithelium, 0) + 0.2)) for cue in (valley, floor, ridge)]
        return np.mean([cue / max(np.percentile(cue[self.seen], 60), 0.02) for cue in cues], axis=0)
