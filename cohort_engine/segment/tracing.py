"""Follows the layer on which a reviewer's points lie, outwards from them."""

import numpy as np
from numpy.typing import NDArray

from cohort_engine.segment.anchors import Pins
from cohort_engine.segment.band import Band
from cohort_engine.segment.volume import Volume

_FAINT_EDGE, _CLEAR_EDGE = 0.03, 0.08
_SIDE_UM = 32.0
_CROSSING = 5.0  # What it costs to cross tissue in depth, beside following it sideways with no edge.


def trace_layer(volume: Volume, pins: Pins, sign: int, old_um: NDArray, motion_um: NDArray) -> tuple[NDArray, NDArray]:
    """The layer all over the scan, and how clear an edge each pin is on, from 0 to 1.

    `sign` is 1 for an edge that brightens with depth. The `old_um` surface gives only the rough lie of the layers.
    """
    grid = volume.grid
    smooth = motion_um + grid.blur(old_um - motion_um, 250)
    guide = smooth + pins.spread(pins.depth_um - smooth[pins.at], grid)
    reach = float(np.percentile(np.abs(guide - old_um), 98)) + 120
    step = max(6.0, reach / 40)
    reach = step * np.ceil(reach / step)
    # The sweeps go one column at a time, which a GPU does slowly.
    wide = volume.band(guide, (-reach, reach), step_um=step, pitch_um=90 if grid.is_cube else 30).blurred(35).on_host()
    edge, clarity = _edge_like_pins(wide, pins, sign, volume.noise)
    # A stronger edge nearby would win a plain search, as it did before. What counts is being joined to the pins.
    detour = _detour_um(wide, pins, np.clip(1 - 1.6 * edge, 0, 1))
    rough = wide.search(0.3 * edge - np.minimum(detour / 200, 0.6), stiffness=0.15)

    guide = motion_um + grid.blur(rough - motion_um, 30)
    narrow = volume.band(guide, (-36, 36), step_um=4, pitch_um=60 if grid.is_cube else 20).blurred(30)
    reward = sign * narrow.rise(5) - 0.004 * np.abs(narrow.offsets_um)
    return narrow.search(reward, stiffness=0.6, span_um=(-20, 20)), clarity


def _at_pins(band: Band, pins: Pins) -> tuple[NDArray, NDArray, int]:
    return pins.at[0] // band.grid.bins[0], pins.at[1] // band.grid.bins[1], band.offsets_um.size // 2


def _edge_like_pins(band: Band, pins: Pins, sign: int, noise: float) -> tuple[NDArray, NDArray]:
    """Up to 1 where there is an edge with the same brightness about it as at the pins; and the pins' clarity."""
    bscans, ascans, middle = at = _at_pins(band, pins)
    rise = sign * band.rise(max(6, 0.7 * band.step_um))
    strength = rise[bscans, ascans, middle - 1 : middle + 2].max(axis=-1)
    edge = 1.6 * np.maximum(rise, 0) / np.maximum(pins.spread(strength, band.grid), _CLEAR_EDGE)[..., None]
    edge /= np.sqrt(1 + edge * edge)
    for side in (band.mean(-_SIDE_UM, 0), band.mean(0, _SIDE_UM)):
        edge *= np.clip(1.15 - np.abs(side - pins.spread(side[at], band.grid)[..., None]), 0.5, 1)
    return edge, np.clip((strength - max(_FAINT_EDGE, 2 * noise)) / (_CLEAR_EDGE - _FAINT_EDGE), 0, 1)


def _detour_um(band: Band, pins: Pins, resistance: NDArray) -> NDArray:
    """How much costlier each sample is to reach from a pin than the best in its column, by sweeps each way."""
    grid = band.grid
    cost = np.full(resistance.shape, 1e6, np.float32)
    cost[_at_pins(band, pins)] = 0
    descent = np.cumsum((0.1 + _CROSSING * resistance) * np.float32(band.step_um), axis=-1)
    for axis in grid.axes * (1 + grid.is_cube):
        costs, sideways, down = (np.moveaxis(values, axis, 0) for values in (cost, resistance, descent))
        onwards = list(range(len(costs))) * (1 + grid.closed)
        for order in (onwards, onwards[::-1]):
            for before, column in zip(order[:1] + order, order, strict=False):
                reached = np.minimum(costs[column], costs[before] + grid.pitch_um[axis] * sideways[column])
                reached = np.minimum.accumulate(reached - down[column], axis=-1) + down[column]
                costs[column] = np.minimum.accumulate((reached + down[column])[:, ::-1], -1)[:, ::-1] - down[column]
    return cost - cost.min(axis=-1, keepdims=True)
