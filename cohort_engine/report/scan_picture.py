"""One scan at a glance: where it lies on the fundus, and its surfaces on some of its B-scans."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from cohort_engine.report.style import DPI, Picture, backing, compass, heading, place_axes, styled, tag
from cohort_engine.schema.geometry import polygon_centroid

SURFACE_STYLES = {
    "ilm": ("ILM", "#ff4040"),
    "rnfl_bottom": ("RNFL, lower edge", "#2fd62f"),
    "rpe_top": ("Ellipsoid zone", "#19c8ff"),
    "rpe_bottom": ("Bruch's membrane", "#f2cf00"),
    "choroid_bottom": ("Choroid, lower edge", "#ff8a1f"),
}
BMO_COLOUR, _PATH_COLOUR = "#ff4dff", "#66b8ff"
_SLAB_UM = np.linspace(-60, 20, 9)  # About Bruch's membrane, where its opening shows best.
_MARGINS_UM = 150, 250
_LEAST_DEPTH_UM = 1000
_WIDTH, _SIDE, _GAP, _TITLE, _STRIP = 10.4, 3.3, 0.15, 0.28, 2.1  # Inches.


class Cut(NamedTuple):
    """A path through the scan, as the indices of its A-scans."""

    title: str
    bscans: NDArray
    ascans: NDArray
    is_circle: bool = False
    seen: NDArray | bool = True  # False where it leaves the scan.


class ScanArrays:
    """Plain arrays, each read once."""

    def __init__(self, scan: xr.Dataset, circle_mm: float | None) -> None:
        self.eye, self.pattern, self.row_um = (scan.attrs[name] for name in ("eye", "pattern", "spacing_z_um"))
        self.image, self.x, self.y = (np.ascontiguousarray(scan[name]) for name in ("image", "x_mm", "y_mm"))
        self.surfaces = {name: scan[name].to_numpy() for name in SURFACE_STYLES if name in scan}
        self.shift_um = scan["axial_shift_um"].to_numpy() if "axial_shift_um" in scan else np.zeros(len(self.x))
        parts = "x_mm", "y_mm", "z_um", "bscan", "ascan"
        points = np.array([scan[f"bmo_{part}"].to_numpy() if "bmo_x_mm" in scan else [] for part in parts], float)
        self.bmo_mm, self.bmo_z_um, self.bmo_index = points[:2], points[2], points[3:]
        self.has_outline = self.pattern in ("cube", "radial") and points.shape[1] > 2
        self.centre = polygon_centroid(self.bmo_mm) if self.has_outline else np.array([self.x.mean(), self.y.mean()])
        self.circle_mm = circle_mm if self.has_outline else None

    def circle(self) -> NDArray:
        """From temporal through superior."""
        angle, radius = np.linspace(0, 2 * np.pi, 721), (self.circle_mm or 0) / 2
        temporal = -1 if self.eye == "OD" else 1
        return self.centre[:, None] + radius * np.array([temporal * np.cos(angle), np.sin(angle)])

    def bscan(self, number: int) -> Cut:
        ascans = np.arange(self.x.shape[1])
        return Cut(f"B-scan {number}", np.full_like(ascans, number), ascans, self.pattern == "circle")

    def nearest(self, x: NDArray, y: NDArray) -> tuple[NDArray, NDArray]:
        """A cube's B-scans at `y`, and its A-scans at `x`."""
        return np.abs(self.y[:, 0] - y[:, None]).argmin(axis=1), np.abs(self.x[0] - x[:, None]).argmin(axis=1)


@styled
def draw_scan(scan: xr.Dataset, title: str = "", circle_mm: float | None = None) -> Figure:
    """`scan` needs only its image. `circle_mm` is the measuring circle's diameter, in the frame of `x_mm`."""
    arrays = ScanArrays(scan, circle_mm)
    beside, below = _choose_cuts(arrays)
    top = _TITLE + 0.3 * bool(title)
    figure = Picture(figsize=(_WIDTH, top + _SIDE + bool(below) * (_TITLE + _STRIP) + 0.36), dpi=DPI)
    fundus = place_axes(figure, 0.1, top, _SIDE, _SIDE)
    _draw_fundus(fundus, arrays, [*beside, *below])
    rows = (beside, 0.1 + _SIDE + _GAP, top, _SIDE), (below, 0.1, top + _SIDE + _TITLE, _STRIP)
    letters = iter("ABC")
    for cuts, left, row_top, height in rows:
        pitch = (_WIDTH - 0.1 + _GAP - left) / max(len(cuts), 1)
        for place, cut in enumerate(cuts):
            axes = place_axes(figure, left + place * pitch, row_top, pitch - _GAP, height)
            _draw_cut(axes, arrays, cut)
            heading(axes, f"{next(letters)}: {cut.title}")
    keys = [SURFACE_STYLES[name] for name in arrays.surfaces] + [("BMO", BMO_COLOUR)] * bool(arrays.bmo_mm.size)
    _draw_key(figure, keys)
    figure.text(0.5, 0.99, title, ha="center", va="top", size=11)
    return figure


def _choose_cuts(scan: ScanArrays) -> tuple[list[Cut], list[Cut]]:
    """Those beside the fundus view, and those below it."""
    n_bscans = len(scan.x)
    if scan.pattern == "cube":
        (row,), (column,) = scan.nearest(*scan.centre[:, None])
        down = Cut("Across the B-scans", np.arange(n_bscans), np.full(n_bscans, column))
        if not scan.circle_mm:
            return [scan.bscan(row), down], [scan.bscan(n_bscans // 4)]
        x, y = scan.circle()
        seen = (x >= scan.x.min()) & (x <= scan.x.max()) & (y >= scan.y.min()) & (y <= scan.y.max())
        return [scan.bscan(row), down], [Cut("Around the measuring circle", *scan.nearest(x, y), True, seen)]
    if n_bscans == 1:
        return [scan.bscan(0)], []
    if scan.pattern == "radial":
        slope = np.arctan2(np.abs(scan.y[:, -1] - scan.y[:, 0]), np.abs(scan.x[:, -1] - scan.x[:, 0]))
        first, *others = dict.fromkeys(int(np.abs(slope - aim).argmin()) for aim in (0, np.pi / 2, np.pi / 4))
    else:
        first, *others = dict.fromkeys([n_bscans // 2, 0, n_bscans - 1])
    return [scan.bscan(first)], [scan.bscan(number) for number in others]


def _draw_fundus(axes: Axes, scan: ScanArrays, cuts: list[Cut]) -> None:
    bounds = np.array([[scan.x.min(), scan.x.max()], [scan.y.min(), scan.y.max()]])
    reach = np.ptp(bounds, axis=1).max() / 2 * (1 if scan.pattern == "cube" else 1.25)
    _darken(axes, *(bounds.mean(axis=1, keepdims=True) + reach * np.array([-1, 1])))
    if scan.pattern == "cube":
        # The B-scans need not be evenly spaced.
        grid = np.ix_(*scan.nearest(*(np.linspace(low, high, round(_SIDE * DPI)) for low, high in bounds)))
        _show_grey(axes, en_face(scan)[grid][::-1], tuple(bounds.ravel()))
    else:
        axes.plot(
            *(np.pad(along, ((0, 0), (0, 1)), constant_values=np.nan).ravel() for along in (scan.x, scan.y)),
            color="0.45",
            linewidth=0.7,
        )
    for letter, share, cut in zip(
        "ABC",
        (0.13, 0.11 if scan.pattern == "cube" else 0.22, 0.125 if scan.pattern == "cube" else 0.88),
        cuts,
        strict=False,
    ):
        x, y = scan.x[cut.bscans, cut.ascans], scan.y[cut.bscans, cut.ascans]
        if not (cut.is_circle and scan.circle_mm):
            axes.plot(x, y, color=_PATH_COLOUR, linewidth=0.8)
        at = int(share * len(x))
        axes.text(x[at], y[at], letter, color="white", size=8, ha="center", va="center", bbox=backing("#1a5c9e"))
    if scan.circle_mm:
        axes.plot(*scan.circle(), color=_PATH_COLOUR, linewidth=1)
    if scan.has_outline:
        axes.plot(*np.c_[scan.bmo_mm, scan.bmo_mm[:, 0]], color=BMO_COLOUR, linewidth=1.3)
    else:
        axes.plot(*scan.bmo_mm, "o", color=BMO_COLOUR, markersize=3)
    compass(axes, scan.eye)
    _draw_scale(axes, None)
    side = "right" if scan.eye == "OD" else "left"
    heading(axes, f"{'En face' if scan.pattern == 'cube' else 'Scan pattern'}, {side} eye")


def en_face(scan: ScanArrays) -> NDArray:
    membrane = scan.surfaces.get("rpe_bottom")
    if membrane is None or np.isfinite(membrane).mean() < 0.5:
        return scan.image[:, ::4].mean(axis=1, dtype=np.float32)
    rows = (np.nan_to_num(membrane)[:, None] + _SLAB_UM[:, None].astype(np.float32)) / scan.row_um
    slab = np.take_along_axis(scan.image, rows.astype(np.intp).clip(0, scan.image.shape[1] - 1), axis=1)
    return slab.mean(axis=1, dtype=np.float32) * np.isfinite(membrane)


def _draw_cut(axes: Axes, scan: ScanArrays, cut: Cut) -> None:
    """Axial motion between the B-scans that it crosses is removed, as it is for every measure."""
    x, y = scan.x[cut.bscans, cut.ascans], scan.y[cut.bscans, cut.ascans]
    length = np.pi * scan.circle_mm if cut.is_circle and scan.circle_mm else np.hypot(np.diff(x), np.diff(y)).sum()
    shift = scan.shift_um[cut.bscans]
    surfaces = {
        name: np.where(cut.seen, um[cut.bscans, cut.ascans] - shift, np.nan) for name, um in scan.surfaces.items()
    }
    top, bottom = _depth_shown(list(surfaces.values()), -shift.max(), scan.image.shape[1] * scan.row_um - shift.min())
    _, n_rows, n_ascans = scan.image.shape
    first_rows = np.floor((top + shift) / scan.row_um + 0.5).astype(np.intp)
    rows = first_rows + np.arange(int(np.ceil((bottom - top) / scan.row_um)))[:, None]
    inside = (rows >= 0) & (rows < n_rows) & cut.seen
    grey = scan.image.take((rows + cut.bscans * n_rows) * n_ascans + cut.ascans, mode="clip") * inside
    half = length / (len(x) - 1) / 2
    _darken(axes, (-half, length + half), (bottom, top))
    _show_grey(axes, grey, (-half, length + half, top + len(rows) * scan.row_um, top))
    along = np.linspace(0, length, len(x))
    for name, depth in surfaces.items():
        axes.plot(along, depth, color=SURFACE_STYLES[name][1], linewidth=0.9)
    if not cut.is_circle:
        at, depth = bmo_on(scan, cut)
        axes.plot(np.interp(at, np.arange(len(x)), along), depth, "o", color=BMO_COLOUR, markersize=5, mec="white")
    if cut.is_circle:
        x, y, places = x - x.mean(), y - y.mean(), np.linspace(0, 1, 5)
    else:
        x, y, places = (x[[0, -1]] - x[[-1, 0]]), (y[[0, -1]] - y[[-1, 0]]), np.array([0.0, 1.0])
    inset = 0.13 * DPI / axes.bbox.width
    for place in places:
        at = round(place * (len(x) - 1))
        tag(axes, bearing(x[at], y[at], scan.eye), np.clip(place, inset, 1 - inset), 0.945)
    _draw_scale(axes, 200)


def _depth_shown(surfaces: list[NDArray], top: float, bottom: float) -> tuple[float, float]:
    """The tissue with a margin; or the whole window, if too little was found to say where the tissue is."""
    found = np.isfinite(surfaces)
    if not found.size or found.any(axis=0).mean() < 0.5:
        return top, bottom
    top, bottom = np.nanmin(surfaces) - _MARGINS_UM[0], np.nanmax(surfaces) + _MARGINS_UM[1]
    spare = max(_LEAST_DEPTH_UM - (bottom - top), 0) / 2
    return top - spare, bottom + spare


def bmo_on(scan: ScanArrays, cut: Cut) -> tuple[NDArray, NDArray]:
    """Where a straight cut meets the opening's edge: the place along it, and the depth."""
    if scan.pattern != "cube":
        own = scan.bmo_index[0] == cut.bscans[0]
        return scan.bmo_index[1, own], scan.bmo_z_um[own]
    is_bscan = cut.bscans[0] == cut.bscans[-1]
    across, along = scan.bmo_index if is_bscan else scan.bmo_index[::-1]
    points = np.array([across - (cut.bscans if is_bscan else cut.ascans)[0], along, scan.bmo_z_um])
    following = np.roll(points, -1, axis=1)
    crosses = (points[0] > 0) != (following[0] > 0)
    start, end = points[:, crosses], following[:, crosses]
    _, along, depth = start + (end - start) * start[0] / (start[0] - end[0])
    return along, depth


def bearing(x: float, y: float, eye: str) -> str:
    eighths = round(np.arctan2(y, x if eye == "OD" else -x) / (np.pi / 4)) % 8
    return ("N", "NS", "S", "TS", "T", "TI", "I", "NI")[eighths]


def _darken(axes: Axes, across: NDArray | tuple, down: NDArray | tuple) -> None:
    axes.set(xlim=tuple(across), ylim=tuple(down), facecolor="black")
    axes.xaxis.set_visible(False)
    axes.yaxis.set_visible(False)
    axes.spines[:].set_visible(False)


def _show_grey(axes: Axes, grey: NDArray, extent: tuple) -> None:
    lit = grey[::3, ::3][grey[::3, ::3] > 0]  # Padding must not set the contrast.
    low, high = np.percentile(lit, [1, 99.7]) if lit.size else (0, 255)
    axes.imshow(
        grey,
        cmap="gray",
        vmin=low,
        vmax=max(high, low + 1),
        extent=extent,
        aspect="auto",
        interpolation="bilinear",
        interpolation_stage="data",
    )


def _draw_scale(axes: Axes, depth_um: float | None) -> None:
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    inch_x, inch_y = (right - left) * DPI / axes.bbox.width, (top - bottom) * DPI / axes.bbox.height
    x, y = left + 0.1 * inch_x, bottom + 0.1 * inch_y
    for colour, width in (("black", 3), ("white", 1.5)):
        axes.plot([x + 1, x, x], [y, y, y - (depth_um or 0)], color=colour, linewidth=width)
    label = "1 mm" + (f" × {depth_um:g} µm" if depth_um else "")
    axes.text(x + 0.06 * inch_x, y + 0.07 * inch_y, label, color="white", size=7, bbox=backing("black"))


def _draw_key(figure: Figure, keys: list[tuple[str, str]]) -> None:
    y = 0.12 / figure.get_figheight()
    for place, (label, colour) in enumerate(keys):
        figure.text(0.03 + 0.165 * place, y, "■", color=colour)
        figure.text(0.045 + 0.165 * place, y, label)
