"""L-BFGS from a given inverse Hessian, which SciPy's does not accept."""

from collections import deque
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Detail = TypeVar("Detail")
_MEMORY = 12


class Trial(NamedTuple, Generic[Detail]):
    point: NDArray
    value: float
    gradient: NDArray
    detail: Detail


def minimise(
    evaluate: Callable[[NDArray], Trial[Detail]],
    start: NDArray,
    precondition: Callable[[NDArray], NDArray],
    *,
    max_evaluations: int,
    tolerance: float,
) -> tuple[Trial[Detail], bool]:
    """The best point found, and whether its last three steps together gained under `tolerance` of its value."""
    best = evaluate(start)
    history: deque[tuple[NDArray, NDArray, float]] = deque(maxlen=_MEMORY)
    values, length, scale = [best.value], 1.0, 1.0
    direction = -precondition(best.gradient)
    for _ in range(max_evaluations - 1):
        slope = float(best.gradient @ direction)
        if -slope * length <= 1e-3 * tolerance * abs(best.value) + 1e-12:
            return best, True
        # A step so long that it overflows is simply refused below.
        with np.errstate(over="ignore", invalid="ignore"):
            trial = evaluate(best.point + length * direction)
        if not trial.value <= best.value + 1e-4 * length * slope:
            excess = trial.value - best.value - length * slope
            length *= min(max(0.1, -slope * length / (2 * excess)), 0.5)
            continue
        step, change = trial.point - best.point, trial.gradient - best.gradient
        if (curvature := float(step @ change)) > 0:
            history.append((step, change, curvature))
            scale = curvature / float(change @ precondition(change))
        best, length = trial, 1.0
        values.append(best.value)
        if len(values) > 3 and values[-4] - best.value <= tolerance * abs(best.value):
            return best, True

        direction, shares = -best.gradient, []
        for step, change, curvature in reversed(history):
            shares.append(step @ direction / curvature)
            direction = direction - shares[-1] * change
        direction = scale * precondition(direction)
        for (step, change, curvature), share in zip(history, reversed(shares), strict=True):
            direction = direction + (share - change @ direction / curvature) * step
    return best, False
