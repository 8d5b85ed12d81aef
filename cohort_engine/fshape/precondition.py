"""Control points, and approximate inverse Hessians that make matching converge in tens of evaluations.

Each inverts the Gauss-Newton matrix of a mesh matched to itself. They are built on the host, and applied on the device.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from cohort_engine.device import to_device
from cohort_engine.fshape.deformation import kernel_matrix
from cohort_engine.fshape.shape import FShape, boundary_lengths, vertex_areas, vertex_normals
from cohort_engine.fshape.varifold import Metric
from cohort_engine.fshape.weights import Weights

# The Gauss-Newton matrix holds only near a match. Undamped, it lets the mesh crumple to fit the data.
_MOMENTA_DAMPING, _SIGNAL_DAMPING = 2.0, 1.0
_SLIDING = 0.04  # How much slopes and changes of area resist sliding, against moving along the normal.
_JITTER = 1e-3


@lru_cache(maxsize=4)
def choose_controls(shape: FShape, count: int) -> NDArray[np.intp]:
    """Evenly spread vertices, each the furthest from those before it."""
    chosen, distance2, axes = [0], np.full(len(shape.vertices), np.inf), shape.vertices.T.copy()
    while len(chosen) < count:
        distance2 = np.minimum(distance2, ((axes - axes[:, chosen[-1], None]) ** 2).sum(axis=0))
        if distance2.max() == 0:
            break
        chosen.append(int(distance2.argmax()))
    return np.array(chosen)


@dataclass(frozen=True, eq=False)
class MomentaInverse:
    matrices: NDArray  # (axis, control, control)

    @classmethod
    def of(
        cls, shape: FShape, controls: NDArray, scales: tuple[float, ...], sigma_g: float, weights: Weights
    ) -> "MomentaInverse":
        # The varifold resists moving along the normal, and sliding mostly at the mesh's edge.
        across, edge = vertex_normals(shape) ** 2, np.sqrt(np.pi) * sigma_g * boundary_lengths(shape)
        resistance = 2 * np.pi * vertex_areas(shape)[:, None] * (across + _SLIDING) + edge[:, None] * (1 - across)
        reach, data_weight = _reach(shape, controls, scales), weights.data**-2
        prior = weights.deformation**-2 + _MOMENTA_DAMPING * data_weight
        damping = prior * (reach[controls] + _JITTER * np.eye(len(controls)))
        weighted = (reach * np.sqrt(data_weight * weight)[:, None] for weight in resistance.T)
        return cls(to_device(np.stack([linalg.inv(damping + part.T @ part) for part in weighted])))

    def __call__(self, gradients: NDArray) -> NDArray:
        # One product for each eye, since a shared one would round differently in each batch.
        return (self.matrices @ gradients.swapaxes(1, 2).copy()[..., None])[..., 0].swapaxes(1, 2)


@dataclass(frozen=True, eq=False)
class ResidualInverse:
    """The Hessian is mass plus mass x Gaussian x mass. With a Nyström Gaussian, Woodbury's identity inverts it."""

    diagonal: NDArray
    modes: NDArray  # The inverse is the diagonal less `modes @ modes.T`.

    @classmethod
    def of(cls, shape: FShape, controls: NDArray, metric: Metric, weights: Weights) -> "ResidualInverse":
        area = vertex_areas(shape)
        area = np.maximum(area, 1e-3 * area.mean())
        data_weight = (weights.data * metric.sigma_f) ** -2
        mass_weight = weights.signal**-2 + _SIGNAL_DAMPING * data_weight * metric.sigma_g**2
        share = 2 * data_weight / mass_weight
        blur = _reach(shape, controls, (metric.sigma_g,))
        rooted = blur * np.sqrt(share * area)[:, None]
        core = linalg.cholesky(blur[controls] + _JITTER * np.eye(len(controls)) + rooted.T @ rooted, lower=True)
        modes = linalg.solve_triangular(core, blur.T, lower=True).T * np.sqrt(share / mass_weight)
        return cls(to_device(1 / (mass_weight * area)), to_device(modes.astype(np.float32, order="C")))

    def __call__(self, gradients: NDArray) -> NDArray:
        amounts = gradients.astype(np.float32)[:, None] @ self.modes
        return self.diagonal * gradients - (amounts @ self.modes.T)[:, 0]


def _reach(shape: FShape, controls: NDArray, scales: tuple[float, ...]) -> NDArray:
    points = (shape.vertices - shape.vertices[0]).astype(np.float32)
    return kernel_matrix(points, points[controls], scales).astype(np.float64)
