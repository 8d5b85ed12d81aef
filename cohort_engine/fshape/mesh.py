"""A mesh's faces on the device, for a batch of eyes: from values at the vertices to the corners, and back.

Arrays are `(eye, field, ...)`. Both directions only gather, so no sum depends on the order in which threads run.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cohort_engine.device import to_device
from cohort_engine.fshape.shape import FShape


@dataclass(frozen=True, eq=False)
class Corners:
    vertices: NDArray  # (corner, face), on the host.
    n_vertices: int

    @cached_property
    def _vertices(self) -> NDArray:
        return to_device(np.ascontiguousarray(self.vertices, np.intp))

    @cached_property
    def _visits(self) -> list[tuple[NDArray, NDArray]]:
        """Tables of the corners at each vertex, with their vertices. Each table's vertices have equally many."""
        flat = self.vertices.ravel()
        order, counts = np.argsort(flat, kind="stable"), np.bincount(flat, minlength=self.n_vertices)
        starts = np.cumsum(counts) - counts
        groups = ((count, np.flatnonzero(counts == count)) for count in np.unique(counts[counts > 0]))
        return [(to_device(order[starts[own] + np.arange(count)[:, None]]), to_device(own)) for count, own in groups]

    def gather(self, values: NDArray) -> NDArray:
        """From `(..., vertex)` to `(..., corner, face)`."""
        return values.take(self._vertices, axis=-1)

    def scatter(self, by_corner: NDArray) -> NDArray:
        """The transpose of `gather`."""
        flat = by_corner.reshape(*by_corner.shape[:-2], -1)
        summed = np.zeros_like(flat, shape=(*flat.shape[:-1], self.n_vertices))
        for table, own in self._visits:
            summed[..., own] = flat.take(table, axis=-1).sum(axis=-2)
        return summed


@dataclass(frozen=True, eq=False)
class Subdivision:
    """Cuts every face into equal smaller ones, on whose vertices values are interpolated."""

    parents: Corners  # Of each new vertex.
    weights: NDArray  # (corner, new vertex)
    shape: FShape

    @classmethod
    def of(cls, shape: FShape, cuts: int) -> "Subdivision":
        """Each edge becomes `cuts` edges."""
        row, column = np.indices((cuts + 1, cuts + 1))
        inside = row + column <= cuts
        number = np.cumsum(inside).reshape(inside.shape) - 1
        here, down, right, across = number[:-1, :-1], number[1:, :-1], number[:-1, 1:], number[1:, 1:]
        upright, inverted = np.stack([here, down, right], -1), np.stack([across, right, down], -1)
        own_faces = np.concatenate([upright[inside[1:, :-1]], inverted[inside[1:, 1:]]])
        own_weights = np.array([cuts - row - column, row, column])[:, inside] / cuts

        count, n_faces = own_weights.shape[1], len(shape.faces)
        parents, weights = shape.faces.T.repeat(count, axis=1), np.tile(own_weights, n_faces)
        faces = (own_faces + count * np.arange(n_faces)[:, None, None]).reshape(-1, 3)
        vertices, signal = (
            (values[..., parents] * weights).sum(axis=-2) for values in (shape.vertices.T, shape.signal)
        )
        return cls(Corners(parents, len(shape.vertices)), to_device(weights), FShape(vertices.T, faces, signal))

    def interpolate(self, values: NDArray) -> NDArray:
        return (self.parents.gather(values) * self.weights).sum(axis=-2)

    def pull_back(self, by_values: NDArray) -> NDArray:
        return self.parents.scatter(by_values[:, :, None] * self.weights)


def cross(a: NDArray, b: NDArray) -> NDArray:
    """Of vectors `(eye, axis, ...)`."""
    return np.stack([a[:, i] * b[:, j] - a[:, j] * b[:, i] for i, j in ((1, 2), (2, 0), (0, 1))], axis=1)
