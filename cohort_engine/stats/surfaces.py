"""Quantities on an atlas's template: its two inner products, and the sector means that they replace."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from cohort_engine.stats.subjects import ratio

# `fshape` loads Numba, which an analysis of columns should not wait for.
if TYPE_CHECKING:
    from cohort_engine.fshape import FShape

SECTOR_EDGES_MM = (0.25, 0.5, 1.0, 1.25)  # From the BMO.
_DIRECTIONS = ("N", "NS", "S", "TS", "T", "TI", "I", "NI")
SECTORS = tuple(f"{direction}{ring}" for ring in range(1, len(SECTOR_EDGES_MM)) for direction in _DIRECTIONS)
_SAMPLES_ACROSS_A_RING = 8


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


def sector_means(points: NDArray, thickness: NDArray, margin_mm: float) -> NDArray:
    """Mean thickness in each of `SECTORS`, NaN if under half is covered.

    `points` `(ring, spoke, 3)` start `margin_mm` outside the BMO, and their spokes turn evenly from nasal.
    """
    n_spokes, edges = thickness.shape[1], np.array(SECTOR_EDGES_MM)
    from_bmo = np.linalg.norm(points[..., :2] - points[0, :, :2], axis=-1) + margin_mm
    across = (np.arange(_SAMPLES_ACROSS_A_RING) + 0.5) / _SAMPLES_ACROSS_A_RING
    wanted = edges[:-1, None] + np.diff(edges)[:, None] * across
    samples = np.stack(
        [np.interp(wanted, *spoke, np.nan, np.nan) for spoke in zip(from_bmo.T, thickness.T, strict=True)]
    )
    radius = np.linalg.norm(points[0, :, :2], axis=-1)[:, None, None] - margin_mm + wanted
    # The share of each spoke's wedge that lies in each direction.
    turn = np.arange(n_spokes) / n_spokes - np.arange(len(_DIRECTIONS))[:, None] / len(_DIRECTIONS)
    overlap = np.clip((0.5 / len(_DIRECTIONS) - np.abs((turn + 0.5) % 1 - 0.5)) * n_spokes + 0.5, 0, 1)
    whole, seen, total = (
        overlap @ (radius * part).sum(axis=2) for part in (1, np.isfinite(samples), np.nan_to_num(samples))
    )
    return ratio(total, np.where(seen >= whole / 2, seen, 0)).T.ravel()
