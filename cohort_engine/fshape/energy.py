"""The terms of equation 10, with their exact gradients."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cohort_engine.fshape.deformation import Flow
from cohort_engine.fshape.shape import FShape, face_areas, face_normals, normals_gradient, share_among_corners
from cohort_engine.fshape.varifold import Patches, Target

# From deformed vertices and signal to a weighted energy and its gradients in both.
DataTerm = Callable[[NDArray, NDArray], tuple[float, NDArray, NDArray]]


class Energy(NamedTuple):
    total: float
    kinetic: float  # pᵀKp
    residual_norm2: float
    by_momenta: NDArray
    by_residual: NDArray
    by_vertices: NDArray  # These two are in the source, with the residual's norm held on a fixed mesh.
    by_signal: NDArray
    deformed: NDArray


@dataclass(frozen=True, eq=False)
class SignalNorm:
    """The L² norm on one mesh. Equation 6 takes face means and so has a null space; `lumped` has none."""

    faces: NDArray
    areas: NDArray
    lumped: bool = True

    @classmethod
    def on(cls, shape: FShape, *, lumped: bool = True) -> "SignalNorm":
        return cls(shape.faces, face_areas(shape.vertices, shape.faces), lumped)

    def squared(self, residual: NDArray) -> tuple[float, NDArray]:
        """The squared norm and its gradient."""
        if self.lumped:
            weighted = share_among_corners(self.faces, self.areas, residual.size) * residual
        else:
            weighted = share_among_corners(self.faces, self.areas * residual[self.faces].mean(axis=1), residual.size)
        return float(weighted @ residual), 2 * weighted

    def by_vertices(self, vertices: NDArray, residual: NDArray) -> NDArray:
        """The squared norm's gradient in the vertices of its mesh."""
        corners = residual[self.faces]
        density = (corners**2).mean(axis=1) if self.lumped else corners.mean(axis=1) ** 2
        by_normal = face_normals(vertices, self.faces) * (density / self.areas)[:, None]
        return normals_gradient(vertices, self.faces, by_normal)


@dataclass(frozen=True, eq=False)
class Transport:
    """The cost of carrying a source fshape by momenta and a residual, plus a data term where it lands.

    An eye's term has the template as source and a varifold distance as data. The whole of equation 10 has
    the hypertemplate as source and the sum of the eyes' terms as data.
    """

    source: FShape
    flow: Flow
    norm: SignalNorm
    gamma_deformation: float
    gamma_signal: float

    @property
    def _weights(self) -> tuple[float, float]:
        return 0.5 / self.gamma_deformation**2, 0.5 / self.gamma_signal**2

    def prior(self, kinetic: float, residual_norm2: float) -> float:
        """The energy without its data term."""
        kinetic_weight, signal_weight = self._weights
        return kinetic_weight * kinetic + signal_weight * residual_norm2

    def energy(self, momenta: NDArray, residual: NDArray, data: DataTerm) -> Energy:
        kinetic_weight, signal_weight = self._weights
        shot = self.flow.shoot(self.source.vertices, momenta)
        misfit, by_end, by_signal = data(shot.vertices, self.source.signal + residual)
        by_vertices, by_momenta = self.flow.pull_back(shot, by_end, kinetic_weight)
        norm2, by_residual = self.norm.squared(residual)
        total = self.prior(shot.kinetic, norm2) + misfit
        by_residual = signal_weight * by_residual + by_signal
        return Energy(total, shot.kinetic, norm2, by_momenta, by_residual, by_vertices, by_signal, shot.vertices)


def varifold_term(target: Target, patches: Patches, gamma_data: float) -> DataTerm:
    def term(vertices: NDArray, signal: NDArray) -> tuple[float, NDArray, NDArray]:
        distance2, by_vertices, by_signal = target.distance2(patches, vertices, signal)
        weight = 0.5 / gamma_data**2
        return weight * distance2, weight * by_vertices, np.multiply(weight, by_signal)

    return term
