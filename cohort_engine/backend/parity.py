"""Every primitive on a small problem, on the GPU and on the CPU."""

from collections.abc import Callable, Iterator
from types import ModuleType
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cohort_engine.backend import imaging, pairs
from cohort_engine.device import to_host

_TOLERANCES = {np.float32: 2e-5, np.float64: 1e-11}
_SCALES = (2.4, 1.2, 0.6, 0.3)


class Check(NamedTuple):
    name: str
    difference: float  # The largest, over the CPU's largest value.
    tolerance: float

    @property
    def passed(self) -> bool:
        return self.difference <= self.tolerance


class _Problem(NamedTuple):
    name: str
    solve: Callable[..., NDArray]
    arrays: tuple[NDArray, ...]
    tolerance: float = 0.0


def compare_with_cpu(cupy: ModuleType) -> list[Check]:
    checks = []
    for name, solve, arrays, tolerance in (*_imaging_problems(), *_pair_problems()):
        expected, found = solve(*arrays).astype(float), to_host(solve(*map(cupy.asarray, arrays)))
        checks.append(Check(name, float(np.abs(found - expected).max() / np.abs(expected).max()), tolerance))
    return checks


def _imaging_problems() -> Iterator[_Problem]:
    rng = np.random.default_rng(0)
    image, top = rng.integers(256, size=(7, 90, 37), dtype=np.uint8), rng.uniform(-20, 70, (7, 37))
    values, taps = rng.normal(size=(7, 37, 23)).astype(np.float32), rng.normal(size=7)

    def band(image: NDArray) -> NDArray:
        return imaging.sample_band(imaging.to_ascans(image), top, step=1.7, n_samples=23, bins=(2, 3), outside=11.3)

    def running(values: NDArray) -> NDArray:
        return imaging.running(np.maximum, imaging.running(np.add, values), upwards=True)

    yield _Problem("resampling", band, (image,))
    yield _Problem("filtering", lambda v: imaging.correlate(imaging.correlate(v, taps, 1), taps, 2), (values,))
    yield _Problem("denoising", lambda v: imaging.bounded_variation(v, 0.3), (values,))
    yield _Problem("projection", lambda v: imaging.weighted_sum(v, values[0, 0]), (values,))
    yield _Problem("running sums", running, (values,))
    yield _Problem("Fourier transform", lambda v: np.fft.irfft(np.fft.rfft(v.astype(float), 30), 30), (values,), 1e-13)
    yield _Problem("cost arithmetic", lambda v: np.rint((0.3 * v - v * v) / np.sqrt(v * v + 0.7) * 1e7), (values,))


def _pair_problems() -> Iterator[_Problem]:
    rng = np.random.default_rng(0)
    states, weights = rng.normal(size=(2, 2, 333, 6))
    states[:, 70:, 3:] = 0
    faces, others = rng.uniform(size=(2, 2, 333, 8))
    faces[..., 0] = others[..., 0] = np.linspace(0, 30, 333)
    others[1, 200:] = 0
    problems: dict[str, tuple[Callable[..., NDArray], tuple[NDArray, ...]]] = {
        "right-hand side": (lambda s: pairs.hamiltonian(s, _SCALES, 70), (states,)),
        "adjoint": (lambda s, w: pairs.hamiltonian_adjoint(s, w, _SCALES, 70), (states, weights)),
        "fvarifold": (lambda f, o: pairs.varifold_sums(f, o, "binet", 1.0), (faces, others)),
        "matrix product": (lambda s, w: s[0].T @ w[0], (states, weights)),
    }
    for dtype, tolerance in _TOLERANCES.items():
        for name, (solve, arrays) in problems.items():
            yield _Problem(f"{name}, {dtype.__name__}", solve, tuple(a.astype(dtype) for a in arrays), tolerance)
