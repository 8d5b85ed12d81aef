"""What the positions of a series' B-scans say about its pattern and scale."""

import cmath
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cohort_engine.readers.raw import Circle, Line, Series, Track
from cohort_engine.schema.errors import ScanError

_PARALLEL_WITHIN = math.radians(0.5)
_ROUNDING = 0.02  # A header's spacing is kept if rounded positions come this close to it.
MIN_CUBE_BSCANS = 8


class Stack(NamedTuple):
    """Parallel lines in their own axes."""

    direction: complex  # Of length 1: rightwards, or upwards for lines nearer the vertical.
    offsets: list[float]  # Of each line, to the left of `direction`.
    is_backwards: bool

    @property
    def pitch(self) -> float:
        return (max(self.offsets) - min(self.offsets)) / max(len(self.offsets) - 1, 1)


def from_picture(x: float, y: float) -> complex:
    """A point on a fundus picture, whose y runs downwards."""
    return complex(x, -y)


def are_usable(tracks: Sequence[Track]) -> bool:
    """Some writers fill in zeros, or repeat one position for every B-scan."""
    are_whole = all(math.isfinite(track.length) and track.length > 0 for track in tracks)
    return are_whole and (len(tracks) == 1 or len(set(tracks)) > 1)


def scaled(series: Series, factor: float) -> Series:
    tracks: list[Track] = [
        Line(factor * track.start, factor * track.end)
        if isinstance(track, Line)
        else Circle(factor * track.start, factor * track.centre, track.clockwise)
        for track in series.tracks or ()
    ]
    return replace(series, tracks=tracks, track_unit="mm", spacing_x_um=None, spacing_y_um=None)


def split(series: Series) -> list[Series]:
    """The straight B-scans as one scan, and each circle as another."""
    if not (tracks := series.tracks):
        return [series]
    lines = tuple(place for place, track in enumerate(tracks) if isinstance(track, Line))
    circles = sorted(set(range(len(tracks))) - set(lines), key=lambda place: (tracks[place].length, place))
    parts = {"lines": lines} if lines else {}
    parts |= {f"circle-{number}": (place,) for number, place in enumerate(circles, 1)}
    if len(parts) == 1:
        return [series]
    return [
        replace(
            series,
            name=f"{series.name}-{part}".lstrip("-"),
            frames=frames,
            tracks=[tracks[frame] for frame in frames],
            pattern=None,
            spacing_x_um=None,
        )
        for part, frames in parts.items()
    ]


def settle(series: Series) -> Series:
    """With the pattern and the spacings that its tracks imply."""
    if series.frame_spacing_z_um:
        rows_um = [series.frame_spacing_z_um[frame] for frame in series.bscans]
        if max(rows_um) > 1.002 * min(rows_um):
            raise ScanError("The B-scans differ in their spacing between rows. Export them on one scale.")
        series = replace(series, spacing_z_um=rows_um[0])
    if not (tracks := series.tracks):
        return series
    length, pitch = sum(track.length for track in tracks) / len(tracks), None
    if len(tracks) == 1:
        pattern = "circle" if isinstance(tracks[0], Circle) else "line"
    elif stack := as_stack(tracks):
        pitch = stack.pitch
        pattern = cube_or_raster(len(tracks), pitch, length)
    elif all(abs(track.centre - tracks[0].centre) < 0.1 * length for track in tracks):
        pattern = "radial"
    else:
        raise ScanError("The B-scans are neither parallel nor through one centre. Export each set on its own.")
    series = replace(series, pattern=pattern, pattern_is_derived=True)
    if series.track_unit != "mm":
        return series
    return replace(
        series,
        spacing_x_um=_unrounded(1000 * length / series.shape[2], series.spacing_x_um),
        spacing_y_um=pitch and _unrounded(1000 * pitch, series.spacing_y_um),
    )


def cube_or_raster(n_bscans: int, pitch: float, length: float) -> str:
    return "cube" if n_bscans >= MIN_CUBE_BSCANS and n_bscans * pitch >= 0.4 * length else "raster"


def as_stack(tracks: Sequence[Track]) -> Stack | None:
    """None unless the lines are parallel."""
    runs = [(track.centre - track.start) / abs(track.centre - track.start) for track in tracks]
    if any(abs(cmath.phase(run / runs[0])) > _PARALLEL_WITHIN for run in runs):
        return None
    run = sum(runs) / abs(sum(runs))
    is_backwards = max(run.real, run.imag, key=abs) < 0
    direction = -run if is_backwards else run
    return Stack(direction, [(track.centre / direction).imag for track in tracks], is_backwards)


def _unrounded(measured: float, declared: float | None) -> float:
    return declared if declared and abs(measured / declared - 1) < _ROUNDING else round(measured, 5)
