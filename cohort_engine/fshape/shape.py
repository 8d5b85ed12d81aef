"""A triangle mesh with a signal at each vertex."""

import hashlib
from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cohort_engine.schema.errors import UsageError

MAX_VERTICES = 200_000
_WIDEST_MM, _THICKEST_MM = 100.0, 10.0


class FShape:
    """`vertices` `(vertex, 3)` and `signal` `(vertex,)` are in mm. `faces` `(face, 3)` count from 0.

    It never changes, and equals another with the same content, so work on it can be cached.
    """

    def __init__(self, vertices: ArrayLike, faces: ArrayLike, signal: ArrayLike) -> None:
        self.vertices: NDArray[np.float64] = np.array(vertices, np.float64, order="C")
        self.signal: NDArray[np.float64] = np.array(signal, np.float64)
        corners, count = np.asarray(faces), len(self.vertices)
        if self.vertices.shape != (count, 3) or self.signal.shape != (count,) or corners.shape[1:] != (3,):
            raise UsageError(
                "An FShape takes vertices (n, 3), faces (m, 3) and a signal (n,), "
                f"not {self.vertices.shape}, {corners.shape} and {self.signal.shape}."
            )
        if count > MAX_VERTICES:
            raise UsageError(f"{count:,} vertices are more than the limit of {MAX_VERTICES:,}. Decimate the mesh.")
        if not corners.size or (corners % 1).any() or corners.min() < 0 or corners.max() >= count:
            raise UsageError(
                f"Faces must be whole vertex numbers from 0 to {count - 1}. Subtract 1 if they start at 1."
            )
        if not (np.isfinite(self.vertices).all() and np.isfinite(self.signal).all()):
            raise UsageError("Vertices and signal must be finite. Cut unmeasured vertices out of the mesh.")
        if np.ptp(self.vertices, axis=0).max() > _WIDEST_MM or np.abs(self.signal).max() > _THICKEST_MM:
            raise UsageError(
                f"The mesh spans over {_WIDEST_MM:g} mm, or its signal is over {_THICKEST_MM:g}. Give mm, not µm."
            )
        self.faces: NDArray[np.int32] = corners.astype(np.int32, order="C")
        for array in (self.vertices, self.faces, self.signal):
            array.flags.writeable = False

    @classmethod
    def annulus(cls, points: NDArray, signal: NDArray) -> "FShape":
        """From samples `(ring, spoke, 3)` and `(ring, spoke)` that close around the spokes."""
        here = np.arange(signal.size).reshape(signal.shape)
        onward = np.roll(here, -1, axis=1)
        quads = np.stack([here[:-1], here[1:], onward[1:], here[:-1], onward[1:], onward[:-1]], axis=-1)
        return cls(points.reshape(-1, 3), quads.reshape(-1, 3), signal.ravel())

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(b"".join(a.tobytes() for a in (self.vertices, self.faces, self.signal))).digest()

    @cached_property
    def neighbourly_faces(self) -> NDArray[np.int32]:
        """The faces in a k-d tree's order: every aligned run whose length is a power of two is a compact cell."""
        centres, position = self.vertices[self.faces].mean(axis=1).round(6), np.arange(len(self.faces))
        order = position
        for level in range(len(position).bit_length(), 1, -1):
            cell, starts, placed = position >> level, position[:: 1 << level], centres[order]
            widest = (np.maximum.reduceat(placed, starts) - np.minimum.reduceat(placed, starts)).argmax(axis=1)
            order = order[np.lexsort((placed[position, widest[cell]], cell))]
        return self.faces[order]

    def __reduce__(self) -> tuple:
        return FShape, (self.vertices, self.faces, self.signal)

    def __sizeof__(self) -> int:
        return self.vertices.nbytes + self.faces.nbytes + self.signal.nbytes

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FShape) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"FShape({len(self.vertices)} vertices, {len(self.faces)} faces)"


def require_shapes(shapes: Iterable[object]) -> None:
    for shape in shapes:
        if not isinstance(shape, FShape):
            raise UsageError(f"Give FShape(vertices, faces, signal) objects, not {type(shape).__name__}.")
        if not face_areas(shape.vertices, shape.faces).any():
            raise UsageError(f"{shape} has no area. Check that its faces name three vertices that are not in a line.")


def face_normals(vertices: NDArray, faces: NDArray) -> NDArray:
    """Normals whose length is the face's area."""
    a, b, c = (vertices.take(corner, axis=0) for corner in faces.T)
    return np.cross(b - a, c - a) / 2


def face_areas(vertices: NDArray, faces: NDArray) -> NDArray:
    return np.linalg.norm(face_normals(vertices, faces), axis=1)


def area_gradient(shape: FShape, density: NDArray) -> NDArray:
    """The gradient of `density @ face_areas` in the vertices."""
    normals, corners = face_normals(shape.vertices, shape.faces), shape.vertices[shape.faces.T]
    normals *= (density / np.maximum(2 * np.linalg.norm(normals, axis=1), 1e-300))[:, None]
    by_corner = np.cross(normals, np.roll(corners, 1, axis=0) - np.roll(corners, -1, axis=0)).reshape(-1, 3)
    return np.stack([np.bincount(shape.faces.T.ravel(), part, len(shape.vertices)) for part in by_corner.T], axis=1)


def share_among_corners(faces: NDArray, per_face: NDArray, n_vertices: int) -> NDArray:
    return np.bincount(faces.ravel(), np.repeat(per_face / 3, 3), n_vertices)


def vertex_normals(shape: FShape) -> NDArray:
    normals = face_normals(shape.vertices, shape.faces)
    summed = np.stack([share_among_corners(shape.faces, part, len(shape.vertices)) for part in normals.T], axis=1)
    return summed / np.maximum(np.linalg.norm(summed, axis=1, keepdims=True), 1e-300)


def vertex_areas(shape: FShape) -> NDArray:
    return share_among_corners(shape.faces, face_areas(shape.vertices, shape.faces), len(shape.vertices))


def boundary_lengths(shape: FShape) -> NDArray:
    """Each vertex's share of the edges that only one face has."""
    ends = np.sort(np.stack([shape.faces.ravel(), np.roll(shape.faces, 1, axis=1).ravel()]), axis=0)
    count = len(shape.vertices)
    edges, uses = np.unique(ends[0].astype(np.int64) * count + ends[1], return_counts=True)
    start, end = np.divmod(edges[uses == 1], count)
    half = np.linalg.norm(shape.vertices[start] - shape.vertices[end], axis=1) / 2
    return np.bincount(start, half, count) + np.bincount(end, half, count)
