"""Topcon FDA and FDS: named chunks, with B-scans as JPEG 2000 pictures or as 16-bit values."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cohort_engine.readers.formats import parsing
from cohort_engine.readers.raw import Series, check_limits, check_size, read_array, unpack_at
from cohort_engine.readers.tracks import cube_or_raster
from cohort_engine.schema.errors import ScanError

_LINE, _HORIZONTAL = 0, (2, 7)
_CONTOURS = {
    b"MULTILAYERS_1": "ilm",
    b"MULTILAYERS_2": "rnfl_bottom",
    b"MULTILAYERS_5": "rpe_top",
    b"MULTILAYERS_7": "rpe_bottom",
    b"MULTILAYERS_10": "choroid_bottom",
}
_MOST_CHUNKS = 10_000


class _Chunk(NamedTuple):
    start: int
    size: int


def list_series(path: Path) -> list[Series]:
    with path.open("rb") as stream:
        chunks = _chunks(stream, path.stat().st_size)
        if chunks[b"@IMG_JPEG"]:
            mode, shape, load = _compressed(path, stream, chunks[b"@IMG_JPEG"][0])
        elif chunks[b"@IMG_SCAN_03"]:
            mode, shape, load = _plain(path, stream, chunks[b"@IMG_SCAN_03"][0])
        else:
            raise ScanError("The Topcon file has no B-scans (@IMG_JPEG or @IMG_SCAN_03). Export it again.")
        contours: list[tuple] = [
            (chunk, *unpack_at(stream, chunk.start, "<20sH2I", "a contour")) for chunk in chunks[b"@CONTOUR_INFO"]
        ]
        if (outlined := max((contour[-1] for contour in contours), default=0)) > shape[0]:
            raise ScanError(
                f"The Topcon file is cut down: it has {shape[0]} B-scan(s), but contours for {outlined}. "
                "Export it again."
            )
        if min(shape[1:]) < 32:
            raise ScanError(
                f"The Topcon file's B-scans are cut down to {shape[1]} x {shape[2]} pixels. Export it again."
            )

        def field(name: bytes, layout: str) -> tuple | None:
            return unpack_at(stream, chunks[name][0].start, layout, name.decode()) if chunks[name] else None

        width_mm, height_mm, row_um = field(b"@PARAM_SCAN_04", "<12x3d") or (0, 0, 0)
        side, *taken = field(b"@CAPTURE_INFO_02", "<B105x3H") or (None, 0, 0, 0)
        patient, birth = field(b"@PATIENT_INFO_02", "<32s73x6s") or (b"", b"")

    load = cache(load)

    def surfaces() -> dict[str, NDArray]:
        found = {}
        with path.open("rb") as stream:
            for chunk, label, kind, n_ascans, n_bscans in contours:
                name = _CONTOURS.get(label.partition(b"\0")[0])
                if name and kind == 0 and (n_bscans, n_ascans) == (shape[0], shape[2]):
                    stream.seek(chunk.start + 34)
                    height = read_array(stream, (n_bscans, n_ascans), "<u2").astype(float)  # Up from the bottom.
                    found[name] = np.where((height > 0) & (height <= shape[1]), shape[1] - height, np.nan)
        # Contours are said to run against the pictures' order, but one real file suggests not, so the image decides.
        with_pictures, against = (sum(_contrast(load(), rows[::step]) for rows in found.values()) for step in (1, -1))
        return found if with_pictures > 1.2 * against else {name: rows[::-1] for name, rows in found.items()}

    day, patient = None, patient.partition(b"\0")[0]
    with suppress(ValueError):
        day = date(*taken)
    is_line = mode == _LINE and shape[0] == 1
    series = Series(
        shape,
        load,
        eye={0: "OD", 1: "OS"}.get(side),
        pattern="line" if is_line else cube_or_raster(shape[0], height_mm / shape[0], width_mm),
        pattern_is_derived=True,
        needs_geometry=not is_line and mode not in _HORIZONTAL,
        spacing_x_um=1000 * width_mm / shape[2] or None,
        spacing_y_um=1000 * height_mm / shape[0] or None,
        spacing_z_um=row_um or None,
        surfaces=surfaces,
        device="Topcon",
        identity=patient and patient + birth,
        day=day,
    )
    return [series]


def _contrast(image: NDArray, rows: NDArray) -> float:
    """The mean step in brightness across a surface."""
    bscan, ascan = np.nonzero((rows >= 2) & (rows < image.shape[1] - 2))
    row = rows[bscan, ascan].astype(int)
    steps = image[bscan, row + 1, ascan].astype(float) - image[bscan, row - 2, ascan]
    return abs(float(steps.sum())) / max(len(steps), 1)


def _chunks(stream: BinaryIO, file_size: int) -> dict[bytes, list[_Chunk]]:
    if stream.read(4) != b"FOCT":
        raise ScanError("The file does not start as a Topcon FDA or FDS file does. Export it again.")
    chunks, at = defaultdict[bytes, list[_Chunk]](list), 15
    for _ in range(_MOST_CHUNKS):
        (length,) = unpack_at(stream, at, "B", "its list of chunks")
        if not length:
            return chunks
        name, size = unpack_at(stream, at + 1, f"<{length}sI", "its list of chunks")
        chunks[name].append(_Chunk(at + 5 + length, size))
        at += 5 + length + size
        check_size("The Topcon file", needed=at, present=file_size)
    raise ScanError(f"The Topcon file is corrupt: it has over {_MOST_CHUNKS:,} chunks. Export it again.")


_Pixels = tuple[int, tuple[int, int, int], Callable[[], NDArray]]


def _compressed(path: Path, stream: BinaryIO, chunk: _Chunk) -> _Pixels:
    mode, n_ascans, n_rows, n_bscans = unpack_at(stream, chunk.start, "<B8x3I", "its B-scans")
    shape, at, pictures = (n_bscans, n_rows, n_ascans), chunk.start + 25, list[_Chunk]()
    check_limits(shape)
    while len(pictures) < n_bscans:
        (size,) = unpack_at(stream, at, "<I", "its B-scans") if at + 4 <= sum(chunk) else (0,)
        if not size or at + 4 + size > sum(chunk):
            raise ScanError(f"The Topcon file has {len(pictures)} of its {n_bscans} B-scans. Export it again.")
        pictures.append(_Chunk(at + 4, size))
        at += 4 + size

    def load() -> NDArray:
        bscans = []
        with path.open("rb") as stream:
            for number, (start, size) in enumerate(pictures, 1):
                stream.seek(start)
                with parsing(f"B-scan {number} of {n_bscans}"):
                    content = stream.read(size)
                    picture = Image.open(BytesIO(content), formats=("JPEG2000", "JPEG"))
                    if picture.size != (n_ascans, n_rows) or b"\xff\xd9" not in content[-4:]:
                        raise ValueError
                    bscans.append(np.asarray(picture if picture.mode.startswith("I") else picture.convert("L")))
        return np.stack(bscans)

    return mode, shape, load


def _plain(path: Path, stream: BinaryIO, chunk: _Chunk) -> _Pixels:
    mode, n_ascans, n_rows, n_bscans = unpack_at(stream, chunk.start, "<B2I4xI", "its B-scans")
    shape = n_bscans, n_rows, n_ascans
    check_size("The Topcon file's image", needed=22 + 2 * n_bscans * n_rows * n_ascans, present=chunk.size)

    def load() -> NDArray:
        with path.open("rb") as stream:
            stream.seek(chunk.start + 22)
            return read_array(stream, shape, "<u2")

    return mode, shape, load
