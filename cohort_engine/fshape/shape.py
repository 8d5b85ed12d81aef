"""A triangle mesh with a signal at each vertex."""

import hashlib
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

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FShape) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"FShape({len(self.vertices)} vertices, {len(self.faces)} faces)"


def face_normals(vertices: NDArray, faces: NDArray) -> NDArray:
    """Normals whose length is the face's area."""
    a, b, c = (vertices.take(corner, axis=0) for corner in faces.T)
    return np.cross(b - a, c - a) / 2


def face_areas(vertices: NDArray, faces: NDArray) -> NDArray:
    return np.linalg.norm(face_normals(vertices, faces), axis=1)


def normals_gradient(vertices: NDArray, faces: NDArray, by_normal: NDArray) -> NDArray:
    """From a gradient in `face_normals` to the gradient in the vertices."""
    a, b, c = (vertices.take(corner, axis=0) for corner in faces.T)
    by_b, by_c = np.cross(c - a, by_normal) / 2, np.cross(by_normal, b - a) / 2
    corners = np.concatenate([-by_b - by_c, by_b, by_c])
    return np.stack([np.bincount(faces.T.ravel(), part, len(vertices)) for part in corners.T], axis=1)


def share_among_corners(faces: NDArray, per_face: NDArray, n_vertices: int) -> NDArray:
    return np.bincount(faces.ravel(), np.repeat(per_face / 3, 3), n_vertices)


def vertex_normals(shape: FShape) -> NDArray:
    normals = face_normals(shape.vertices, shape.faces)
    summed = np.stack([share_among_corners(shape.faces, part, len(shape.vertices)) for part in normals.T], axis=1)
    return summed / np.maximum(np.linalg.norm(summed, axis=1, keepdims=True), 1e-300)
