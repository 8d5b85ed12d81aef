"""Closed outlines about the disc, by graph search on spokes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from cohort_engine.graphsearch import Penalty, Step, SurfaceProblem, find_surfaces

STEP_UM = 12.0
OFFSETS_UM = STEP_UM * np.arange(-70, 71)
_COST_UNITS = 4  # For each µm.
_FORBIDDEN_UM = 1e4
_STIFFNESS = 0.0003  # A jump of J µm between spokes that are A radians apart costs this times J² / A².
_GIVEN_PULL, _FOUND_PULL, _FOUND_REACH_UM = 12.0, 2.0, 120.0
_BEND_RAD = 0.5
_SLACK = 0.01  # Lets two close points that disagree be averaged, where an exact fit would swing wide.


class Anchors(NamedTuple):
    """Points that the outline should pass: through them if the user gave them, else near."""

    angle: NDArray
    radius_um: NDArray
    given: NDArray[np.bool_]

    def cost_um(self, angle: NDArray, radius_um: NDArray) -> NDArray:
        cost = np.zeros_like(radius_um)
        for at, radius, given in zip(*self, strict=True):
            spoke = np.cos(angle - at).argmax()
            miss = np.abs(radius_um[spoke] - radius)
            cost[spoke] += _GIVEN_PULL * miss if given else _FOUND_PULL * np.minimum(miss, _FOUND_REACH_UM)
        return cost

    def bend(self, angle: NDArray, radius_um: NDArray) -> NDArray:
        """The outline, moved smoothly onto the given points."""
        return bend(angle, radius_um, self.angle[self.given], self.radius_um[self.given])


def bend(angle: NDArray, values: NDArray, at: NDArray, targets: NDArray) -> NDArray:
    """Values round a circle, changed smoothly so as to meet the targets `at` some angles."""

    def influence(on: NDArray) -> NDArray:
        apart = 2 * np.abs(np.sin((on[:, None] - at) / 2)) / _BEND_RAD
        return (1 + apart) * np.exp(-apart)

    miss = targets - np.interp(at, angle, values, period=2 * np.pi)
    return values + influence(angle) @ np.linalg.solve(influence(at) + _SLACK * np.eye(at.size), miss)


def search(
    angle: NDArray, guess_um: NDArray, cost_um: Callable[[NDArray], NDArray], limits_um: tuple[NDArray | float, float]
) -> NDArray:
    """The radius on each spoke of least cost, which `cost_um` gives for radii `(spoke, sample)`.

    Roughness is charged against the oval nearest to the guess, so an oval or off-centre disc is not rounded off.
    """
    least, most = np.reshape(limits_um[0], (-1, 1)), limits_um[1]
    radii = np.clip(_oval(angle, guess_um)[:, None], least, most) + OFFSETS_UM
    cost = cost_um(radii)
    cost = np.where((radii < least) | (radii > most), _FORBIDDEN_UM, cost - cost.min(axis=1, keepdims=True))
    weight = _COST_UNITS * _STIFFNESS * (STEP_UM * angle.size / (2 * np.pi)) ** 2
    rules = [Step(0, 0, closed=True, penalty=Penalty.quadratic(max(round(weight), 1), reach=6))]
    labels = find_surfaces(SurfaceProblem(np.rint(_COST_UNITS * cost).astype(np.int32)[None], rules))[0]
    return radii[:, 0] + STEP_UM * ndimage.gaussian_filter1d(labels.astype(float), angle.size / 60, mode="wrap")


def _oval(angle: NDArray, radius_um: NDArray) -> NDArray:
    """The first two harmonics, fitted so that a few stray spokes count for little."""
    terms = np.column_stack([np.ones_like(angle), *(wave(k * angle) for k in (1, 2) for wave in (np.cos, np.sin))])
    fitted = np.full(angle.size, np.median(radius_um))
    for _ in range(6):
        weight = np.hypot(radius_um - fitted, 30) ** -0.5
        fitted = terms @ np.linalg.lstsq(terms * weight[:, None], radius_um * weight)[0]
    return fitted
