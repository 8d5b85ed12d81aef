"""The closest point of an fshape to any points, and its signal there."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import spatial

from cohort_engine.fshape.shape import FShape

_CANDIDATES = 8  # Faces, by the distance to their centres.


class Closest(NamedTuple):
    distance: NDArray
    signal: NDArray
    vertex: NDArray[np.int32]  # The nearest corner of that face.


def closest_points(shape: FShape, points: NDArray) -> Closest:
    tree = spatial.KDTree(shape.vertices[shape.faces].mean(axis=1))
    faces = shape.faces[tree.query(points, k=range(1, min(_CANDIDATES, len(shape.faces)) + 1))[1]].T
    weights, distance2 = _nearest_in_triangles(shape.vertices.T[:, faces] - points.T[:, None, None])
    best, point = distance2.argmin(axis=0), np.arange(len(points))
    corners, weights = faces[:, best, point], weights[:, best, point]
    signal = (weights * shape.signal[corners]).sum(axis=0)
    return Closest(np.sqrt(distance2[best, point]), signal, corners[weights.argmax(axis=0), point])


def _nearest_in_triangles(corners: NDArray) -> tuple[NDArray, NDArray]:
    """For triangles `(axis, corner, ...)`, the corners' weights in the point nearest the origin, and its square."""
    edges = np.roll(corners, -1, axis=1) - corners
    normal = np.cross(edges[:, :1], edges[:, 1:2], axis=0)
    opposite = np.roll((np.cross(corners, edges, axis=0) * normal).sum(axis=0), -1, axis=0)

    along = np.clip(-(corners * edges).sum(axis=0) / np.maximum((edges**2).sum(axis=0), 1e-300), 0, 1)
    nearest_edge = ((corners + along * edges) ** 2).sum(axis=0).argmin(axis=0)
    is_nearest = np.equal.outer(np.arange(3), nearest_edge)
    on_edge = is_nearest * (1 - along) + np.roll(is_nearest * along, 1, axis=0)

    weights = np.where((opposite > 0).all(axis=0), opposite, on_edge)
    weights /= weights.sum(axis=0)
    return weights, ((corners * weights).sum(axis=1) ** 2).sum(axis=0)
