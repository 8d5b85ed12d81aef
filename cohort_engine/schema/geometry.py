"""Plane geometry that several packages need. A polygon is `(2, point)`, in either direction."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


def polygon_area(points: NDArray) -> float:
    return abs(float(_twice_triangle_areas(points).sum())) / 2


def polygon_centroid(points: NDArray) -> NDArray:
    weight = _twice_triangle_areas(points)
    return ((points + np.roll(points, -1, axis=1)) * weight).sum(axis=1) / (3 * weight.sum())


def polygon_radius(points: NDArray, centre: NDArray, angle: NDArray) -> NDArray:
    """How far a star-shaped outline lies from `centre` at each angle, from the first axis towards the second."""
    x, y = points - centre[:, None]
    return np.interp(angle, np.arctan2(y, x), np.hypot(x, y), period=2 * np.pi)


def fit_plane(x: NDArray, y: NDArray, z: NDArray) -> NDArray:
    """The least-squares slopes along x and y, and the value at the origin."""
    return np.linalg.lstsq(np.column_stack([x, y, np.ones_like(x)]), z)[0]


class Ellipse(NamedTuple):
    major: float  # Semi-axes.
    minor: float
    angle: float  # Of the major axis, from 0 to π.

    @classmethod
    def fit(cls, points: NDArray) -> "Ellipse":
        """The ellipse about the origin that best fits an outline."""
        x, y = points
        xx, xy, yy = np.linalg.lstsq(np.column_stack([x * x, 2 * x * y, y * y]), np.ones_like(x))[0]
        inverse_squares, axes = np.linalg.eigh([[xx, xy], [xy, yy]])
        major, minor = np.maximum(inverse_squares, 1e-6) ** -0.5
        return cls(float(major), float(minor), float(np.arctan2(axes[1, 0], axes[0, 0]) % np.pi))

    def radius(self, angle: NDArray) -> NDArray:
        turn = angle - self.angle
        return 1 / np.hypot(np.cos(turn) / self.major, np.sin(turn) / self.minor)


def lines_crossing(starts: NDArray, directions: NDArray) -> NDArray:
    """The point nearest to all the lines, which are `(line, 2)`."""
    normals = directions[:, ::-1] * [-1, 1]
    return np.linalg.lstsq(normals, (normals * starts).sum(axis=1))[0]


def _twice_triangle_areas(points: NDArray) -> NDArray:
    following = np.roll(points, -1, axis=1)
    return points[0] * following[1] - points[1] * following[0]
