"""Control points, and approximate inverse Hessians that make matching converge in tens of evaluations."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from cohort_engine.fshape.deformation import kernel_matrix
from cohort_engine.fshape.shape import FShape, face_areas, share_among_corners, vertex_normals
from cohort_engine.schema.atlas_settings import FshapeSettings

# The Gauss-Newton matrix holds only near a match. Undamped, it lets the mesh crumple to fit the data.
_MOMENTA_DAMPING, _SIGNAL_DAMPING = 10.0, 2.0


@lru_cache(maxsize=4)
def choose_controls(shape: FShape, count: int) -> NDArray[np.intp]:
    """Evenly spread vertices, each the furthest from those before it."""
    chosen, distance2 = [0], np.full(len(shape.vertices), np.inf)
    while len(chosen) < count:
        apart = shape.vertices - shape.vertices[chosen[-1]]
        distance2 = np.minimum(distance2, np.einsum("ij,ij->i", apart, apart))
        if distance2.max() == 0:
            break
        chosen.append(int(distance2.argmax()))
    return np.array(chosen)


@dataclass(frozen=True, eq=False)
class Preconditioner:
    """The damped Gauss-Newton matrix of a mesh matched to itself, inverted."""

    momenta_inverse: NDArray  # (axis, control, control)
    residual_diagonal: NDArray
    residual_modes: NDArray  # The inverse is the diagonal less `modes @ modes.T`.

    def momenta(self, gradient: NDArray) -> NDArray:
        return (self.momenta_inverse @ gradient.T[..., None])[..., 0].T

    def residual(self, gradient: NDArray) -> NDArray:
        return self.residual_diagonal * gradient - self.residual_modes @ (
            gradient.astype(np.float32) @ self.residual_modes
        )


@lru_cache(maxsize=6)
def preconditioner(shape: FShape, settings: FshapeSettings, sigma_g: float, sigma_f: float) -> Preconditioner:
    controls = choose_controls(shape, settings.control_points)
    points = (shape.vertices - shape.vertices[0]).astype(np.float32)
    area = share_among_corners(shape.faces, face_areas(shape.vertices, shape.faces), len(points))
    area = np.maximum(area, 1e-3 * area.mean())
    data_weight, identity = settings.gamma_data**-2, np.eye(len(controls))

    # The varifold resists moving along the normal, and sliding only at the mesh's edge.
    across = vertex_normals(shape) ** 2
    edge = np.sqrt(np.pi) * sigma_g * _boundary_lengths(shape)
    resistance = 2 * np.pi * area[:, None] * (across + 0.1) + edge[:, None] * (1 - across)
    reach = kernel_matrix(points, points[controls], settings.deformation_scales_mm).astype(np.float64)
    damping = (settings.gamma_deformation**-2 + _MOMENTA_DAMPING * data_weight) * (reach[controls] + 1e-3 * identity)
    weighted = (reach * np.sqrt(data_weight * weight)[:, None] for weight in resistance.T)
    momenta_inverse = np.stack([linalg.inv(damping + part.T @ part) for part in weighted])

    # The signal's Hessian is mass plus mass x Gaussian x mass; with a Nyström Gaussian, Woodbury inverts it.
    mass_weight = settings.gamma_signal**-2 + _SIGNAL_DAMPING * data_weight * (sigma_g / sigma_f) ** 2
    blur = kernel_matrix(points, points[controls], (sigma_g,)).astype(np.float64)
    rooted = blur * np.sqrt(area)[:, None]
    core = (blur[controls] + 1e-3 * identity) * mass_weight * sigma_f**2 / (2 * data_weight) + rooted.T @ rooted
    modes = linalg.solve_triangular(linalg.cholesky(core, lower=True), blur.T, lower=True).T / np.sqrt(mass_weight)
    return Preconditioner(momenta_inverse, 1 / (mass_weight * area), modes.astype(np.float32))


def _boundary_lengths(shape: FShape) -> NDArray:
    ends = np.sort(np.stack([shape.faces.ravel(), np.roll(shape.faces, 1, axis=1).ravel()]), axis=0)
    count = len(shape.vertices)
    edges, uses = np.unique(ends[0].astype(np.int64) * count + ends[1], return_counts=True)
    start, end = np.divmod(edges[uses == 1], count)
    half = np.linalg.norm(shape.vertices[start] - shape.vertices[end], axis=1) / 2
    return np.bincount(start, half, count) + np.bincount(end, half, count)
