"""What a registered raster tells its cube about the opening."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cohort_engine.segment.bmo.chords import find_ends
from cohort_engine.segment.bmo.cube import Points
from cohort_engine.segment.bmo.registration import Registration, register
from cohort_engine.segment.bmo.view import View
from cohort_engine.segment.opening import Contour

_NEAR_CENTRE_UM = 400.0  # A line further out meets the opening's edge at a glancing angle.


@dataclass(frozen=True)
class Partner:
    raster: View
    placed: Registration
    ends_mm: NDArray  # (line, 2): in the cube's `x_mm`. NaN where a line misses the disc.
    places_um: NDArray  # (2, line, 2): the same points, as a `Contour` places them.
    given: NDArray[np.bool_]

    @classmethod
    def of(cls, cube: View, raster: View, max_radius_um: float) -> "Partner | None":
        """None if the raster cannot be registered."""
        placed = register(cube, raster)
        if not (placed and placed.holds):
            return None
        ends, given_rows = find_ends(raster, max_radius_um)
        ascans = np.arange(raster.x_mm.shape[1])
        x = np.array([np.interp(at, ascans, line) for at, line in zip(ends, raster.x_mm, strict=True)])
        x, y = x + placed.shifts_mm[:, :1], raster.y_mm[:, [0, -1]] + placed.shifts_mm[:, 1:]
        places = 1000 * np.array([cube.y_mm[0, 0] - y, x - cube.x_mm[0, 0]])
        return cls(raster, placed, x, places, np.isfinite(given_rows))

    def anchors(self, contour: Contour | None, *, only_given: bool) -> Points:
        """The user's points if there are any; else the ends of the lines that pass near the centre."""
        use = self.given
        if not (use.any() or only_given):
            use = np.broadcast_to((self._from_centre_um(contour) <= _NEAR_CENTRE_UM)[:, None], use.shape)
        return Points(self.places_um[:, use], self.given[use])

    def describe(self, contour: Contour) -> tuple[dict[str, NDArray], dict[str, Any]]:
        """The transform, and the membrane on the central line: the one nearest the centre, however it was aimed."""
        shift_x, shift_y = self.placed.shifts_mm.mean(axis=0).tolist()
        attrs = {"raster_shift_x_mm": shift_x, "raster_shift_y_mm": shift_y, "raster_match": self.placed.texture}
        distance = self._from_centre_um(contour)
        if distance.min() > _NEAR_CENTRE_UM:
            return {}, attrs
        line = int(distance.argmin())
        left, right = np.sort(self.ends_mm[line]).tolist()
        membrane = self.raster.layers["rpe_bottom"].to_numpy()[line] / 1000
        section = np.array([self.raster.x_mm[line] + self.placed.shifts_mm[line, 0], membrane])
        attrs |= {"raster_central_line": line, "raster_bmo_left_mm": left, "raster_bmo_right_mm": right}
        return {"raster_section_mm": section}, attrs

    def _from_centre_um(self, contour: Contour | None) -> NDArray:
        """Of each line; infinite if it has no opening. With no contour, the widest opening marks the centre."""
        across, widths = self.places_um[0, :, 0], np.nan_to_num(np.ptp(self.ends_mm, axis=1))
        centre = contour.centre_um[0] if contour else across[widths.argmax()]
        return np.where(widths > 0, np.abs(across - centre), np.inf)
