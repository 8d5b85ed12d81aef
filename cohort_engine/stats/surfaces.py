"""The two inner products on an atlas's template."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

# `fshape` loads Numba, which an analysis of columns should not wait for.
if TYPE_CHECKING:
    from cohort_engine.fshape import FShape


@dataclass(frozen=True)
class Metrics:
    """`<a, b>` is `a @ lower(b)`: L² on the template for residuals, and pᵀKq for momenta.

    Residuals are `(row, vertex)`, and momenta `(row, 3 * control)`, at the vertices `controls`.
    """

    template: "FShape"
    scales_mm: tuple[float, ...]
    controls: NDArray

    @cached_property
    def areas(self) -> NDArray:
        from cohort_engine.fshape.shape import face_areas, share_among_corners

        vertices, faces = self.template.vertices, self.template.faces
        return share_among_corners(faces, face_areas(vertices, faces), len(vertices))

    def lower(self, kind: str, values: NDArray) -> NDArray:
        if kind == "residuals":
            return values * self.areas
        return self.velocities(values, self.controls).reshape(len(values), -1)

    def velocities(self, momenta: NDArray, at: NDArray | slice = slice(None)) -> NDArray:
        """The fields that momenta generate, `(row, vertex, 3)`."""
        from cohort_engine.fshape.deformation import kernel_matrix

        vertices = self.template.vertices
        kernel = kernel_matrix(vertices[self.controls], vertices[at], self.scales_mm)
        return np.tensordot(momenta.reshape(len(momenta), -1, 3), kernel, (1, 0)).swapaxes(1, 2)

    def inner_products(self, kind: str, first: NDArray, second: NDArray) -> NDArray:
        return masked(first) @ self.lower(kind, masked(second)).T


def masked(values: NDArray) -> NDArray:
    """A vertex that was not covered adds nothing to an inner product."""
    return np.nan_to_num(values.astype(float))
