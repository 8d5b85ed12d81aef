"""The posterior RNFL surface around the disc, with its thickness, ready to become an fshape."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, spatial

from cohort_engine.measure.closest import closest_distance_um
from cohort_engine.measure.retina import Retina, Unmeasurable
from cohort_engine.schema.atlas_settings import AtlasSettings

_LEAST_COVERAGE = 0.8
_SMOOTHING_MM = 0.04  # About half the mesh's spacing, so that vessels do not alias.


class Annulus(NamedTuple):
    """Samples `(ring, spoke)` in mm. The BMO's centroid is the origin and its plane is z = 0; z is anterior."""

    points: NDArray
    thickness: NDArray
    covered: NDArray[np.bool_]


def sample_annulus(retina: Retina, settings: AtlasSettings) -> Annulus:
    """From a margin outside the BMO to one fixed radius, so that the scan's frame plays no part."""
    angle = np.linspace(0, 2 * np.pi, settings.spokes, endpoint=False)
    inner = retina.bmo_ellipse.radius(angle) + settings.bmo_margin_mm
    if inner.max() > settings.outer_radius_mm - 0.3:
        raise Unmeasurable("the BMO nearly reaches atlas.outer_radius_mm")
    x, y = retina.around_centre(np.linspace(inner, settings.outer_radius_mm, settings.rings), angle)

    sigma = _SMOOTHING_MM / np.array([np.diff(retina.y_mm).mean(), np.diff(retina.x_mm).mean()])
    ilm, bottom = (
        replace(surface, values=ndimage.gaussian_filter(surface.values, sigma))
        for surface in (retina.ilm, retina.map(retina.surfaces_um["rnfl_bottom"]))
    )
    (top, top_seen), (depth, bottom_seen) = ilm.at(x, y), bottom.at(x, y)
    covered = top_seen & bottom_seen
    if covered.mean() < _LEAST_COVERAGE:
        raise Unmeasurable(f"only {covered.mean():.0%} of the atlas's region was measured")
    points = np.stack([x, y, -depth / 1000], axis=-1)
    thickness = np.minimum(closest_distance_um(ilm, x, y, depth), np.maximum(depth - top, 0)) / 1000
    return Annulus(_level(retina, points), thickness, covered)


def _level(retina: Retina, points: NDArray) -> NDArray:
    """The rigid motion that takes the BMO's best-fit plane to z = 0, without turning about the axis."""
    slope_x, slope_y, depth = retina.bmo_plane
    rotation = spatial.transform.Rotation.align_vectors([0, 0, 1], [slope_x, slope_y, 1])[0]
    return (points - [*retina.centre_mm, -depth]) @ rotation.as_matrix().T
