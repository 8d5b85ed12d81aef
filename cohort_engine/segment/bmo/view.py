"""A scan as the search for its opening sees it: flattened on Bruch's membrane."""

from functools import cached_property

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cohort_engine.schema.layer_settings import SegmentSettings
from cohort_engine.segment.band import Band
from cohort_engine.segment.grid import Grid
from cohort_engine.segment.opening import absence
from cohort_engine.segment.volume import Volume

_LIT = 0.12  # Tissue this bright, beside the brightest layer's 1, would show a membrane if there were one.
_DOUBT_IN_THE_DARK = 0.85


class View:
    """Maps are `(bscan, ascan)`."""

    def __init__(self, scan: xr.Dataset, layers: xr.Dataset) -> None:
        self.scan, self.layers = scan, layers
        self.evidence = layers["membrane_evidence"].to_numpy()
        self.grid = Grid.of(self.evidence.shape, scan.attrs)
        self.x_mm, self.y_mm = scan["x_mm"].to_numpy().astype(float), scan["y_mm"].to_numpy().astype(float)
        self.shift_um = layers["axial_shift_um"].to_numpy()[:, None]
        self.seen = np.isfinite(layers["rpe_bottom"].to_numpy())

    @cached_property
    def volume(self) -> Volume:
        return Volume.of(self.scan, SegmentSettings())

    @cached_property
    def membrane_um(self) -> NDArray:
        """With axial motion removed, and gaps filled."""
        return np.nan_to_num(self.grid.fill(self.layers["rpe_bottom"].to_numpy() - self.shift_um, self.seen))

    @cached_property
    def _band(self) -> Band:
        return self.volume.band(self.membrane_um + self.shift_um, (-108, 108), step_um=8, pitch_um=0)

    def slab(self, start_um: float, stop_um: float) -> NDArray:
        """Mean brightness from `start_um` to `stop_um` below the membrane."""
        return self._band.slab(start_um, stop_um)

    @cached_property
    def epithelium(self) -> NDArray:
        """The en-face image of the pigment epithelium."""
        return self.slab(-26, -2)

    @cached_property
    def missing(self) -> NDArray:
        """From 1 where the membrane is surely absent to -1 where it is surely there. Darkness proves little."""
        missing = absence(self.evidence)
        light = self.grid.blur(self.slab(-110, 0), 60)
        is_vitreous = self.layers["ilm"].to_numpy() > self.membrane_um + self.shift_um - 110
        darkness = np.where(is_vitreous, 0, np.clip(1.5 - 1.5 * light / _LIT, 0, 1))
        return np.where(missing > 0, missing * (1 - _DOUBT_IN_THE_DARK * darkness), missing)
