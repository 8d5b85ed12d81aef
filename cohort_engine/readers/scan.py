"""A file and its manifest row, made into a scan. Whatever neither of them says is an error."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cohort_engine.readers import cirrus, npy, pictures
from cohort_engine.readers.raw import RawScan
from cohort_engine.readers.source import reading_source
from cohort_engine.schema.errors import ScanError
from cohort_engine.schema.variables import make_dataset

_READERS = {".img": cirrus.read, ".npy": npy.read, **dict.fromkeys(pictures.SUFFIXES, pictures.read)}
_WIDTH_MM, _DEPTH_MM = (1.5, 30.0), (0.4, 15.0)


def read_scan(path: str | Path, fields: Mapping[str, Any] | None = None) -> xr.Dataset:
    """`fields` are the manifest's values for this scan, such as `eye`, `pattern` and the spacings."""
    path, fields = Path(path), fields or {}
    reader = pictures.read if path.is_dir() else _READERS.get(path.suffix.lower())
    with reading_source():
        path.stat()
        if reader is None:
            raise ScanError(f"This kind of file is not supported. Give {', '.join(_READERS)} or a folder of pictures.")
        raw = reader(path)
    if fields.get("geometry") or fields.get("pattern") == "radial":
        raise ScanError("Radial sets and `geometry` files are not supported. List each B-scan as a `line`.")

    pattern = _pattern(raw, fields.get("pattern"))
    as_saved = _grey_levels(raw.image)
    image = as_saved[::-1] if fields.get("bscan_order") == "inferior_first" else as_saved
    spacing = _spacing(raw, fields, pattern)
    eye = _eye(raw, fields)
    digest = hashlib.sha256(repr(image.shape).encode())
    digest.update(as_saved.data)
    attrs = {"eye": eye, "pattern": pattern, **spacing, "device": raw.device, "pixel_digest": digest.hexdigest()}
    known = {name: value for name, value in attrs.items() if value is not None}
    return make_dataset({"image": image, **_positions(image.shape, spacing, pattern, eye)}, **known)


def _eye(raw: RawScan, fields: Mapping[str, Any]) -> str:
    stated = fields.get("eye")
    if fields.get("eye_override"):
        return fields["eye_override"]
    if stated and raw.eye and stated != raw.eye:
        raise ScanError(
            f"The manifest says {stated} but the file says {raw.eye}. Correct `eye`, or set `eye_override`."
        )
    if eye := stated or raw.eye:
        return eye
    raise ScanError("The file does not say which eye this is. Give OD or OS in the `eye` column.")


def _pattern(raw: RawScan, stated: str | None) -> str:
    n_bscans = len(raw.image)
    if stated and raw.pattern and stated != raw.pattern:
        raise ScanError(f"The manifest says {stated} but the file is a {raw.pattern}. Correct `pattern`.")
    pattern = stated or raw.pattern
    if pattern is None:
        raise ScanError("The file does not say how it was scanned. Give cube, raster, circle or line as `pattern`.")
    if (pattern in ("line", "circle")) != (n_bscans == 1) or (pattern == "cube" and n_bscans < 8):
        raise ScanError(f"A {pattern} cannot have {n_bscans} B-scan(s). Correct `pattern`.")
    return pattern


def _spacing(raw: RawScan, fields: Mapping[str, Any], pattern: str) -> dict[str, float]:
    n_bscans, n_rows, n_ascans = raw.image.shape
    extents = {"spacing_x_um": (n_ascans, _WIDTH_MM), "spacing_z_um": (n_rows, _DEPTH_MM)}
    if n_bscans > 1:
        extents["spacing_y_um"] = n_bscans, _WIDTH_MM if pattern == "cube" else (0.02, _WIDTH_MM[1])
    spacing = {name: fields.get(name) or getattr(raw, name) for name in sorted(extents)}
    if unknown := [f"`{name}`" for name, value in spacing.items() if value is None]:
        raise ScanError(f"The file does not give its scale. Fill in {' and '.join(unknown)} in the manifest.")
    for name, (count, (least, most)) in extents.items():
        if not least <= (extent := count * spacing[name] / 1000) <= most:
            raise ScanError(
                f"`{name}` of {spacing[name]:g} makes the scan {extent:.3g} mm across, "
                f"outside {least:g} to {most:g} mm. Give it in µm."
            )
    return spacing


def _grey_levels(image: NDArray) -> NDArray[np.uint8]:
    if image.dtype == np.uint8:
        return np.ascontiguousarray(image)
    if image.dtype.kind not in "uif":
        raise ScanError(f"The image holds {image.dtype} values. Save it as grey levels.")
    low, high = float(image.min()), float(image.max())
    if not np.isfinite([low, high]).all():
        raise ScanError("The image holds NaN or infinite values. Set them to its darkest level.")
    if low >= 0 and 64 <= high <= 255:
        low, high = 0, 255
    grey = np.empty(image.shape, np.uint8)
    for bscan, out in zip(image, grey, strict=True):
        out[:] = np.rint((bscan - np.float64(low)) * (255 / ((high - low) or 1)))
    return grey


def _positions(shape: tuple[int, ...], spacing: dict[str, float], pattern: str, eye: str) -> dict[str, NDArray]:
    n_bscans, _, n_ascans = shape
    if pattern == "circle":
        radius, turn = (
            n_ascans * spacing["spacing_x_um"] / 2000 / np.pi,
            np.arange(n_ascans)[None] * 2 * np.pi / n_ascans,
        )
        return {"x_mm": (-radius if eye == "OD" else radius) * np.cos(turn), "y_mm": radius * np.sin(turn)}
    x, y = np.meshgrid(
        (np.arange(n_ascans) - (n_ascans - 1) / 2) * spacing["spacing_x_um"] / 1000,
        ((n_bscans - 1) / 2 - np.arange(n_bscans)) * spacing.get("spacing_y_um", 0) / 1000,
    )
    return {"x_mm": x, "y_mm": y}
