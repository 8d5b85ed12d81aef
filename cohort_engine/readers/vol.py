"""Heidelberg VOL: a header, the fundus picture, and then each B-scan's header, lines and linear intensities."""

from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cohort_engine.readers.heidelberg import DEVICE, LINES_BY_NUMBER, gather_lines
from cohort_engine.readers.intensity import FOURTH_ROOT, fourth_root
from cohort_engine.readers.raw import EYES, Circle, Line, Series, Track, check_shape, check_size, read_array, unpack_at
from cohort_engine.readers.tracks import are_usable, cube_or_raster, from_picture
from cohort_engine.schema.errors import ScanError

_HEADER_BYTES = 2048
_LINE, _CIRCLE, _RASTERS, _RADIAL = 1, 2, (3, 4), 5
_TICKS_IN_A_DAY = 864 * 10**9


def list_series(path: Path) -> list[Series]:
    with path.open("rb") as stream:
        magic, n_ascans, n_bscans, n_rows, *spacing_mm = unpack_at(stream, 0, "<8s4x3I3d", "its header")
        if magic != b"HSF-OCT-":
            raise ScanError("The file does not start as a Heidelberg VOL file does. Export it again.")
        fundus_width, fundus_height, eye, ticks, code, lead = unpack_at(stream, 48, "<2I28x2s2xQiI", "its header")
        patient, birth = unpack_at(stream, 140, "<21s3x8s", "its header")
        shape = n_bscans, n_rows, n_ascans
        check_shape(shape)
        first, stride = _HEADER_BYTES + fundus_width * fundus_height, lead + 4 * n_rows * n_ascans
        check_size("The VOL file", needed=first + n_bscans * stride, present=path.stat().st_size)
        starts = range(first, first + n_bscans * stride, stride)
        headers = [unpack_at(stream, start, "<7s9x4d2I", "a B-scan's header") for start in starts]
    if any(header[0] != b"HSF-BS-" for header in headers):
        raise ScanError("The VOL file is corrupt: a B-scan is not where its header says. Export it again.")

    def load() -> NDArray:
        image = np.empty(shape, np.uint8)
        with path.open("rb", buffering=0) as stream:
            for start, bscan in zip(starts, image, strict=True):
                stream.seek(start + lead)
                bscan[:] = fourth_root(read_array(stream, shape[1:], "<f4"))
        return image

    def lines() -> Iterator[tuple[str, int, NDArray]]:
        with path.open("rb") as stream:
            for bscan, (start, (*_, count, offset)) in enumerate(zip(starts, headers, strict=True)):
                for number, name in LINES_BY_NUMBER.items():
                    if number < count and offset + 4 * n_ascans * (number + 1) <= lead:
                        stream.seek(start + offset + 4 * n_ascans * number)
                        yield name, bscan, read_array(stream, (n_ascans,), "<f4")

    x_um, y_um, z_um = (1000 * mm or None for mm in spacing_mm)
    tracks = _tracks([Line(from_picture(*header[1:3]), from_picture(*header[3:5])) for header in headers], code)
    pattern = {_LINE: "line", _CIRCLE: "circle", _RADIAL: "radial"}.get(code)
    if code in _RASTERS and x_um and y_um:
        pattern = cube_or_raster(n_bscans, y_um, n_ascans * x_um)
    patient = patient.partition(b"\0")[0]
    series = Series(
        shape,
        load,
        eye=EYES.get(eye.decode("latin-1").lower()),
        pattern=pattern,
        pattern_is_derived=True,
        spacing_x_um=x_um,
        spacing_y_um=y_um,
        spacing_z_um=z_um,
        tracks=tracks if are_usable(tracks) else None,
        bscan_order="inferior_first",
        order_status="verified" if are_usable(tracks) else "unverified",
        intensity_transform=FOURTH_ROOT,
        surfaces=lambda: gather_lines(lines(), shape),
        device=DEVICE,
        scale_is_corrected=True,
        identity=patient and patient + birth,
        day=day_of(ticks),
    )
    return [series]


def day_of(ticks: int) -> date | None:
    """From a Windows time: units of 100 ns since 1601."""
    days = ticks // _TICKS_IN_A_DAY
    return date(1601, 1, 1) + timedelta(days) if 130_000 < days < 220_000 else None


def _tracks(ends: list[Line], code: int) -> list[Track]:
    """A circle's "end" is its centre. After radial lines, that is where they cross."""
    middle, reach = ends[0].centre, 0.02 * ends[0].length
    return [
        Circle(*line) if code == _CIRCLE or (code not in _RASTERS and abs(line.end - middle) < reach) else line
        for line in ends
    ]
