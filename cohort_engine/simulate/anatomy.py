"""An optic nerve head as smooth functions of fundus position.

Positions are in mm from the centre of Bruch's membrane opening (BMO): x nasal, y superior. Depths and
thicknesses are in µm, with depth growing away from the vitreous. Angles run from nasal towards superior.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

CIRCLE_RADIUS_MM = 1.73
OUTER_COMPLEX_UM = 62.0  # From the top of the ellipsoid zone to Bruch's membrane.


class Vessel(NamedTuple):
    angle: float
    bend_per_mm: float
    phase: float
    radius_um: float


class Bundle(NamedTuple):
    """A ridge in the nerve fibre layer, or with `height` below zero a defect."""

    angle: float
    width: float
    height: float


class Layers(NamedTuple):
    ilm: NDArray
    rnfl_bottom: NDArray
    rpe_top: NDArray
    rpe_bottom: NDArray
    choroid_bottom: NDArray
    outside_mm: NDArray  # Distance beyond the BMO; negative within it.
    vessel_um: NDArray  # The chord of any vessel that the A-scan crosses.


@dataclass(frozen=True)
class Eye:
    bmo_semi_axes_mm: tuple[float, float] = (0.72, 0.80)
    rnfl_um: float = 95.0  # Mean on the peripapillary circle, before swelling.
    bundles: tuple[Bundle, ...] = (Bundle(1.85, 0.42, 1.25), Bundle(-1.9, 0.40, 1.35))
    defects: tuple[Bundle, ...] = ()
    middle_um: float = 165.0  # Ganglion cell layer to outer nuclear layer, on the circle.
    periphery_um: float = -15.0  # What those layers gain by the edge of the scan.
    cup_depth_um: float = 420.0
    cup_ratio: float = 0.5
    rnfl_swelling_um: float = 0.0  # Both swellings are means on the circle.
    middle_swelling_um: float = 0.0
    swelling_radius_mm: float = 1.6
    deflection_um: float = 40.0  # Of the membrane at the disc; negative is towards the vitreous.
    curvature_um_per_mm2: float = 12.0
    choroid_um: float = 170.0
    vessels: tuple[Vessel, ...] = ()
    texture_seed: int = 0

    def bmo_radius_mm(self, angle: NDArray) -> NDArray:
        across, up = self.bmo_semi_axes_mm
        return across * up / np.hypot(up * np.cos(angle), across * np.sin(angle))

    def layers(self, x: NDArray, y: NDArray) -> Layers:
        radius, angle = np.hypot(x, y), np.arctan2(y, x)
        bmo_radius = self.bmo_radius_mm(angle)
        outside = radius - bmo_radius
        membrane = self.deflection_um * np.exp(-((radius / 1.4) ** 2)) - self.curvature_um_per_mm2 * radius**2
        swelling = self._swelling(x, y, radius)

        # Fibres crowd together towards the disc, where their pattern evens out.
        pattern = 1 + (self._fibre_pattern(angle, radius) - 1) * _smoothstep(radius / 1.3)
        crowding = CIRCLE_RADIUS_MM * (1 + (1.05 / CIRCLE_RADIUS_MM) ** 6) ** (1 / 6) / (radius**6 + 1.05**6) ** (1 / 6)
        rnfl = self.rnfl_um * pattern * crowding + self.rnfl_swelling_um * swelling
        middle = (
            self.middle_um
            - 7 * x  # Thicker towards the macula.
            + self.periphery_um * _smoothstep((radius - CIRCLE_RADIUS_MM) / 1.3)
            + self.middle_swelling_um * swelling
        )
        vessel = self._vessel_chords(angle, radius)
        cup = self.cup_depth_um * np.exp(-((radius / bmo_radius / self.cup_ratio) ** 3))
        rpe_top = membrane - OUTER_COMPLEX_UM
        rnfl_bottom = rpe_top - middle * _smoothstep(outside / 0.3)
        ilm = rpe_top - middle - rnfl - 0.06 * vessel + cup
        ilm = np.where(outside > 0, np.minimum(ilm, rnfl_bottom - 5), ilm)
        choroid = self.choroid_um * (0.45 + 0.55 * _smoothstep(outside / 1.0)) * (1 + 0.04 * y)
        return Layers(ilm, rnfl_bottom, rpe_top, membrane, membrane + choroid, outside, vessel)

    def _swelling(self, x: NDArray, y: NDArray, radius: NDArray) -> NDArray:
        """A dome that averages 1 on the circle, highest at the poles and lowest temporally."""
        dome = np.exp((CIRCLE_RADIUS_MM**3.5 - radius**3.5) / self.swelling_radius_mm**3.5)
        return dome * (1 + (0.16 * (y**2 - x**2) + 0.14 * x) / (radius**2 + 1))

    def _fibre_pattern(self, angle: NDArray, radius: NDArray) -> NDArray:
        """Relative thickness by angle, averaging 1 on the circle. Bundles arc towards the macula."""

        def profile(angle: NDArray, arc: NDArray | float) -> NDArray:
            def ridge(bundle: Bundle) -> NDArray:
                offset = angle - bundle.angle - np.sign(bundle.angle) * arc
                return bundle.height * np.exp((np.cos(offset) - 1) / bundle.width**2)

            pattern = 1 + sum(ridge(bundle) for bundle in self.bundles) + 0 * angle
            for defect in self.defects:
                pattern = pattern * (1 + ridge(defect))
            return pattern

        circle = np.linspace(-np.pi, np.pi, 360, endpoint=False)
        return profile(angle, 0.16 * (radius - CIRCLE_RADIUS_MM)) / profile(circle, 0.0).mean()

    def _vessel_chords(self, angle: NDArray, radius: NDArray) -> NDArray:
        chord = np.zeros_like(radius)
        for start, bend, phase, size in self.vessels:
            course = start + bend * radius + 0.05 * np.sin(3.1 * radius + phase)
            aside_um = 1000 * (radius + 0.05) * ((angle - course + np.pi) % (2 * np.pi) - np.pi)
            chord = np.maximum(chord, 2 * np.sqrt(np.maximum((size * (1.1 - 0.07 * radius)) ** 2 - aside_um**2, 0)))
        return chord


def _smoothstep(value: NDArray) -> NDArray:
    value = np.clip(value, 0, 1)
    return value * value * (3 - 2 * value)
