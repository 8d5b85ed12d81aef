"""A layer's thickness anywhere: along the beam, or as the closest distance across it."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cohort_engine.measure.closest import closest_distance_um
from cohort_engine.measure.retina import Map, Retina
from cohort_engine.schema.disc import LAYERS

MAP_AXIS_MM = np.round(np.linspace(-3, 3, 151), 2)


class Thickness:
    def __init__(self, retina: Retina, layer: str) -> None:
        self.retina, self.layer = retina, layer
        self.top, bottom, _ = LAYERS[layer]
        self.axial = retina.map(np.maximum(retina.surfaces_um[bottom] - retina.surfaces_um[self.top], 0))

    @cached_property
    def _upper_surface(self) -> Map:
        return self.retina.ilm if self.top == "ilm" else self.retina.map(self.retina.surfaces_um[self.top])

    def closest_at(self, x: NDArray, y: NDArray) -> tuple[NDArray, NDArray]:
        """From the lower surface at each position to the nearest point of the upper one."""
        axial, measured = self.axial.at(x, y)
        lower = self._upper_surface.at(x, y)[0] + axial
        return np.minimum(closest_distance_um(self._upper_surface, x, y, lower), axial), measured

    def maps(self) -> dict[str, NDArray]:
        """On the grid that all scans share. Only the total thickness has a meaning within the opening."""
        nasal, superior = np.meshgrid(MAP_AXIS_MM, MAP_AXIS_MM)
        x, y = nasal + self.retina.centre_mm[0], superior + self.retina.centre_mm[1]
        axial, measured = self.axial.at(x, y)
        if self.layer != "trt":
            measured &= np.hypot(nasal, superior) > self.retina.bmo_radius_mm(np.arctan2(superior, nasal))
        closest = np.full(axial.shape, np.nan)
        closest[measured] = self.closest_at(x[measured], y[measured])[0]
        return {f"{self.layer}_um": np.where(measured, axial, np.nan), f"{self.layer}_closest_um": closest}
