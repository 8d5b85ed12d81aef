"""A mesh's faces on the device, for a batch of eyes: from values at the vertices to the corners, and back.

Arrays are `(eye, field, ...)`. Both directions only gather, so no sum depends on the order in which threads run.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cohort_engine.device import to_device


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


def cross(a: NDArray, b: NDArray) -> NDArray:
    """Of vectors `(eye, axis, ...)`."""
    return np.stack([a[:, i] * b[:, j] - a[:, j] * b[:, i] for i, j in ((1, 2), (2, 0), (0, 1))], axis=1)
