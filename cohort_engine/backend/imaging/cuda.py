"""The GPU's body of each imaging primitive. Each rounds as `loops` does, operation for operation."""

import numpy as np
from numpy.typing import NDArray

from cohort_engine.backend.launch import Kernel
from cohort_engine.device import xp


def _kernel(name: str, parameters: str, body: str) -> Kernel:
    """`body` runs once for each `item` below `count`."""
    source = f"""extern "C" __global__ void {name}({parameters}, long long count) {{
    const long long item = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (item >= count) return;{body}}}"""
    # A fused multiply-add rounds once where the CPU rounds twice.
    return Kernel(name, source, ("--fmad=false",))


# An item is an A-scan.
_SLABS = _kernel(
    "slabs",
    "const unsigned char* __restrict__ ascans, const float* __restrict__ top, float* __restrict__ slabs, "
    "float step, float outside, int n_rows, int n_samples",
    """
    const float start = top[item];
    const int first = (int)fmin(fmax((double)start, 0.0), (double)n_rows);
    const double end = trunc((double)start + (double)step * (n_samples + 1)) + 1;
    const int size = (int)fmin(fmax(end, (double)first), (double)n_rows) - first;
    const unsigned char* rows = ascans + item * n_rows + first;
    int n_summed = 0, total = 0;
    float previous = 0;
    for (int edge = 0; edge <= n_samples; ++edge) {
        const float position = start - (float)first + step * (float)edge;
        const float inside = fmin(fmax(position, 0.0f), (float)size);
        const int whole = (int)inside;
        for (; n_summed < whole; ++n_summed) total += rows[n_summed];
        const float before = (float)total, after = (float)(whole < size ? total + rows[whole] : total);
        const float integral = before + (inside - (float)whole) * (after - before) + (position - inside) * outside;
        if (edge) slabs[item * n_samples + edge - 1] = integral - previous;
        previous = integral;
    }
""",
)

_BIN_SLABS = _kernel(
    "bin_slabs",
    "const float* __restrict__ slabs, float* __restrict__ band, float step, "
    "int n_bscans, int n_ascans, int n_samples, int bscans_per_bin, int ascans_per_bin",
    """
    const int n_columns = (n_ascans + ascans_per_bin - 1) / ascans_per_bin, sample = item % n_samples;
    const int bin = item / n_samples, y = bin / n_columns * bscans_per_bin, x = bin % n_columns * ascans_per_bin;
    const int height = min(bscans_per_bin, n_bscans - y), width = min(ascans_per_bin, n_ascans - x);
    const float weight = 1.0f / (step * (float)(width * height));
    float total = 0;
    for (long long bscan = y; bscan < y + height; ++bscan)
        for (int ascan = x; ascan < x + width; ++ascan)
            total += slabs[(bscan * n_ascans + ascan) * n_samples + sample] * weight;
    band[item] = total;
""",
)

_CORRELATE = _kernel(
    "correlate",
    "const float* __restrict__ values, const float* __restrict__ taps, float* __restrict__ filtered, "
    "int n_taps, int length, int stride",
    """
    const int index = item / stride % length;
    float total = 0;
    for (int tap = 0; tap < n_taps; ++tap) {
        const int away = min(max(index + tap - n_taps / 2, 0), length - 1) - index;
        total += taps[tap] * values[item + (long long)away * stride];
    }
    filtered[item] = total;
""",
)

# Each flow is the one that enters its sample from the column, or the sample, before.
_ADD_DIVERGENCE = _kernel(
    "add_divergence",
    "const float* __restrict__ noisy, const float* __restrict__ sideways, const float* __restrict__ downwards, "
    "float* __restrict__ smooth, int n_columns, int n_samples",
    """
    const float right = item / n_samples % n_columns + 1 < n_columns ? sideways[item + n_samples] : 0.0f;
    const float below = item % n_samples + 1 < n_samples ? downwards[item + 1] : 0.0f;
    smooth[item] = noisy[item] + (right - sideways[item]) + (below - downwards[item]);
""",
)

_GROW_FLOWS = _kernel(
    "grow_flows",
    "const float* __restrict__ smooth, float* __restrict__ sideways, float* __restrict__ downwards, "
    "float limit, int n_columns, int n_samples",
    """
    if (item % n_samples)
        downwards[item] = fmin(fmax(downwards[item] + 0.24f * (smooth[item] - smooth[item - 1]), -limit), limit);
    if (item / n_samples % n_columns)
        sideways[item] = fmin(fmax(sideways[item] + 0.24f * (smooth[item] - smooth[item - n_samples]), -limit), limit);
""",
)

# An item is a line, here and in the next.
_RUNNING = _kernel(
    "running",
    "const float* __restrict__ lines, float* __restrict__ out, int length, int operation, int way",
    """
    long long at = item * length + (way < 0 ? length - 1 : 0);
    float so_far = out[at] = lines[at];
    for (int index = 1; index < length; ++index) {
        const float value = lines[at += way];
        so_far = operation == 0 ? so_far + value : operation == 1 ? fmax(so_far, value) : fmin(so_far, value);
        out[at] = so_far;
    }
""",
)

_WEIGHTED_SUM = _kernel(
    "weighted_sum",
    "const float* __restrict__ lines, const float* __restrict__ weights, float* __restrict__ totals, int length",
    """
    const float* values = lines + item * length;
    const int whole = length / 8 * 8;
    float parts[8] = {};
    for (int first = 0; first < whole; first += 8) {
        #pragma unroll
        for (int part = 0; part < 8; ++part) parts[part] += values[first + part] * weights[first + part];
    }
    float total = ((parts[0] + parts[1]) + (parts[2] + parts[3])) + ((parts[4] + parts[5]) + (parts[6] + parts[7]));
    for (int index = whole; index < length; ++index) total += values[index] * weights[index];
    totals[item] = total;
""",
)


def to_ascans(image: NDArray) -> NDArray:
    return image.transpose(0, 2, 1).copy(order="C")


def sample_band(
    ascans: NDArray, top: NDArray, step: np.float32, bins: tuple[int, int], outside: np.float32, band: NDArray
) -> None:
    slabs = xp(ascans).empty((*top.shape, band.shape[2]), np.float32)
    _SLABS.for_each(top.size, ascans, top, slabs, step, outside, ascans.shape[2], band.shape[2])
    _BIN_SLABS.for_each(band.size, slabs, band, step, *slabs.shape, *map(int, bins))


def correlate(values: NDArray, taps: NDArray) -> NDArray:
    cupy = xp(values)
    filtered = cupy.empty(values.shape, np.float32)
    _CORRELATE.for_each(values.size, values, cupy.asarray(taps), filtered, taps.size, *values.shape[1:])
    return filtered


def bounded_variation(values: NDArray, strength: np.float32, iterations: int) -> NDArray:
    cupy = xp(values)
    smooth, flows = cupy.empty(values.shape, np.float32), cupy.zeros((2, *values.shape), np.float32)
    for iteration in range(iterations + 1):
        if iteration:
            _GROW_FLOWS.for_each(values.size, smooth, *flows, strength, *values.shape[1:])
        _ADD_DIVERGENCE.for_each(values.size, values, *flows, smooth, *values.shape[1:])
    return smooth


def running(lines: NDArray, operation: int, upwards: bool) -> NDArray:
    out = xp(lines).empty(lines.shape, np.float32)
    _RUNNING.for_each(len(lines), lines, out, lines.shape[1], operation, -1 if upwards else 1)
    return out


def weighted_sum(lines: NDArray, weights: NDArray) -> NDArray:
    cupy = xp(lines)
    totals = cupy.empty(len(lines), np.float32)
    _WEIGHTED_SUM.for_each(len(lines), lines, cupy.asarray(weights), totals, lines.shape[1])
    return totals
