"""A file and its manifest row, made into a scan. Whatever neither of them says is an error."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import xxhash
from numpy.typing import NDArray

from cohort_engine.readers.formats import parsing, require_format
from cohort_engine.readers.intensity import grey_levels
from cohort_engine.readers.layout import Layout, lay_out
from cohort_engine.readers.positions import read_points
from cohort_engine.readers.raw import AXES, Series
from cohort_engine.readers.series import choose, scans_in
from cohort_engine.readers.source import require_side_file, side_files
from cohort_engine.readers.surfaces import given_surfaces
from cohort_engine.schema.errors import ScanError
from cohort_engine.schema.variables import make_dataset


def read_scan(path: str | Path, fields: Mapping[str, Any] | None = None) -> xr.Dataset:
    """`fields` are the manifest's values for this scan, such as `eye`, `pattern` and the spacings."""
    path, fields = Path(path), fields or {}
    found = require_format(path)
    with parsing(f"The {found.name} file"), np.errstate(all="ignore"):
        series = choose(scans_in(path, found, fields), fields.get("series"))
        eye = _eye(series, fields)
        layout = lay_out(series, fields, eye)
        as_saved, transform = series.load(), series.intensity_transform
        if transform is None:
            as_saved, transform = grey_levels(as_saved, fields.get("intensity"))
        if series.axes and series.axes != AXES and not fields.get("axes"):
            _check_depth_axis(as_saved, series.axes)
        as_saved = np.ascontiguousarray(as_saved)
        arrays = {"image": np.ascontiguousarray(layout.arrange(as_saved))}
        arrays |= {"x_mm": layout.positions.real, "y_mm": layout.positions.imag}
        surfaces, surfaces_source = given_surfaces(series, layout, fields, eye)
        arrays |= {f"given_{name}": surface for name, surface in surfaces.items()}
        if fields.get("bmo_points"):
            arrays |= _given_points(Path(fields["bmo_points"]), series, layout)

    attrs = {
        "eye": eye,
        "pattern": layout.pattern,
        **layout.spacing,
        "device": series.device,
        "pixel_digest": _digest(as_saved, series),
        "file_format": found.name,
        "bscan_order_status": layout.order_status,
        "bscans_reversed": bool(layout.bscans[0] > layout.bscans[-1]) or None,
        "bscans_transposed": layout.is_transposed or None,
        "scan_rotation_deg": round(layout.rotation_deg, 2) or None,
        "intensity_transform": transform,
        "lateral_scale_is_corrected": series.scale_is_corrected or None,
        "surfaces_source": surfaces_source,
    }
    return make_dataset(arrays, **{name: value for name, value in attrs.items() if value is not None})


def header_problem(path: str | Path, fields: Mapping[str, Any]) -> str | None:
    """Why `read_scan` would fail, as far as headers can tell. It reads no pixels, so it suits a dry run."""
    try:
        for column, file in side_files(fields).items():
            require_side_file(column, file)
        found = require_format(Path(path))
        with parsing(f"The {found.name} file"):
            series = choose(scans_in(Path(path), found, fields), fields.get("series"))
            lay_out(series, fields, _eye(series, fields))
    except ScanError as error:
        return str(error)
    return None


def _eye(series: Series, fields: Mapping[str, Any]) -> str:
    stated = fields.get("eye")
    if fields.get("eye_override"):
        return fields["eye_override"]
    if stated and series.eye and stated != series.eye:
        raise ScanError(
            f"The manifest says {stated} but the file says {series.eye}. Correct `eye`, or set `eye_override`."
        )
    if eye := stated or series.eye:
        return eye
    raise ScanError("The file does not say which eye this is. Give OD or OS in the `eye` column.")


def _digest(as_saved: NDArray[np.uint8], series: Series) -> str:
    """In the file's order, so that correcting `bscan_order` leaves it alone."""
    digest = xxhash.xxh3_128(repr((len(series.bscans), *as_saved.shape[1:])).encode())
    for bscan in series.bscans:
        digest.update(as_saved[bscan].data)
    return digest.hexdigest()


def _check_depth_axis(image: NDArray, presumed: tuple[str, ...]) -> None:
    """Brightness varies far more with depth than across the retina."""
    sample = image[tuple(slice(None, None, -(-size // 48)) for size in image.shape)]
    across, depth, along = (sample.mean(axis=others).std() for others in ((1, 2), (0, 2), (0, 1)))
    if max(across, along) > 2 * depth + 3:
        raise ScanError(f"The array's axes are not {' '.join(presumed)}. Give their order in the `axes` column.")


def _given_points(path: Path, series: Series, layout: Layout) -> dict[str, NDArray]:
    points = np.array(read_points(path, series.shape))
    bscan, ascan, row = points[np.isin(points[:, 0], layout.bscans)].T
    if not bscan.size:
        return {}
    bscan = (bscan[:, None] == layout.bscans).argmax(axis=1)
    ascan = np.interp(ascan, np.arange(len(layout.ascans)), np.argsort(layout.ascans))
    if layout.is_transposed:
        return {"given_bmo_bscan": ascan, "given_bmo_ascan": bscan, "given_bmo_row": row}
    return {"given_bmo_bscan": bscan, "given_bmo_ascan": ascan, "given_bmo_row": row}
