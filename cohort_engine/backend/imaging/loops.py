"""Numba loops of the imaging primitives. None reorders a sum, so every CPU gives the same bits."""

import numpy as np
from numpy.typing import NDArray

from cohort_engine.jit import helper, kernel

_TILE = 32


@kernel
def transpose_bscans(image: NDArray, ascans: NDArray) -> None:
    n_bscans, n_rows, n_ascans = image.shape
    for bscan in range(n_bscans):
        for first_row in range(0, n_rows, _TILE):
            rows = image[bscan, first_row : first_row + _TILE]
            for ascan in range(n_ascans):
                out = ascans[bscan, ascan, first_row:]
                for row in range(len(rows)):
                    out[row] = rows[row, ascan]


@kernel
def sample_band(
    ascans: NDArray,
    top: NDArray,
    step: np.float32,
    bscans_per_bin: int,
    ascans_per_bin: int,
    outside: np.float32,
    running: NDArray,
    edges: NDArray,
    band: NDArray,
) -> None:
    n_bscans, n_ascans, n_rows = ascans.shape
    for bscan in range(n_bscans):
        bin_y = bscan // bscans_per_bin
        height = min(bscans_per_bin, n_bscans - bin_y * bscans_per_bin)
        for ascan in range(n_ascans):
            start = top[bscan, ascan]
            first = min(max(int(start), 0), n_rows)
            rows = ascans[bscan, ascan, first : max(int(start + step * edges.size) + 1, first)]
            total = running[0] = 0
            for row in range(rows.size):
                total += rows[row]
                running[row + 1] = total
            running[rows.size + 1] = total
            for edge in range(edges.size):
                position = start - np.float32(first) + step * np.float32(edge)
                inside = min(max(position, np.float32(0)), np.float32(rows.size))
                whole = np.uint32(inside)
                before, after = np.float32(running[whole]), np.float32(running[whole + np.uint32(1)])
                edges[edge] = before + (inside - np.float32(whole)) * (after - before) + (position - inside) * outside
            bin_x = ascan // ascans_per_bin
            width = min(ascans_per_bin, n_ascans - bin_x * ascans_per_bin)
            weight, out = np.float32(1) / (step * np.float32(width * height)), band[bin_y, bin_x]
            for sample in range(out.size):
                out[sample] += (edges[sample + 1] - edges[sample]) * weight


@helper
def _add_scaled(out: NDArray, weight: float, values: NDArray) -> None:
    for index in range(out.size):
        out[index] += weight * values[index]


@kernel
def correlate_last(values: NDArray, taps: NDArray, padded: NDArray, filtered: NDArray) -> None:
    reach, length = taps.size // 2, values.shape[1]
    for line in range(len(values)):
        for index in range(padded.size):
            padded[index] = values[line, min(max(index - reach, 0), length - 1)]
        for tap in range(taps.size):
            _add_scaled(filtered[line], taps[tap], padded[tap:])


@kernel
def correlate_middle(values: NDArray, taps: NDArray, filtered: NDArray) -> None:
    reach, length = taps.size // 2, values.shape[1]
    for outer in range(len(values)):
        for index in range(length):
            for tap in range(taps.size):
                _add_scaled(
                    filtered[outer, index], taps[tap], values[outer, min(max(index + tap - reach, 0), length - 1)]
                )


@helper
def _grow_flow(flow: NDArray, before: NDArray, after: NDArray, limit: np.float32) -> None:
    for index in range(after.size):
        flow[index] = min(max(flow[index] + np.float32(0.24) * (after[index] - before[index]), -limit), limit)


@kernel
def bounded_variation(values: NDArray, strength: np.float32, iterations: int, flows: NDArray, smooth: NDArray) -> None:
    n_bscans, n_columns, n_samples = values.shape
    sideways, downwards = flows[0], flows[1]
    for bscan in range(n_bscans):
        flows[:] = 0
        for _ in range(iterations + 1):
            for column in range(n_columns):
                noisy, out = values[bscan, column], smooth[bscan, column]
                left, right, down = sideways[column], sideways[column + 1], downwards[column]
                for sample in range(n_samples):
                    out[sample] = noisy[sample] + (right[sample] - left[sample]) + (down[sample + 1] - down[sample])
            for column in range(n_columns):
                out = smooth[bscan, column]
                _grow_flow(downwards[column, 1:], out, out[1:], strength)
                if column:
                    _grow_flow(sideways[column], smooth[bscan, column - 1], out, strength)


@kernel
def running(lines: NDArray, operation: int, out: NDArray) -> None:
    for line in range(len(lines)):
        so_far = out[line, 0] = lines[line, 0]
        for index in range(1, lines.shape[1]):
            value = lines[line, index]
            so_far = so_far + value if operation == 0 else max(so_far, value) if operation == 1 else min(so_far, value)
            out[line, index] = so_far


@kernel
def weighted_sum(lines: NDArray, weights: NDArray, parts: NDArray, totals: NDArray) -> None:
    """Eight sums side by side, then what is left over."""
    whole = weights.size // 8 * 8
    for line in range(len(lines)):
        values = lines[line]
        parts[:] = 0
        for first in range(0, whole, 8):
            for part in range(8):
                parts[part] += values[first + part] * weights[first + part]
        total = ((parts[0] + parts[1]) + (parts[2] + parts[3])) + ((parts[4] + parts[5]) + (parts[6] + parts[7]))
        for index in range(whole, weights.size):
            total += values[index] * weights[index]
        totals[line] = total
