"""The posterior RNFL surface around the disc, with its thickness, ready to become an fshape."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, spatial

from cohort_engine.measure.retina import Retina, Unmeasurable
from cohort_engine.schema.settings import AtlasSettings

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
    rim = retina.bmo_mm[:2] - retina.centre_mm[:, None]
    inner = _ellipse_radius(rim, angle) + settings.bmo_margin_mm
    if inner.max() > settings.outer_radius_mm - 0.3:
        raise Unmeasurable("the BMO nearly reaches atlas.outer_radius_mm")
    x, y = retina.around_centre(np.linspace(inner, settings.outer_radius_mm, settings.rings), angle)

    sigma = _SMOOTHING_MM / np.array([np.diff(retina.y_mm).mean(), np.diff(retina.x_mm).mean()])
    ilm, bottom = (
        np.where(np.isfinite(depth), ndimage.gaussian_filter(retina.filled(depth), sigma), np.nan) / 1000
        for depth in (retina.surfaces_um["ilm"], retina.surfaces_um["rnfl_bottom"])
    )
    (top, top_seen), (depth, bottom_seen) = retina.sample(ilm, x, y), retina.sample(bottom, x, y)
    covered = top_seen & bottom_seen
    if covered.mean() < _LEAST_COVERAGE:
        raise Unmeasurable(f"only {covered.mean():.0%} of the atlas's region was measured")
    points = np.stack([x, y, -depth], axis=-1)
    thickness = np.minimum(_closest_distance(retina, retina.filled(ilm), points), np.maximum(depth - top, 0))
    return Annulus(_level(retina, points), thickness, covered)


def _ellipse_radius(rim: NDArray, angle: NDArray) -> NDArray:
    def terms(x: NDArray, y: NDArray) -> NDArray:
        return np.column_stack([x * x, x * y, y * y])

    conic = np.linalg.lstsq(terms(*rim), np.ones(rim.shape[1]))[0]
    return np.maximum(terms(np.cos(angle), np.sin(angle)) @ conic, 1e-6) ** -0.5


def _closest_distance(retina: Retina, depth_mm: NDArray, points: NDArray) -> NDArray:
    """From each point to a surface: to the tangent plane at its nearest sample."""
    samples = np.stack([*np.meshgrid(retina.x_mm, retina.y_mm), -depth_mm], axis=-1).reshape(-1, 3)
    slope_y, slope_x = np.gradient(depth_mm, retina.y_mm, retina.x_mm)
    normals = np.stack([slope_x, slope_y, np.ones_like(depth_mm)], axis=-1).reshape(-1, 3)
    nearest = spatial.KDTree(samples, balanced_tree=False).query(points)[1]
    return np.abs(((samples[nearest] - points) * normals[nearest]).sum(axis=-1)) / np.linalg.norm(
        normals[nearest], axis=-1
    )


def _level(retina: Retina, points: NDArray) -> NDArray:
    """The rigid motion that takes the BMO's best-fit plane to z = 0, without turning about the axis."""
    x, y = retina.bmo_mm[:2] - retina.centre_mm[:, None]
    slope_x, slope_y, depth = np.linalg.lstsq(np.column_stack([x, y, np.ones_like(x)]), retina.bmo_mm[2])[0]
    rotation = spatial.transform.Rotation.align_vectors([0, 0, 1], [slope_x, slope_y, 1])[0]
    return (points - [*retina.centre_mm, -depth]) @ rotation.as_matrix().T
