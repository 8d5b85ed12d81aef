"""The shortest distance in 3D from points to a surface."""

import numpy as np
from numpy.typing import NDArray

from cohort_engine.jit import kernel
from cohort_engine.measure.retina import Map


def closest_distance_um(surface: Map, x_mm: NDArray, y_mm: NDArray, depth_um: NDArray) -> NDArray:
    """To the tangent plane at the nearest sample, which is exact for a plane however coarse the grid."""
    xs, ys, depths = 1000 * surface.retina.x_mm, 1000 * surface.retina.y_mm, np.ascontiguousarray(surface.values)
    x, y, z = 1000 * x_mm.ravel(), 1000 * y_mm.ravel(), np.ascontiguousarray(depth_um, float).ravel()
    row, column = np.searchsorted(ys[:-1], y), np.searchsorted(xs[:-1], x)
    _move_to_nearest(xs, ys, depths, x, y, z, row, column)
    slope_y, slope_x = (slope[row, column] for slope in np.gradient(depths, ys, xs))
    dx, dy, dz = x - xs[column], y - ys[row], z - depths[row, column]
    stretch = 1 + slope_x**2 + slope_y**2
    to_plane = (dz - slope_x * dx - slope_y * dy) ** 2 / stretch
    # At a kink the plane would reach far past the cell that it stands for.
    cell = stretch * (np.diff(xs).mean() ** 2 + np.diff(ys).mean() ** 2)
    return np.sqrt(np.maximum(to_plane, dx**2 + dy**2 + dz**2 - cell)).reshape(x_mm.shape)


@kernel
def _move_to_nearest(
    xs: NDArray, ys: NDArray, depths: NDArray, x: NDArray, y: NDArray, z: NDArray, rows: NDArray, columns: NDArray
) -> None:
    """An exact search outwards from each point, which stops once lateral distance alone is too great."""
    for point in range(x.size):
        first_row, first_column, best = rows[point], columns[point], np.inf
        if np.isnan(z[point] - depths[first_row, first_column]):
            continue
        for row_step in (1, -1):
            for row in range(first_row - (row_step < 0), ys.size if row_step > 0 else -1, row_step):
                across = (ys[row] - y[point]) ** 2
                if across >= best:
                    break
                for step in (1, -1):
                    for column in range(first_column - (step < 0), xs.size if step > 0 else -1, step):
                        lateral = across + (xs[column] - x[point]) ** 2
                        if lateral >= best:
                            break
                        squared = lateral + (depths[row, column] - z[point]) ** 2
                        if squared < best:
                            best, rows[point], columns[point] = squared, row, column
