"""DICOM ophthalmic tomography. B-scans are ordered and scaled by their geometry, never by their place in the file."""

import logging
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom.dataset import Dataset
from pydicom.tag import Tag

from cohort_engine.readers.dicom_pixels import read_dicom, read_frames
from cohort_engine.readers.formats import DICOM_TOMOGRAPHY
from cohort_engine.readers.raw import EYES, Circle, Line, Series, Track, check_shape, unusable, upright
from cohort_engine.readers.tracks import are_usable, as_stack, cube_or_raster, from_picture
from cohort_engine.schema.errors import ScanError

_PATTERN_CODES = {"128279": "cube", "128281": "line", "128282": "radial", "128284": "circle"}
_PARALLEL_CODES = (None, "128279", "128280")
# Only these words can reach a table, so nothing that a site typed can.
_DEVICES = {"zeiss": "Cirrus", "heidelberg": "Spectralis", "topcon": "Topcon", "optovue": "Optovue", "nidek": "Nidek"}
_SIDEWAYS = ("bscan", "ascan", "depth")
_tag = cache(Tag)

logging.getLogger("pydicom").setLevel(logging.CRITICAL + 1)  # It logs the values that it dislikes.


@dataclass(frozen=True)
class DicomSeries(Series):
    """With what a height map needs to find its B-scans."""

    frame_of_reference_uid: str = ""


class Frames:
    """Finds a frame's attribute in its own functional group, the shared one, or the top level."""

    def __init__(self, header: Dataset) -> None:
        self.header = header
        self.count = int(text_of(header, "NumberOfFrames") or 1)
        self.own = header.get("PerFrameFunctionalGroupsSequence") or ()
        self.common = (*(header.get("SharedFunctionalGroupsSequence") or ()), header)
        if self.own and len(self.own) != self.count:
            raise ScanError(f"The DICOM file describes {len(self.own)} of its {self.count} frames. Export it again.")

    def items(self, frame: int, sequence: str) -> Iterator[Dataset]:
        tag = _tag(sequence)
        for group in (self.own[frame], *self.common) if self.own else self.common:
            if tag in group.keys():  # noqa: SIM118 - many times faster than asking the dataset
                yield from group[tag].value

    def value(self, frame: int, sequence: str, keyword: str) -> Any:
        tag = _tag(keyword)
        for item in chain(self.items(frame, sequence), [self.header]):
            if tag in item.keys() and (value := item[tag].value) not in (None, ""):  # noqa: SIM118
                return value
        return None

    def each(self, sequence: str, keyword: str) -> list[Any] | None:
        """None unless every frame has it."""
        if self.value(0, sequence, keyword) is None:
            return None
        values = [self.value(frame, sequence, keyword) for frame in range(self.count)]
        return None if any(value is None for value in values) else values


def text_of(header: Dataset, keyword: str) -> str:
    """Some writers leave junk after a NUL, which pydicom would refuse to convert."""
    value = getattr(header.get_item(keyword), "value", None) if keyword in header else None
    text = value.decode("latin-1") if isinstance(value, bytes) else str(value or "")
    return text.partition("\0")[0].strip()


def list_series(path: Path) -> list[Series]:
    header = read_dicom(path, stop_before_pixels=True)
    sop_class = text_of(header, "SOPClassUID")
    if not re.fullmatch(r"[\d.]{12,}", sop_class):
        raise ScanError("The DICOM file's header is corrupt or truncated. Export it again.")
    if sop_class != DICOM_TOMOGRAPHY:
        return [unusable("This DICOM object is not ophthalmic tomography (OPT): it may be a localiser or a report.")]
    frames = Frames(header)
    shape = frames.count, int(header.Rows), int(header.Columns)
    check_shape(shape)
    device = next((name for maker, name in _DEVICES.items() if maker in text_of(header, "Manufacturer").lower()), None)
    spacings = frames.each("PixelMeasuresSequence", "PixelSpacing")
    rows_mm, columns_mm = np.array(spacings, float).T if spacings else np.zeros((2, frames.count))
    between, thickness = (
        frames.value(0, "PixelMeasuresSequence", name) for name in ("SpacingBetweenSlices", "SliceThickness")
    )
    patient = text_of(header, "PatientID")
    series = DicomSeries(
        shape,
        lambda: read_frames(path, header, shape, is_zeiss=device == "Cirrus"),
        eye=_eye(frames),
        spacing_x_um=_in_um(columns_mm[0]),
        spacing_y_um=_in_um(between or thickness or 0),
        frame_spacing_z_um=[round(1000 * mm, 6) for mm in rows_mm.tolist()] if rows_mm.all() else None,
        device=device,
        scale_is_corrected=device == "Spectralis",
        identity=(patient and patient + text_of(header, "PatientBirthDate")).encode(),
        day=_day(header),
        frame_of_reference_uid=text_of(header, "FrameOfReferenceUID"),
    )
    if frames.value(0, "OphthalmicFrameLocationSequence", "OphthalmicImageOrientation") == "TRANSVERSE":
        return [unusable("This DICOM object holds en-face frames, not B-scans.")]
    if device == "Cirrus" and shape[2] == 1024 > shape[1]:
        return [_unplaced(_turned(series, rows_mm[0], columns_mm[0]), frames)]
    lengths = shape[2] * columns_mm
    if tracks := _on_localiser(frames, lengths):
        return [replace(series, tracks=tracks, track_unit="mm" if lengths.all() else "pixels", order_status="verified")]
    # Some writers make up positions in the patient, so these are not called verified, nor believed against the code.
    if (tracks := _in_patient(frames, lengths)) and (_pattern_code(header) in _PARALLEL_CODES or not as_stack(tracks)):
        return [replace(series, tracks=tracks)]
    if np.ptp(columns_mm) > 0.002 * columns_mm[0]:
        return [replace(series, needs_geometry=True)]
    return [_unplaced(series, frames)]


def _in_um(mm: float) -> float | None:
    return round(1000 * float(mm), 6) or None


def _eye(frames: Frames) -> str | None:
    """None where the file's own fields disagree, so that the manifest must say."""
    sides = [text_of(frames.header, "ImageLaterality"), text_of(frames.header, "Laterality")]
    sides += [frames.value(frame, "FrameAnatomySequence", "FrameLaterality") for frame in (0, frames.count - 1)]
    eyes = {EYES.get(str(side).lower()) for side in sides} - {None}
    return eyes.pop() if len(eyes) == 1 else None


def _day(header: Dataset) -> date | None:
    with suppress(ValueError):
        return date.fromisoformat((text_of(header, "AcquisitionDateTime") or text_of(header, "StudyDate"))[:8])
    return None


def _pattern_code(header: Dataset) -> str | None:
    return next((str(item.get("CodeValue")) for item in header.get("ScanPatternTypeCodeSequence") or ()), None)


def _turned(series: DicomSeries, *spacings_mm: float) -> DicomSeries:
    """Zeiss may run depth along the columns."""
    n_bscans, n_ascans, n_rows = series.shape
    return replace(
        series,
        shape=(n_bscans, n_rows, n_ascans),
        load=lambda: upright(series.load(), _SIDEWAYS),
        axes=_SIDEWAYS,
        spacing_x_um=_in_um(max(spacings_mm)),
        spacing_z_um=_in_um(min(spacings_mm)),
        frame_spacing_z_um=None,
    )


def _unplaced(series: DicomSeries, frames: Frames) -> DicomSeries:
    """Without positions, the pattern code and the stack's numbering are all there is."""
    code, n_bscans = _pattern_code(frames.header), frames.count
    pattern, x_um, y_um = _PATTERN_CODES.get(code or ""), series.spacing_x_um, series.spacing_y_um
    if n_bscans > 1 and code not in _PARALLEL_CODES:
        return replace(series, needs_geometry=True)
    if n_bscans > 1 and x_um and y_um:
        pattern = pattern or cube_or_raster(n_bscans, y_um, x_um * series.shape[2])
    series = replace(series, pattern=pattern, pattern_is_derived=True)
    places = frames.each("FrameContentSequence", "InStackPositionNumber")
    if not places or places == sorted(places) or len(set(places)) < n_bscans:
        return series
    return replace(series, frames=tuple(np.argsort(places).tolist()))


def _on_localiser(frames: Frames, lengths_mm: NDArray) -> list[Track] | None:
    """The localiser gives each B-scan's place and direction, and its own pixel spacing gives its length."""
    located = frames.each("OphthalmicFrameLocationSequence", "ReferenceCoordinates")
    if not located:
        return None
    paths = [[from_picture(column, row) for row, column in np.reshape(pairs, (-1, 2)).tolist()] for pairs in located]
    tracks = [_through(np.array(points), int(frames.header.Columns)) for points in paths]
    if not are_usable(tracks):
        return None
    if not lengths_mm.all():
        return tracks
    mm_per_pixel, scaled = lengths_mm[0] / tracks[0].length, list[Track]()
    for track, length in zip(tracks, lengths_mm.tolist(), strict=True):
        centre, reach = complex(track.centre * mm_per_pixel), (track.start - track.centre) * length / track.length
        start = centre + reach
        scaled.append(
            Line(start, centre - reach) if isinstance(track, Line) else Circle(start, centre, track.clockwise)
        )
    return scaled


def _through(points: NDArray, n_ascans: int) -> Track:
    """`points` are A-scans' centres: the first and last of a line, or all round a circle."""
    first, last, extent = complex(points[0]), complex(points[-1]), np.abs(np.diff(points)).sum()
    if extent <= 1.01 * abs(last - first):
        half_step = (last - first) / (n_ascans - 1) / 2
        return Line(first - half_step, last + half_step)
    ring = points[:-1] if abs(last - first) < 1e-6 * extent else points
    spokes = ring - ring.mean()
    if np.ptp(np.abs(spokes)) > 0.1 * np.abs(spokes).mean():
        raise ScanError("A DICOM frame follows a path that is neither a line nor a circle. Set `use` to no.")
    return Circle(first, complex(ring.mean()), bool((spokes[1:] / spokes[:-1]).imag.sum() < 0))


def _in_patient(frames: Frames, lengths_mm: NDArray) -> list[Track] | None:
    """The patient's left is on the right of a fundus picture, and the patient's z is superior."""
    corners = frames.each("PlanePositionSequence", "ImagePositionPatient")
    cosines = frames.each("PlaneOrientationSequence", "ImageOrientationPatient") or [(1, 0, 0, 0, 1, 0)] * frames.count
    if not corners or frames.count == 1:
        return None
    tracks: list[Track] = []
    for corner, cosine, length in zip(corners, cosines, lengths_mm.tolist(), strict=True):
        if not math.isclose(abs(float(cosine[4])), 1, abs_tol=0.05):  # Depth must run from front to back.
            return None
        run = length * complex(float(cosine[0]), float(cosine[2]))
        start = complex(float(corner[0]), float(corner[2])) - run / int(frames.header.Columns) / 2
        tracks.append(Line(start, start + run))
    if not are_usable(tracks):
        return None
    stack = as_stack(tracks)
    return tracks if stack is None or stack.pitch > 0 else None
