"""Surfaces drawn elsewhere: by the device, by other software, or as a mask of labels."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cohort_engine.readers import formats
from cohort_engine.readers.layout import Layout
from cohort_engine.readers.raw import Series, check_limits
from cohort_engine.readers.series import with_axes
from cohort_engine.readers.source import require_side_file
from cohort_engine.schema.errors import ScanError
from cohort_engine.schema.inputs import DEVICE_SURFACES, GIVEN_SURFACES

Surfaces = dict[str, NDArray]
_THICKNESS_UM = (120, 1500)
_ARRAY_NAMES = tuple(name + unit for name in GIVEN_SURFACES for unit in ("", "_um", "_px"))


def given_surfaces(series: Series, layout: Layout, fields: Mapping[str, Any], eye: str) -> tuple[Surfaces, str | None]:
    """In µm and in the stored order, with a name for their source."""
    if not (stated := fields.get("surfaces")):
        return {}, None
    with formats.parsing("The `surfaces` file"):
        if stated == DEVICE_SURFACES:
            surfaces, source = _from_rows(series.surfaces() if series.surfaces else {}, series, layout), "device"
        else:
            surfaces, source = _read(Path(stated), series, layout, fields, eye)
    window_um = series.shape[1] * layout.spacing["spacing_z_um"]
    # Missing points are often marked with a huge number.
    surfaces = {name: np.where(np.abs(depth) < 2 * window_um, depth, np.nan) for name, depth in surfaces.items()}
    surfaces = {name: surfaces[name] for name in GIVEN_SURFACES if np.isfinite(surfaces.get(name, np.nan)).any()}
    if not surfaces:
        holder = "The scan's file" if stated == DEVICE_SURFACES else "The `surfaces` file"
        raise ScanError(f"{holder} holds none of {', '.join(GIVEN_SURFACES)}. Correct `surfaces`, or leave it empty.")
    thickness = np.ravel(surfaces.get("rpe_bottom", np.nan) - surfaces.get("ilm", np.nan))
    if stated != DEVICE_SURFACES and np.isfinite(thickness).any():
        typical = np.nanmedian(thickness)
        if not _THICKNESS_UM[0] <= typical <= _THICKNESS_UM[1]:
            raise ScanError(f"`surfaces` make the retina {typical:.0f} µm thick. Check their names, unit and labels.")
    return surfaces, source


def _read(path: Path, series: Series, layout: Layout, fields: Mapping[str, Any], eye: str) -> tuple[Surfaces, str]:
    require_side_file("surfaces", path)
    found, row_um = formats.identify(path), layout.spacing["spacing_z_um"]
    checked_eye = None if fields.get("eye_override") else eye
    if fields.get("surface_labels"):
        return _from_rows(_mask_edges(path, series, fields), series, layout), "label mask"
    if found is formats.DICOM:
        from cohort_engine.readers.height_map import read_height_map

        return _from_rows(read_height_map(path, series), series, layout), "DICOM height map"
    if path.suffix.lower() == ".xml":
        from cohort_engine.readers.iowa import read_iowa

        rows = read_iowa(path, checked_eye)
        return {name: _fitted(depth, layout.positions.shape) * row_um for name, depth in rows.items()}, "Iowa XML"

    rows = {
        re.sub("_(um|px)$", "", name): depth / (1 if name.endswith("_px") else row_um)
        for name, depth in _named_arrays(path, found, checked_eye).items()
    }
    if found in (formats.NETCDF, formats.ZARR):  # As exported, so in the stored order.
        return {name: _fitted(depth, layout.positions.shape) * row_um for name, depth in rows.items()}, "arrays"
    return _from_rows(rows, series, layout), "arrays"


def _named_arrays(path: Path, found: formats.Format | None, eye: str | None) -> Surfaces:
    if found in (formats.NETCDF, formats.ZARR):
        from cohort_engine.readers.datasets import read_maps

        return read_maps(path, _ARRAY_NAMES, eye)
    if found is formats.MAT:
        from cohort_engine.readers.matlab import read_variables

        return read_variables(path, _ARRAY_NAMES)
    if path.suffix.lower() != ".npz":
        raise ScanError(
            "`surfaces` must name Iowa XML, a DICOM height map, or named arrays (NPZ, MAT, NetCDF, Zarr). "
            "For a label mask, fill in `surface_labels`."
        )
    with np.load(path) as arrays:
        names = [name for name in _ARRAY_NAMES if name in arrays]
        if any(arrays.zip.getinfo(f"{name}.npy").file_size > 2**28 for name in names):
            raise ScanError("An array in `surfaces` is larger than any surface. Save one value for each A-scan.")
        return {name: arrays[name] for name in names}


def _from_rows(rows: Surfaces, series: Series, layout: Layout) -> Surfaces:
    shape, row_um = (series.shape[0], series.shape[2]), layout.spacing["spacing_z_um"]
    return {name: layout.arrange(_fitted(depth, shape)) * row_um for name, depth in rows.items()}


def _fitted(depth: NDArray, shape: tuple[int, ...]) -> NDArray:
    depth = np.atleast_2d(depth).astype(float)
    if depth.shape != shape:
        found, wanted = (" x ".join(map(str, sizes)) for sizes in (depth.shape, shape))
        raise ScanError(f"`surfaces` are {found}, but the scan has {wanted} B-scans x A-scans. Give this scan's own.")
    return depth


def _mask_edges(path: Path, series: Series, fields: Mapping[str, Any]) -> Surfaces:
    from cohort_engine.readers import pictures
    from cohort_engine.readers.manifest import parse_labels

    found = formats.require_format(path)
    is_pictures = found is formats.PICTURES
    mask = (pictures.list_series(path, as_labels=True) if is_pictures else formats.read_headers(path, found))[0]
    # A mask that is saved like its image has the image's axes.
    mask = with_axes(mask, fields.get("axes") if mask.axes == series.axes else None)
    check_limits(mask.shape)
    if mask.shape != series.shape:
        sizes = (" x ".join(map(str, shape)) for shape in (mask.shape, series.shape))
        raise ScanError("The mask in `surfaces` is {}, but the scan is {}. Give this scan's own.".format(*sizes))
    labels, edges = mask.load(), {}
    for name, wanted in parse_labels(fields["surface_labels"]).items():
        inside = np.isin(labels, wanted)
        if not (is_present := inside.any(axis=1)).any():
            raise ScanError(f"The mask has no pixel with the label of {name}. Correct `surface_labels`.")
        is_lower = name.endswith("_bottom")
        edge = series.shape[1] - inside[:, ::-1].argmax(axis=1) if is_lower else inside.argmax(axis=1)
        # A layer that reaches the window's edge has its surface somewhere beyond.
        edges[name] = np.where(is_present & (edge > 0) & (edge < series.shape[1]), edge, np.nan)
    return edges
