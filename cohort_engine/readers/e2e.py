"""Heidelberg E2E: a database of chunks, in any order, for any number of series."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cohort_engine.readers.heidelberg import DEVICE, LINES_BY_NUMBER, gather_lines
from cohort_engine.readers.intensity import FOURTH_ROOT, fourth_root
from cohort_engine.readers.raw import EYES, Circle, Line, Series, Track, read_array, unpack_at, unusable
from cohort_engine.readers.tracks import are_usable, from_picture
from cohort_engine.readers.vol import day_of
from cohort_engine.schema.errors import ScanError

_IMAGE, _BSCAN_HEADER, _BOUNDARY, _PATIENT = 0x40000000, 10004, 10019, 9
_EYE_AT = {11: 14, 3: 4}  # A chunk's type, and where in it the eye is.
_OCT_PIXELS = 35652097
_CIRCLE = 2
_DIRECTORY_BYTES, _ENTRY_BYTES, _CHUNK_HEADER_BYTES, _IMAGE_HEADER_BYTES = 52, 44, 60, 20


class _Chunk(NamedTuple):
    start: int
    size: int
    series: tuple[int, int, int]  # Patient, study and series.
    slice_id: int
    is_oct: bool
    type: int


def list_series(path: Path) -> list[Series]:
    by_series: dict[tuple[int, int, int], list[_Chunk]] = defaultdict(list)
    with path.open("rb") as stream:
        patients = {}
        for chunk in sorted(_chunks(stream, path.stat().st_size)):
            by_series[chunk.series].append(chunk)
            if chunk.type == _PATIENT and chunk.size >= 127:
                patients[chunk.series[0]] = unpack_at(stream, chunk.start + 97, "30s", "a patient's record")[0]
        found = [
            _series(path, stream, chunks, patients.get(key[0], b"") + str(key[0]).encode())
            for key, chunks in by_series.items()
            if key[2] >= 0 and any(chunk.type in (_IMAGE, _BSCAN_HEADER) for chunk in chunks)
        ]
    if not found:
        raise ScanError("The E2E file holds no images. Export it again.")
    return found


def _chunks(stream: BinaryIO, file_size: int) -> Iterator[_Chunk]:
    shift = 64 if stream.read(21) == b"E2EMultipleVolumeFile" else 0
    magic, directory = unpack_at(stream, shift, "<4s72xI", "its header")
    if magic != b"CMDb":
        raise ScanError("The file does not start as a Heidelberg E2E file does. Export it again.")
    seen, entries_left = set(), file_size // _ENTRY_BYTES
    while directory:
        _check_within(shift + directory + _DIRECTORY_BYTES, file_size, "its directory")
        n_entries, previous = unpack_at(stream, shift + directory + 36, "<I4xI", "its directory")
        entries_left -= n_entries
        if directory in seen or entries_left < 0:
            raise ScanError("The E2E file's directory is corrupt. Export it again.")
        seen.add(directory)
        stream.seek(shift + directory + _DIRECTORY_BYTES)
        entries = read_array(stream, (n_entries, _ENTRY_BYTES // 4), "<u4")
        for start in set(entries[entries[:, 1] > 0, 1].tolist()) - seen:
            magic, size, *series, slice_id, kind, chunk_type = unpack_at(
                stream, shift + start, "<7s17xI4x4iH2xI", "a chunk that its directory lists"
            )
            if magic != b"MDbData":
                raise ScanError("The E2E file is corrupt: a chunk is not where its directory says. Export it again.")
            seen.add(start)
            body = shift + start + _CHUNK_HEADER_BYTES
            _check_within(body + size, file_size, "a chunk")
            yield _Chunk(body, size, (series[0], series[1], series[2]), slice_id, kind == 1, chunk_type)
        directory = previous


def _check_within(end: int, file_size: int, what: str) -> None:
    if end > file_size:
        raise ScanError(
            f"The E2E file is truncated: {what} reaches byte {end:,}, but it has {file_size:,}. Export it again."
        )


def _series(path: Path, stream: BinaryIO, chunks: list[_Chunk], identity: bytes) -> Series:
    eyes = {
        EYES.get(unpack_at(stream, chunk.start + _EYE_AT[chunk.type], "c", "a chunk")[0].decode("latin-1").lower())
        for chunk in chunks
        if chunk.size > _EYE_AT.get(chunk.type, chunk.size)
    } - {None}
    name, eye = hashlib.sha256(ascii(chunks[0].series).encode()).hexdigest()[:8], eyes.pop() if len(eyes) == 1 else None
    images = {chunk.slice_id: chunk for chunk in chunks if chunk.type == _IMAGE and chunk.is_oct}
    headers = {
        chunk.slice_id: unpack_at(stream, chunk.start, "<12x4f8xf24xI4xI2f4xQ", "a B-scan's header")
        for chunk in chunks
        if chunk.type == _BSCAN_HEADER and chunk.size >= 96
    }
    if not images and not headers:
        return unusable("This series has only a fundus picture, and no B-scans.", name=name, eye=eye, identity=identity)
    slices = sorted(images.keys() | headers.keys())
    sizes = {unpack_at(stream, chunk.start, "<4xI4x2I", "an image") for chunk in images.values()}
    pixel_type, n_rows, n_ascans = min(sizes, default=(0, 0, 0))
    shape = len(slices), n_rows, n_ascans
    declared = max((header[5] for header in headers.values()), default=0)

    def load() -> NDArray:
        if len(images) < max(len(slices), declared):
            count = max(len(slices), declared)
            raise ScanError(f"The E2E series has {len(images)} of its {count} B-scans. Export it again.")
        needed = _IMAGE_HEADER_BYTES + 2 * n_rows * n_ascans
        if len(sizes) > 1 or pixel_type != _OCT_PIXELS or any(chunk.size < needed for chunk in images.values()):
            raise ScanError("The E2E series' B-scans differ in size, or are cut short. Export it again.")
        image = np.empty(shape, np.uint8)
        with path.open("rb", buffering=0) as pixels:
            for slice_id, bscan in zip(slices, image, strict=True):
                pixels.seek(images[slice_id].start + _IMAGE_HEADER_BYTES)
                _grey_by_code().take(read_array(pixels, shape[1:], "<u2"), out=bscan, mode="wrap")
        return image

    def lines() -> Iterator[tuple[str, int, NDArray]]:
        with path.open("rb") as boundaries:
            for chunk in chunks:
                if chunk.type != _BOUNDARY or chunk.slice_id not in images:
                    continue
                number, width = unpack_at(boundaries, chunk.start, "<4xI4xI", "a boundary")
                if number in LINES_BY_NUMBER and width == n_ascans and chunk.size >= 16 + 4 * width:
                    # Its header varies in length, so the values are found from the chunk's end.
                    boundaries.seek(chunk.start + chunk.size - 4 * width)
                    yield LINES_BY_NUMBER[number], slices.index(chunk.slice_id), read_array(boundaries, (width,), "<f4")

    tracks = [_track(headers[slice_id]) for slice_id in slices if slice_id in headers]
    has_tracks = len(tracks) == len(slices) and are_usable(tracks)
    first = headers[min(headers)] if headers else None
    return Series(
        shape,
        load,
        name=name,
        eye=eye,
        spacing_z_um=(first and round(1000 * first[4], 5)) or None,
        tracks=tracks if has_tracks else None,
        track_unit="degrees" if has_tracks else "mm",
        bscan_order="inferior_first",
        intensity_transform=FOURTH_ROOT,
        surfaces=lambda: gather_lines(lines(), shape),
        device=DEVICE,
        identity=identity,
        day=day_of(first[9]) if first else None,
    )


def _track(header: tuple) -> Track:
    start = from_picture(*header[:2])
    return (
        Circle(start, from_picture(*header[7:9])) if header[6] == _CIRCLE else Line(start, from_picture(*header[2:4]))
    )


@cache
def _grey_by_code() -> NDArray[np.uint8]:
    """A code is a float of 6 exponent bits and 10 mantissa bits. The last marks empty area."""
    code = np.arange(2**16)
    linear = np.ldexp(1 + (code & 1023) / 1024, (code >> 10) - 63).astype(np.float32)
    linear[-1] = 0
    return fourth_root(linear).astype(np.uint8)
