"""The fvarifold distance (equation 9), which compares fshapes without any correspondence."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cohort_engine.backend import pairs
from cohort_engine.fshape.shape import FShape, face_normals, normals_gradient


class Metric(NamedTuple):
    sigma_g: float
    sigma_f: float
    normal_kernel: str = "binet"
    sigma_normal: float = 1.0
    dtype: type = np.float32

    @property
    def stretch(self) -> NDArray:
        """Scales (x, y, z, signal) so that their kernel is 2**-distance²."""
        return np.sqrt(pairs.LOG2_E) / np.array([self.sigma_g] * 3 + [self.sigma_f])


@dataclass(frozen=True, eq=False)
class Patches:
    """A mesh's faces, listed so that neighbours are together, and merged into patches of `size` faces.

    Merging is an approximation for scales much wider than a patch. With size 1 it is exact.
    """

    faces: NDArray
    averaging: sparse.csr_array  # From vertices to the patches' centres.
    summing: sparse.csr_array  # From faces' normals to the patches'.

    @classmethod
    def of(cls, shape: FShape, *, area: float = 0.0) -> "Patches":
        """Patches of up to about `area` mm²."""
        faces = shape.faces[_neighbourly_order(shape.vertices[shape.faces].mean(axis=1))]
        normals = face_normals(shape.vertices, faces)
        areas = np.linalg.norm(normals, axis=1) + 1e-300
        size = 2 ** int(np.log2(max(area / areas.mean(), 1)))
        face = np.arange(len(faces))
        patch = face // size
        share = areas / np.bincount(patch, areas)[patch] / 3
        layout = (patch[-1] + 1, len(shape.vertices))
        averaging = sparse.csr_array((np.repeat(share, 3), (np.repeat(patch, 3), faces.ravel())), layout)
        # Faces wound in opposite senses must not cancel.
        facing = np.where((normals * normals[patch * size]).sum(axis=1) < 0, -1.0, 1.0)
        return cls(faces, averaging, sparse.csr_array((facing, (patch, face))))

    def diracs(self, vertices: NDArray, signal: NDArray, metric: Metric, origin: NDArray) -> NDArray:
        """`(patch, 8)`: stretched centre and signal, unit normal, and area."""
        place = (self.averaging @ np.column_stack([vertices - origin, signal])) * metric.stretch
        normal = self.summing @ face_normals(vertices, self.faces)
        area = np.sqrt(np.einsum("ij,ij->i", normal, normal))[:, None]
        return np.concatenate([place, normal / np.maximum(area, 1e-300), area], axis=1, dtype=metric.dtype)


@dataclass(frozen=True, eq=False)
class Target:
    """An observed fshape, ready to be compared with many others."""

    diracs: NDArray
    metric: Metric
    origin: NDArray

    @classmethod
    def of(cls, shape: FShape, metric: Metric, *, patch_area: float = 0.0) -> "Target":
        origin = shape.vertices.mean(axis=0)
        diracs = Patches.of(shape, area=patch_area).diracs(shape.vertices, shape.signal, metric, origin)
        return cls(diracs, metric, origin)

    @cached_property
    def norm2(self) -> float:
        return float(self.diracs[:, 7] @ self._sums(self.diracs, self.diracs)[:, 7])

    def distance2(self, patches: Patches, vertices: NDArray, signal: NDArray) -> tuple[float, NDArray, NDArray]:
        """The squared distance to a mesh, and its gradients in that mesh's vertices and signal."""
        diracs = patches.diracs(vertices, signal, self.metric, self.origin)
        own, cross = self._sums(diracs, diracs), self._sums(diracs, self.diracs)
        unit, area = diracs[:, 4:7], diracs[:, 7]
        distance2 = float(area @ (own[:, 7] - 2 * cross[:, 7])) + self.norm2

        sums = 2 * (own - cross)
        by_place = patches.averaging.T @ (area[:, None] * sums[:, :4] * (-2 / pairs.LOG2_E * self.metric.stretch))
        by_normal = sums[:, 4:7] + (sums[:, 7] - np.einsum("ij,ij->i", sums[:, 4:7], unit))[:, None] * unit
        by_vertices = by_place[:, :3] + normals_gradient(vertices, patches.faces, patches.summing.T @ by_normal)
        return distance2, by_vertices, by_place[:, 3]

    def _sums(self, diracs: NDArray, others: NDArray) -> NDArray[np.float64]:
        sums = pairs.varifold_sums(diracs[None], others[None], self.metric.normal_kernel, self.metric.sigma_normal)
        return sums[0].astype(np.float64)


def _neighbourly_order(points: NDArray) -> NDArray[np.intp]:
    """A k-d tree's order: every aligned run whose length is a power of two is a compact cell."""
    order = np.arange(len(points))
    for level in range(len(points).bit_length(), 1, -1):
        cell, starts, placed = (np.arange(len(points)) >> level, np.arange(0, len(points), 1 << level), points[order])
        widest = (np.maximum.reduceat(placed, starts) - np.minimum.reduceat(placed, starts)).argmax(axis=1)
        order = order[np.lexsort((placed[np.arange(len(points)), widest[cell]], cell))]
    return order
