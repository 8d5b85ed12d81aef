"""Re-solves a surface through a reviewer's points, along the layer that they lie on."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from cohort_engine.schema.errors import ScanError
from cohort_engine.schema.layers import SURFACES
from cohort_engine.segment.anchors import Pins
from cohort_engine.segment.grid import FAR_UM
from cohort_engine.segment.spline import thin_plate
from cohort_engine.segment.tracing import trace_layer
from cohort_engine.segment.volume import Volume

_BRIGHTENS = {"ilm": 1, "rnfl_bottom": -1, "rpe_top": 1, "rpe_bottom": -1, "choroid_bottom": 1}
_SAME_LAYER_UM = 8.0
_REACH_UM = 1000.0
_TAPER_UM = 500.0
_SHOWN_UM = 300.0
_EASE_UM = 250.0


@dataclass(frozen=True)
class Steering:
    """A surface without points passes through every method unchanged."""

    volume: Volume
    pins: dict[str, Pins]
    _followed: dict[str, NDArray] = field(default_factory=dict)  # How surely `steer` found a layer, at each A-scan.

    def steer(self, name: str, surface_um: NDArray, motion_um: NDArray) -> NDArray:
        """`motion_um` is `(bscan, 1)`."""
        if name not in self.pins:
            return surface_um
        grid, pins = self.volume.grid, self.pins[name]
        traced, clarity = trace_layer(self.volume, pins, _BRIGHTENS[name], surface_um, motion_um)
        # The choroid's edge is the envelope of its vessels, not the wall of each.
        change = grid.blur(traced - surface_um, 120 if name == "choroid_bottom" else 0)
        pieces = grid.pieces(np.abs(change) > _SAME_LAYER_UM)
        pointed = np.setdiff1d(pieces[pins.at], [0])
        share = np.clip(1 - (pins.distance_um() - _REACH_UM) / _TAPER_UM, 0, 1)
        # A layer that rejoins the surface all round bounds the error. Otherwise nothing says how far it goes.
        share[np.isin(pieces, np.setdiff1d(pointed, pieces[grid.border()]))] = 1
        moved = np.isin(pieces, pointed)
        # A point on no edge, or on a speck, has no layer to follow. It only bends the surface.
        extent = np.where(moved, np.clip((grid.blur(moved, 80) - 0.25) / 0.25, 0, 1), 1)[pins.at]
        self._followed[name] = pins.spread(clarity * extent, grid)
        share *= np.minimum(2 * grid.blur(moved, 40), 1) * self._followed[name]
        return pins.meet(surface_um + share * change, _EASE_UM)

    def vouched(self, name: str, surface_um: NDArray, seen: NDArray, opening: NDArray, motion_um: NDArray) -> NDArray:
        """A steered surface, NaN unless seen or near a point. Where no layer shows, it is bridged to the points."""
        if name in self.pins and (gap := self.shown(name, opening) & ~seen).any():
            weight = seen.astype(np.float32)
            weight[self.pins[name].at] = 100
            plate = motion_um + thin_plate(self.volume.grid, surface_um - motion_um, weight, scale_um=120)
            bridged = surface_um + gap * (1 - self._followed[name]) * (plate - surface_um)
            surface_um, seen = self.meet(name, bridged), seen | gap
        return np.where(seen, surface_um, np.nan)

    def meet(self, name: str, surface_um: NDArray) -> NDArray:
        return self.pins[name].meet(surface_um, _EASE_UM) if name in self.pins else surface_um

    def shown(self, name: str, opening: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Where the points vouch for a surface that may not have been seen: about them, and between near ones."""
        if name not in self.pins:
            return np.zeros_like(opening)
        pins = self.pins[name]
        near = self.volume.grid.closing(pins.distance_um() <= _SHOWN_UM, _TAPER_UM)
        if name in ("ilm", "rpe_bottom"):
            return near
        # The other layers end at the opening, unless a point within it says otherwise.
        return near & (~opening | (pins.spread(opening[pins.at], pins.grid) > 0.5))

    def ordered(self, surfaces: dict[str, NDArray], opening: NDArray[np.bool_]) -> dict[str, NDArray]:
        """Where two surfaces cross, the one further from a point of its own gives way."""
        if not self.pins:
            return surfaces
        depth, level = np.stack([surfaces[name] for name in SURFACES]), np.arange(len(SURFACES))[:, None, None]
        far = np.full(opening.shape, FAR_UM)
        distance = np.stack([self.pins[name].distance_um() if name in self.pins else far for name in SURFACES])
        for leader in np.argsort(distance, axis=0, kind="stable")[: len(self.pins), None]:
            lead = np.take_along_axis(depth, leader, 0)
            crossed = (depth - lead) * (level - leader) < 0
            is_cup = opening & (np.minimum(level, leader) == 0) & (np.maximum(level, leader) > 1)
            depth = np.where(crossed & ~is_cup & (np.take_along_axis(distance, leader, 0) < FAR_UM), lead, depth)
        surfaces = dict(zip(SURFACES, depth, strict=True))
        for name, pins in self.pins.items():
            for pin in np.flatnonzero(np.abs(surfaces[name][pins.at] - pins.depth_um) > self.volume.row_um):
                raise ScanError(
                    f"The {name} point at B-scan {pins.at[0][pin]} is on the wrong side of another surface's point "
                    f"in its A-scan. From the top, the order is {', '.join(SURFACES)}. Move or remove one of them."
                )
        return surfaces
