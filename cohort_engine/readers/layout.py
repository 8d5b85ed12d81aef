"""Where each A-scan lies on the fundus, and the order in which the product stores them."""

import cmath
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cohort_engine.readers.raw import Circle, Series, Track
from cohort_engine.readers.tracks import MIN_CUBE_BSCANS, as_stack
from cohort_engine.schema.errors import ScanError

_WIDTH_MM, _DEPTH_MM = (1.5, 30.0), (0.4, 15.0)
_MAX_ROTATION_DEG = 20.0  # Enough for any scan that is aligned with the fovea.


@dataclass(frozen=True)
class Layout:
    pattern: str
    spacing: dict[str, float]
    positions: NDArray  # Complex `(bscan, ascan)`, as stored.
    bscans: NDArray  # The file's B-scans, in the order stored.
    ascans: NDArray
    is_transposed: bool = False  # A cube of vertical B-scans is stored as horizontal ones.
    rotation_deg: float = 0.0
    order_status: str | None = None

    def arrange(self, array: NDArray) -> NDArray:
        """An image or a surface, from the file's order into the stored one."""
        array = array[_as_slice(self.bscans)][..., _as_slice(self.ascans)]
        return array.swapaxes(0, -1) if self.is_transposed else array


def lay_out(series: Series, fields: Mapping[str, Any], eye: str) -> Layout:
    pattern = _pattern(series, fields.get("pattern"))
    spacing = _spacing(series, fields, pattern)
    n_ascans = series.shape[2]
    along = (np.arange(n_ascans) - (n_ascans - 1) / 2) * spacing["spacing_x_um"] / 1000
    plain = Layout(pattern, spacing, along[None], np.array(series.bscans), np.arange(n_ascans))
    if pattern == "circle":
        return _circle(plain, series.tracks[0] if series.tracks else None, eye)
    if pattern == "radial":
        return _radial(plain, series.tracks or (), series.order_status, series.frames is not None)
    return _parallel(plain, series, fields.get("bscan_order"))


def missing_columns(series: Series) -> list[str]:
    """What a manifest must add before this series can be laid out."""
    if series.needs_geometry:
        return ["geometry"]
    if series.track_unit == "degrees":
        return ["mm_per_degree"]
    names = ["pattern", *_extents(series, series.pattern or "cube")]
    return [name for name in names if getattr(series, name) is None]


def _as_slice(indices: NDArray) -> slice | NDArray:
    """A slice gives a view, which saves copying the image."""
    step = 1 if indices[-1] >= indices[0] else -1
    if (np.diff(indices) != step).any():
        return indices
    return slice(indices[0], None if indices[-1] + step < 0 else indices[-1] + step, step)


def _pattern(series: Series, stated: str | None) -> str:
    n_bscans, known = len(series.bscans), series.pattern
    if series.needs_geometry or (not series.tracks and (stated or known) == "radial"):
        raise ScanError("The file does not say where its B-scans lie. Give their end points in a `geometry` file.")
    is_a_matter_of_name = series.pattern_is_derived and {stated, known} == {"cube", "raster"}
    if stated and known and stated != known and not is_a_matter_of_name:
        raise ScanError(f"The manifest says {stated} but the file is a {known}. Correct `pattern`.")
    pattern = stated or known
    if pattern is None:
        raise ScanError(
            "The file does not say how it was scanned. Give cube, raster, radial, circle or line as `pattern`."
        )
    if (pattern in ("line", "circle")) != (n_bscans == 1) or (pattern == "cube" and n_bscans < MIN_CUBE_BSCANS):
        raise ScanError(f"A {pattern} cannot have {n_bscans} B-scan(s). Correct `pattern`.")
    return pattern


def _extents(series: Series, pattern: str) -> dict[str, tuple[int, tuple[float, float]]]:
    extents = {"spacing_x_um": (series.shape[2], _WIDTH_MM)}
    if len(series.bscans) > 1 and pattern != "radial":
        extents["spacing_y_um"] = len(series.bscans), _WIDTH_MM if pattern == "cube" else (0.02, _WIDTH_MM[1])
    return extents | {"spacing_z_um": (series.shape[1], _DEPTH_MM)}


def _spacing(series: Series, fields: Mapping[str, Any], pattern: str) -> dict[str, float]:
    if series.track_unit == "degrees":
        raise ScanError(
            "The file gives its width only in degrees. Fill in `spacing_x_um`, or `mm_per_degree` "
            "(0.292 for an eye of no refractive error)."
        )
    if series.track_unit != "mm":
        raise ScanError("The B-scans' positions are in pixels. Fill in `spacing_x_um` for the first B-scan.")
    # Tracks have already been brought to the manifest's scale.
    settled = {"spacing_x_um": series.tracks, "spacing_y_um": fields.get("geometry")}
    extents = _extents(series, pattern)
    spacing = {name: (not settled.get(name) and fields.get(name)) or getattr(series, name) for name in extents}
    if unknown := [f"`{name}`" for name, value in spacing.items() if value is None]:
        raise ScanError(f"The file does not give its scale. Fill in {' and '.join(unknown)} in the manifest.")
    for name, (count, (least, most)) in extents.items():
        if not least <= (extent := count * spacing[name] / 1000) <= most:
            raise ScanError(
                f"`{name}` of {spacing[name]:g} makes the scan {extent:.3g} mm across, "
                f"outside {least:g} to {most:g} mm. Give it in µm."
            )
    return {name: float(value) for name, value in spacing.items()}


def _circle(plain: Layout, track: Track | None, eye: str) -> Layout:
    """Stored from temporal through superior, whichever way it was scanned."""
    n_ascans, temporal, ascans, rotation = len(plain.ascans), -1 if eye == "OD" else 1, plain.ascans, 0.0
    radius = n_ascans * plain.spacing["spacing_x_um"] / 2000 / np.pi
    if isinstance(track, Circle):
        rotation = cmath.phase((track.start - track.centre) / temporal)
        is_askew = abs(math.degrees(rotation)) > _MAX_ROTATION_DEG
        if track.clockwise is not None:
            sense = -1 if track.clockwise else 1
            first = round(-sense * rotation * n_ascans / (2 * np.pi)) if is_askew else 0
            ascans = (first + sense * temporal * ascans) % n_ascans
        elif abs(math.sin(rotation)) > math.sin(math.radians(_MAX_ROTATION_DEG)):
            raise ScanError("The circle starts far from the horizontal, in an unknown direction. Export it as DICOM.")
        rotation *= not is_askew
    positions = radius * temporal * np.exp(temporal * 2j * np.pi * plain.ascans[None] / n_ascans)
    return replace(plain, positions=positions, ascans=ascans, rotation_deg=math.degrees(rotation))


def _radial(plain: Layout, tracks: Sequence[Track], order_status: str, has_circles: bool) -> Layout:
    centres, starts = np.array([(track.centre, track.start) for track in tracks]).T[..., None]
    share = (2 * plain.ascans + 1) / len(plain.ascans) - 1
    positions = centres - centres.mean() + (centres - starts) * share
    # A set with circles is turned as a whole, to the fovea. Its lines take the circles' axes, so their sectors agree.
    rotation = (math.degrees(cmath.phase((centres - starts)[0, 0])) + 45) % 90 - 45
    rotation = rotation if has_circles and abs(rotation) <= _MAX_ROTATION_DEG else 0.0
    turned = positions * cmath.rect(1, -math.radians(rotation))
    return replace(plain, positions=turned, order_status=order_status, rotation_deg=rotation)


def _parallel(plain: Layout, series: Series, stated_order: str | None) -> Layout:
    n_bscans, tracks, rotation = len(plain.bscans), series.tracks, 0.0
    offsets = np.arange(n_bscans) * (-1.0 if series.bscan_order == "superior_first" else 1.0)
    if tracks and (stack := as_stack(tracks)):
        rotation = math.degrees(cmath.phase(stack.direction))
        offsets = np.array(stack.offsets) / (stack.pitch or 1)
        plain = replace(plain, ascans=plain.ascans[:: -1 if stack.is_backwards else 1])
        edges = np.array([((track.start / stack.direction).real, track.length) for track in tracks])
        if np.ptp(edges, axis=0).max() > 0.01 * tracks[0].length:
            raise ScanError("The parallel B-scans differ in length or start. Export them on one grid.")
    if n_bscans == 1:
        # A line that is not nearly horizontal has no nasal side, and its positions must show that.
        turn = 1 if abs(rotation) <= _MAX_ROTATION_DEG else cmath.rect(1, math.radians(rotation))
        return replace(plain, positions=plain.positions * turn, rotation_deg=rotation)

    status = series.order_status
    if stated_order and (offsets[0] > offsets[-1]) != (stated_order == "superior_first"):
        if tracks and status != "unverified":
            raise ScanError(f"`bscan_order` is {stated_order}, but the B-scans' positions say not. Leave it empty.")
        offsets = -offsets
    order = np.argsort(-offsets, kind="stable")
    offsets, even = offsets[order] - (offsets.max() + offsets.min()) / 2, (n_bscans - 1) / 2 - np.arange(n_bscans)
    if np.diff(offsets).max() > -0.01:
        raise ScanError("Two B-scans lie at one position. Export one B-scan, or their average, for each.")
    y = (even if np.abs(offsets - even).max() < 0.05 else offsets) * plain.spacing["spacing_y_um"] / 1000
    layout = replace(
        plain,
        positions=plain.positions + 1j * y[:, None],
        bscans=plain.bscans[order],
        rotation_deg=rotation,
        order_status="stated" if stated_order and status != "verified" else status,
    )
    if abs(rotation) <= _MAX_ROTATION_DEG:
        return layout
    if plain.pattern == "cube" and abs(rotation - 90) <= _MAX_ROTATION_DEG:
        return _transposed(layout)
    raise ScanError(
        f"The B-scans run {rotation:.0f}° from the horizontal, so they have no nasal side. Set `use` to no."
    )


def _transposed(layout: Layout) -> Layout:
    spacing = layout.spacing
    return replace(
        layout,
        spacing=spacing | {"spacing_x_um": spacing["spacing_y_um"], "spacing_y_um": spacing["spacing_x_um"]},
        positions=1j * layout.positions[:, ::-1].T,
        ascans=layout.ascans[::-1],
        is_transposed=True,
        rotation_deg=layout.rotation_deg - 90,
    )
