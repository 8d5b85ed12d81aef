"""The opening in a cube, and the edge of the shadow around it."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from cohort_engine.schema.geometry import polygon_centroid, polygon_radius
from cohort_engine.segment.bmo import outline
from cohort_engine.segment.bmo.outline import Anchors
from cohort_engine.segment.bmo.profiles import NORMAL_RADIUS_UM, depth_at_end_um, ending_cost_um, size_prior_um
from cohort_engine.segment.bmo.view import View
from cohort_engine.segment.opening import SMALLEST_RADIUS_UM, Contour

_ANGLES = np.linspace(0, 2 * np.pi, 72, endpoint=False)
_WIDEST_SHADOW_UM = 2800.0


class Points(NamedTuple):
    """BMO points in a cube, as a `Contour` places them, and whether the user gave each."""

    places_um: NDArray
    given: NDArray[np.bool_]

    def about(self, centre_um: NDArray) -> Anchors:
        across, along = self.places_um - centre_um[:, None]
        return Anchors(np.arctan2(across, along), np.hypot(across, along), self.given)

    def bend(self, contour: Contour) -> Contour:
        return Contour(contour.centre_um, self.about(contour.centre_um).bend(_ANGLES, contour.radius_um))


def trace_opening(view: View, points: Points, max_radius_um: float) -> Contour | None:
    contour = first_guess(view.rough_contour, points)
    if contour is None:
        return None

    def cost_um(centre: NDArray, radii: NDArray) -> NDArray:
        missing, epithelium = (_unwrap(view, values, centre, radii) for values in (view.missing, view.epithelium))
        from_image = ending_cost_um(missing, epithelium, outline.STEP_UM)
        return from_image + size_prior_um(radii) + points.about(centre).cost_um(_ANGLES, radii)

    for _ in range(2):
        centre = polygon_centroid(contour.points_um())
        guess, limits = _radii_about(contour, centre), (SMALLEST_RADIUS_UM, max_radius_um)
        contour = Contour(centre, outline.search(_ANGLES, guess, partial(cost_um, centre), limits))
    return points.bend(contour)


def trace_shadow(view: View, opening: Contour) -> Contour | None:
    """The swollen region: where the epithelium's image is nearer the disc's darkness than the periphery's light."""
    inside = opening.mask(view.grid)
    periphery = view.seen & (view.grid.distance_um(inside) > 1500)
    if not (inside.any() and periphery.any()):
        return None
    dark, light = np.median(view.epithelium[inside]), np.median(view.epithelium[periphery])
    shaded = np.where(view.seen, np.clip(((dark + light) / 2 - view.epithelium) / max(light - dark, 0.1), -1, 1), 0)
    shaded = np.where(inside, 0, 4 * shaded)

    def cost_um(radii: NDArray) -> NDArray:
        return -outline.STEP_UM * np.cumsum(_unwrap(view, shaded, opening.centre_um, radii), axis=1)

    radius = opening.radius_um + outline.OFFSETS_UM[-1]
    for _ in range(2):
        radius = outline.search(_ANGLES, radius, cost_um, (opening.radius_um, _WIDEST_SHADOW_UM))
    shadow = Contour(opening.centre_um, np.maximum(radius, opening.radius_um))
    return None if runs_off(view, shadow) else shadow


def depths_um(view: View, contour: Contour) -> NDArray:
    radii = contour.radius_um[:, None] + outline.OFFSETS_UM[outline.OFFSETS_UM >= 0]
    spokes = _unwrap(view, view.membrane_um, contour.centre_um, radii)
    return np.array([depth_at_end_um(spoke, 0, 1, outline.STEP_UM) for spoke in spokes])


def through(contour: Contour, depth_um: NDArray, places_um: NDArray, given_um: NDArray) -> NDArray:
    """The contour's depths, moved smoothly onto those given at a few places."""
    return outline.bend(_ANGLES, depth_um, np.arctan2(*(places_um - contour.centre_um[:, None])), given_um)


def index_of(view: View, contour: Contour) -> NDArray:
    """Its points as fractional B-scans and A-scans."""
    return contour.points_um() / np.array(view.grid.spacing_um)[:, None]


def runs_off(view: View, contour: Contour) -> bool:
    index = index_of(view, contour)
    last = np.array(view.grid.native_shape) - 1
    return bool(index.min() <= 0 or (index.max(axis=1) >= last).any())


def first_guess(rough: Contour | None, points: Points) -> Contour | None:
    """From the cube's own evidence, unless it shows no disc where the points lie."""
    if points.given.size < 2:
        return rough
    middle = points.places_um.mean(axis=1)
    if rough and np.hypot(*(middle - rough.centre_um)) < 1.5 * rough.radius_um.max():
        return rough
    return Contour(middle, np.full(_ANGLES.size, NORMAL_RADIUS_UM))


def _radii_about(contour: Contour, centre_um: NDArray) -> NDArray:
    return polygon_radius(contour.points_um()[::-1], centre_um[::-1], _ANGLES)


def _unwrap(view: View, values: NDArray, centre_um: NDArray, radii_um: NDArray) -> NDArray:
    """A map along the spokes, averaged over each one's wedge. Beyond the scan it keeps its last value."""
    angle = _ANGLES[:, None] + _ANGLES[1] * np.array([-1, 0, 1])[:, None, None] / 3
    (across, along), radii = view.grid.spacing_um, np.maximum(radii_um, 0)
    index = (centre_um[0] + radii * np.sin(angle)) / across, (centre_um[1] + radii * np.cos(angle)) / along
    return ndimage.map_coordinates(values, index, order=1, mode="nearest").mean(axis=0)
