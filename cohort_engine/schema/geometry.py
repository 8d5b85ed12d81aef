"""Plane geometry that several packages need. A polygon is `(2, point)`, in either direction."""

import numpy as np
from numpy.typing import NDArray


def polygon_area(points: NDArray) -> float:
    return abs(float(_twice_triangle_areas(points).sum())) / 2


def polygon_centroid(points: NDArray) -> NDArray:
    weight = _twice_triangle_areas(points)
    return ((points + np.roll(points, -1, axis=1)) * weight).sum(axis=1) / (3 * weight.sum())


def _twice_triangle_areas(points: NDArray) -> NDArray:
    following = np.roll(points, -1, axis=1)
    return points[0] * following[1] - points[1] * following[0]
