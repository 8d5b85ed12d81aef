"""Minimises a batch of functions in lock step, from a given inverse Hessian, which SciPy does not accept.

Points are `(eye, variable)` and stay on their device. Each iteration brings two numbers an eye to the host, and
nothing that one eye does depends on another.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from cohort_engine.device import to_device, to_host

_MEMORY = 20
_PATIENCE = 5  # Evaluations over which a gain is judged.
_LEAST_GAIN = 1e-7  # Below the rounding of float32 kernels.


class Trial(NamedTuple):
    point: NDArray
    value: NDArray
    gradient: NDArray
    details: tuple[NDArray, ...] = ()


class Place(NamedTuple):
    point: NDArray
    gradient: NDArray
    newton: NDArray  # The gradient times the given inverse Hessian.


class Directions(Protocol):
    def after(self, old: Place, new: Place) -> NDArray:
        """The next step from `new`. An eye whose trial was refused has not moved, and its answer is ignored."""
        ...


class LimitedMemoryBfgs:
    def __init__(self, start: Place) -> None:
        self._history: deque[tuple[Place, NDArray]] = deque(maxlen=_MEMORY)
        self._scale = np.ones_like(start.point[:, :1])

    def after(self, old: Place, new: Place) -> NDArray:
        change = _difference(new, old)
        curvature = _dot(change.point, change.gradient)
        self._history.append((change, _ratio(1, curvature, 0)))
        measured = _ratio(curvature, _dot(change.gradient, change.newton), 0)
        self._scale = np.where(measured > 0, measured, self._scale)

        gradient, direction, shares = new.gradient, new.newton, []
        for change, weight in reversed(self._history):
            shares.append(weight * _dot(change.point, gradient))
            gradient, direction = gradient - shares[-1] * change.gradient, direction - shares[-1] * change.newton
        direction = self._scale * direction
        for (change, weight), share in zip(self._history, reversed(shares), strict=True):
            direction = direction + (share - weight * _dot(change.gradient, direction)) * change.point
        return -direction


class PolakRibiere:
    """Conjugate gradients. Each line is searched by secant steps until its slope has fallen to a third."""

    def __init__(self, start: Place) -> None:
        self._start, self._line = start, -start.newton

    def after(self, old: Place, new: Place) -> NDArray:
        start, step, travelled = self._start, new.point - old.point, new.point - self._start.point
        first_slope, slope = _dot(start.gradient, self._line), _dot(new.gradient, self._line)
        secant = np.clip(_ratio(-_dot(new.gradient, step), _dot(new.gradient - old.gradient, step), 3), -0.9, 3)

        kept = _ratio(_dot(new.gradient - start.gradient, new.newton), _dot(start.gradient, start.newton), 0)
        line = np.maximum(kept, 0) * self._line - new.newton
        line = np.where(_dot(new.gradient, line) < 0, line, -new.newton)
        length = _ratio(_dot(travelled, self._line), _dot(self._line, self._line), 1)

        turns = (np.abs(slope) <= -first_slope / 3) & (_dot(step, step) > 0)
        self._start = Place(*(np.where(turns, here, before) for here, before in zip(new, start, strict=True)))
        self._line = np.where(turns, line, self._line)
        return np.where(turns, length * line, secant * step)


def minimise(
    evaluate: Callable[[NDArray, NDArray], Trial],
    start: NDArray,
    precondition: Callable[[NDArray], NDArray],
    rule: Callable[[Place], Directions] = LimitedMemoryBfgs,
    *,
    max_evaluations: int,
    tolerance: float,
) -> tuple[Trial, NDArray[np.bool_]]:
    """The best points found, and for each whether its last few steps together gained under `tolerance` of its value.

    `evaluate` takes some eyes' points and their row numbers.
    """
    best = evaluate(start.copy(), to_device(np.arange(len(start))))
    place = Place(start, best.gradient.copy(), precondition(best.gradient))
    directions, step = rule(place), -place.newton
    values, moving = [to_host(best.value).copy()], np.ones(len(start), bool)
    for _ in range(max_evaluations - 1):
        slope = to_host(_dot(best.gradient, step))[:, 0]
        moving &= -slope > 1e-3 * tolerance * np.abs(values[-1]) + _LEAST_GAIN
        if not moving.any():
            break
        rows = to_device(np.flatnonzero(moving))
        # A step so long that it overflows is simply refused below.
        with np.errstate(over="ignore", invalid="ignore"):
            trial = evaluate((best.point + step).take(rows, axis=0), rows)
        value = np.full(len(start), np.inf)
        value[moving] = np.nan_to_num(to_host(trial.value), nan=np.inf, neginf=np.inf)

        accepted = value <= values[-1] + 1e-4 * slope
        _keep(best, trial, to_device(np.flatnonzero(accepted)), to_device(np.flatnonzero(accepted[moving])))
        old, place = place, Place(best.point.copy(), best.gradient.copy(), precondition(best.gradient))
        shorter = np.clip(-slope / np.maximum(value - values[-1] - slope, 1e-30) / 2, 0.1, 0.5)
        step = np.where(to_device(accepted[:, None]), directions.after(old, place), to_device(shorter[:, None]) * step)
        values.append(np.where(accepted, value, values[-1]))
        if len(values) > _PATIENCE:
            moving &= ~accepted | (values[-1 - _PATIENCE] - values[-1] > tolerance * np.abs(values[-1]))
    return best, ~moving


def _keep(best: Trial, trial: Trial, rows: NDArray, trial_rows: NDArray) -> None:
    for kept, found in zip((*best[:3], *best.details), (*trial[:3], *trial.details), strict=True):
        kept[rows] = found.take(trial_rows, axis=0)


def _difference(new: Place, old: Place) -> Place:
    return Place(*(here - before for here, before in zip(new, old, strict=True)))


def _dot(first: NDArray, second: NDArray) -> NDArray:
    return (first * second).sum(axis=1, keepdims=True)


def _ratio(top: NDArray | float, bottom: NDArray, otherwise: float) -> NDArray:
    """Where `bottom` is positive."""
    return np.where(bottom > 1e-300, top / np.where(bottom > 1e-300, bottom, 1), otherwise)
