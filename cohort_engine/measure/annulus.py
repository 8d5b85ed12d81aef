"""A surface around the disc, with a thickness on it, ready to become an fshape."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, spatial

from cohort_engine.measure.closest import closest_distance_um
from cohort_engine.measure.retina import Map, Retina, Unmeasurable
from cohort_engine.schema.atlas_settings import AtlasSettings
from cohort_engine.schema.geometry import fit_plane
from cohort_engine.schema.layers import SURFACES

_LEAST_COVERAGE = 0.8
_LEAST_WIDTH_MM = 0.3
_SMOOTHING_MM = 0.04  # About half the mesh's spacing, so that vessels do not alias.


class Annulus(NamedTuple):
    """Samples `(ring, spoke)` in mm. The opening that aligns them is centred on the origin in z = 0; z is anterior."""

    points: NDArray
    thickness: NDArray
    covered: NDArray[np.bool_]


def sample_annulus(retina: Retina, settings: AtlasSettings) -> Annulus:
    angle = np.linspace(0, 2 * np.pi, settings.spokes, endpoint=False)
    inner = retina.bmo_ellipse.radius(angle) + settings.bmo_margin_mm
    outer = (
        _to_frame(retina, angle) if settings.outer_edge == "frame" else np.full_like(inner, settings.outer_radius_mm)
    )
    if (outer - inner).min() < _LEAST_WIDTH_MM:
        raise Unmeasurable("the BMO nearly reaches the outer edge of the atlas's region")
    x, y = retina.around_centre(np.linspace(inner, outer, settings.rings), angle)

    names = settings.surface, settings.thickness_to
    own, other = (retina.surfaces_um[name] for name in names)
    covered = Map(retina, own, np.isfinite(own + other)).at(x, y)[1]
    if covered.mean() < _LEAST_COVERAGE:
        raise Unmeasurable(f"only {covered.mean():.0%} of the atlas's region was measured")

    # Gaps are filled about the eye's tilt and curve. A level fill would bend the surface, and drive the momenta.
    trend = _fit_trend(retina, own)
    on_grid = trend(*np.meshgrid(retina.x_mm, retina.y_mm))
    surface, facing = (_smoothed(retina, values - on_grid) for values in (own, other))
    detail = surface.at(x, y)[0]
    points = np.stack([x, y, -(detail + trend(x, y)) / 1000], axis=-1)

    within = np.clip(x, *retina.x_mm[[0, -1]]), np.clip(y, *retina.y_mm[[0, -1]])
    closest = closest_distance_um(replace(facing, values=facing.values + on_grid), *within, detail + trend(*within))
    axial = (detail - facing.at(x, y)[0]) * np.sign(SURFACES.index(names[0]) - SURFACES.index(names[1]))
    thickness = np.minimum(closest, np.maximum(axial, 0)) / 1000
    return Annulus(_align(retina, points, settings.alignment), thickness, covered)


def _to_frame(retina: Retina, angle: NDArray) -> NDArray:
    """How far each spoke runs before it leaves the scan."""
    reaches = []
    for axis, centre, heading in zip((retina.x_mm, retina.y_mm), retina.centre_mm, (np.cos, np.sin), strict=True):
        room = np.where(heading(angle) > 0, axis[-1] - centre, centre - axis[0])
        reaches.append(room / np.maximum(np.abs(heading(angle)), 1e-9))
    return np.minimum(*reaches)


def _fit_trend(retina: Retina, depth_um: NDArray) -> Callable[[NDArray, NDArray], NDArray]:
    """A tilted bowl, fitted to the outer half of the scan, which a swollen disc does not reach."""

    def terms(x: NDArray, y: NDArray) -> NDArray:
        x, y = x - retina.centre_mm[0], y - retina.centre_mm[1]
        return np.stack([np.ones_like(x), x, y, x**2 + y**2], axis=-1)

    known = np.isfinite(depth_um)
    design = terms(*(axis[known] for axis in np.meshgrid(retina.x_mm, retina.y_mm)))
    far = design[:, -1] >= np.median(design[:, -1])
    weights = np.linalg.lstsq(design[far], depth_um[known][far])[0]
    return lambda x, y: terms(x, y) @ weights


def _smoothed(retina: Retina, values: NDArray) -> Map:
    sigma = _SMOOTHING_MM / np.array([np.diff(retina.y_mm).mean(), np.diff(retina.x_mm).mean()])
    filled = retina.map(values)
    return replace(filled, values=ndimage.gaussian_filter(filled.values, sigma))


def _align(retina: Retina, points: NDArray, alignment: str) -> NDArray:
    """The rigid motion that takes an opening's best-fit plane to z = 0, without turning about the axis."""
    x, y, z = (points[0] - [*retina.centre_mm, 0]).T
    slope_x, slope_y, depth = retina.bmo_plane if alignment == "bmo" else fit_plane(x, y, -z)
    rotation = spatial.transform.Rotation.align_vectors([0, 0, 1], [slope_x, slope_y, 1])[0]
    return (points - [*retina.centre_mm, -depth]) @ rotation.as_matrix().T
