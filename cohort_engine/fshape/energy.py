"""The terms of equation 10, with their exact gradients. Each array's first axis is the eye."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from numpy.typing import NDArray

from cohort_engine.device import to_device
from cohort_engine.fshape.deformation import Flow
from cohort_engine.fshape.mesh import Corners
from cohort_engine.fshape.shape import FShape, area_gradient, face_areas, vertex_areas
from cohort_engine.fshape.varifold import Patches, Targets
from cohort_engine.fshape.weights import Weights

# From deformed vertices and signal to a weighted energy and its gradients in both.
DataTerm = Callable[[NDArray, NDArray], tuple[NDArray, NDArray, NDArray]]


class Energy(NamedTuple):
    total: NDArray
    kinetic: NDArray  # pᵀKp
    residual_norm2: NDArray
    by_momenta: NDArray
    by_residual: NDArray
    by_vertices: NDArray  # These two are in the source, with the residual's norm held fixed; see `norm_gradient`.
    by_signal: NDArray
    deformed: NDArray


@dataclass(frozen=True, eq=False)
class SignalNorm:
    """The L² norm on one mesh. Equation 6 takes face means and so has a null space; a lumped norm has none."""

    areas: NDArray  # Of the vertices if it is lumped, or else of the faces.
    corners: Corners | None

    @classmethod
    def on(cls, shape: FShape, *, lumped: bool = True) -> "SignalNorm":
        if lumped:
            return cls(to_device(vertex_areas(shape)), None)
        return cls(to_device(face_areas(shape.vertices, shape.faces)), Corners(shape.faces.T, len(shape.vertices)))

    def squared(self, residuals: NDArray) -> tuple[NDArray, NDArray]:
        """The squared norms and their gradients."""
        if self.corners is None:
            weighted = self.areas * residuals
        else:
            shares = self.corners.gather(residuals).sum(axis=1, keepdims=True) * self.areas / 9
            weighted = self.corners.scatter(shares.repeat(3, axis=1))
        return (weighted * residuals).sum(axis=1), 2 * weighted


def norm_gradient(shape: FShape, residual: NDArray, *, lumped: bool) -> NDArray:
    """Of one residual's squared norm, in the vertices of its mesh. All are on the host."""
    corners = residual[shape.faces]
    return area_gradient(shape, (corners**2).mean(axis=1) if lumped else corners.mean(axis=1) ** 2)


@dataclass(frozen=True, eq=False)
class Transport:
    """The cost of carrying one source fshape by momenta and a residual, plus a data term where it lands.

    An eye's term has the template as source and a varifold distance as data. The whole of equation 10 has
    the hypertemplate as source and the sum of the eyes' terms as data.
    """

    vertices: NDArray
    signal: NDArray
    flow: Flow
    norm: SignalNorm
    weights: Weights

    def energy(self, momenta: NDArray, residuals: NDArray, data: DataTerm) -> Energy:
        kinetic_weight, signal_weight = 0.5 / self.weights.deformation**2, 0.5 / self.weights.signal**2
        shot = self.flow.shoot(self.vertices, momenta)
        misfit, by_end, by_signal = data(shot.vertices, self.signal + residuals)
        by_vertices, by_momenta = self.flow.pull_back(shot, by_end, kinetic_weight)
        norm2, by_residual = self.norm.squared(residuals)
        total = kinetic_weight * shot.kinetic + signal_weight * norm2 + misfit
        by_residual = signal_weight * by_residual + by_signal
        return Energy(total, shot.kinetic, norm2, by_momenta, by_residual, by_vertices, by_signal, shot.vertices)


def varifold_term(targets: Targets, patches: Patches, gamma_data: float) -> DataTerm:
    def term(vertices: NDArray, signal: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        distance2, by_vertices, by_signal = targets.distance2(patches, vertices, signal)
        weight = 0.5 / gamma_data**2
        return weight * distance2, weight * by_vertices, weight * by_signal

    return term
