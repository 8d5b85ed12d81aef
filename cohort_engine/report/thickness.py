"""Thickness maps and TSNIT profiles. The colour scales are fixed, so any two maps can be compared by eye."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from numpy.typing import NDArray

from cohort_engine.measure.thickness import MAP_AXIS_MM
from cohort_engine.report.style import COLOURS, DPI, Picture, compass, heading, place_axes, styled
from cohort_engine.schema.disc import LAYERS

_NAMES = {"rnfl": "RNFL", "trt": "Total retina", "choroid": "Choroid"}
# Evenly spaced in colour, so that one scale serves both a thinned layer and a swollen one.
_SCALES_UM = {
    "rnfl": (0, 50, 100, 200, 400, 1200),
    "trt": (0, 250, 300, 400, 700, 1600),
    "choroid": (0, 100, 200, 300, 400, 500),
}
_REACH_MM = float(MAP_AXIS_MM[-1])
COARSE_SHAPE = len(LAYERS), len(MAP_AXIS_MM[::2]), len(MAP_AXIS_MM[::2])
_WIDTH, _SIDE, _TITLE = 10.4, 2.7, 0.28  # Inches.


class MapRow(NamedTuple):
    label: str
    thickness_um: NDArray  # (layer, y, x), in right-eye orientation.


def thickness_maps(measured: xr.Dataset) -> NDArray | None:
    """`(layer, y, x)`, if the scan has any."""
    if "trt_um" not in measured:
        return None
    return np.array([measured[f"{layer}_um"] for layer in LAYERS])


def thickness_profiles(measured: xr.Dataset) -> dict[str, NDArray]:
    profiles = {layer: measured[name].to_numpy() for layer in LAYERS if (name := f"{layer}_tsnit_um") in measured}
    return {layer: profile for layer, profile in profiles.items() if np.isfinite(profile).any()}


@styled
def draw_maps(rows: Sequence[MapRow], eye: str = "OD", circle_mm: float | None = None) -> Figure:
    """Each row's three layers, as the fundus of `eye` is seen."""
    figure = Picture(figsize=(_WIDTH, len(rows) * (_TITLE + _SIDE + 0.08)), dpi=DPI)
    colours, angle = mpl.colormaps["turbo"].with_extremes(bad="0.88"), np.linspace(0, 2 * np.pi, 91)
    for number, row in enumerate(rows):
        for place, (layer, values) in enumerate(zip(LAYERS, row.thickness_um, strict=True)):
            axes = place_axes(figure, 0.1 + 3.45 * place, _TITLE + number * (_TITLE + _SIDE + 0.08), _SIDE, _SIDE)
            levels = np.linspace(0, 1, len(_SCALES_UM[layer]))
            pixels = colours(np.interp(values, _SCALES_UM[layer], levels), bytes=True)
            edge = _REACH_MM * len(values) / (len(values) - 1)
            seen = pixels if eye == "OD" else pixels[:, ::-1]
            axes.imshow(seen, origin="lower", extent=(-edge, edge, -edge, edge), interpolation="bilinear")
            # The colour bar shares the map's axes, since each axes costs as much as a picture.
            bar = colours(np.linspace(0, 1, 128)[:, None], bytes=True)
            ends = -0.9 * edge, 0.75 * edge
            axes.imshow(
                bar, origin="lower", extent=(edge + 0.15, edge + 0.4, *ends), interpolation="nearest", clip_on=False
            )
            for height, value in zip(np.interp(levels, (0, 1), ends), _SCALES_UM[layer], strict=True):
                axes.text(edge + 0.47, height, f"{value}{'+' * (value == _SCALES_UM[layer][-1])}", size=8, va="center")
            axes.text(edge + 0.15, 0.88 * edge, "µm", size=8)
            if circle_mm:
                axes.plot(circle_mm / 2 * np.cos(angle), circle_mm / 2 * np.sin(angle), color="white", linewidth=0.9)
            axes.plot([-2.8, -1.8], [-2.8, -2.8], color="black", linewidth=1.5)
            axes.text(-2.3, -2.7, "1 mm", size=7, ha="center")
            axes.set(xlim=(-edge, edge), ylim=(-edge, edge))
            axes.set_axis_off()
            compass(axes, eye, 0.04)
            heading(axes, ": ".join(filter(None, [_NAMES[layer], row.label])))
    return figure


@styled
def draw_profiles(profiles: Mapping[str, NDArray]) -> Figure:
    """Each layer's thickness at every TSNIT degree."""
    figure = Picture(figsize=(_WIDTH, 2.5), dpi=DPI)
    axes = place_axes(figure, 0.65, 0.12, 8.7, 2.08)
    top = max(1.08 * max(np.nanmax(profile) for profile in profiles.values()), 100)
    for place, (layer, profile) in enumerate(profiles.items()):
        (line,) = axes.plot(profile, color=COLOURS[list(LAYERS).index(layer)], linewidth=2 if layer == "rnfl" else 1.2)
        figure.text(0.91, 0.85 - 0.1 * place, _NAMES[layer], color=line.get_color())
    axes.set(xlim=(0, 360), ylim=(0, top))
    axes.set_xticks(range(0, 361, 90), ["T 0°", "S 90°", "N 180°", "I 270°", "T 360°"])
    axes.yaxis.set_major_locator(mpl.ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.grid(color="0.9")
    axes.xaxis.set_label_coords(0, 0)
    axes.yaxis.set_label_coords(-0.05, 0.5)
    axes.set_ylabel("Thickness (µm)")
    heading(axes, "")
    return figure


def coarse(maps: NDArray) -> NDArray:
    """Enough for a cohort's mean, in a tenth of the bytes."""
    return maps[:, ::2, ::2].astype(np.float16)
