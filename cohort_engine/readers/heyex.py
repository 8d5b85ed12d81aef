"""Heidelberg XML exports: one XML file, with a picture for each B-scan beside it."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from defusedxml import ElementTree  # type: ignore[import-untyped]
from numpy.typing import NDArray

from cohort_engine.readers import pictures
from cohort_engine.readers.formats import picture_beside, xml_exports_in, xml_text
from cohort_engine.readers.heidelberg import DEVICE, LINES_BY_NAME, gather_lines
from cohort_engine.readers.raw import EYES, Circle, Line, Series, Track, unusable
from cohort_engine.readers.tracks import are_usable, from_picture
from cohort_engine.schema.errors import ScanError

_CONTEXT = "OphthalmicAcquisitionContext"
# The export rounds the instrument's row spacing to 3.9 µm, which would thicken every layer by 0.7%.
_EXACT_ROW_UM = {(496, 0.0039): 3.87167}


def list_series(path: Path) -> list[Series]:
    if path.is_dir():
        path, *others = xml_exports_in(path)
        if others:
            raise ScanError("The folder holds several Heidelberg XML exports. Point `path` at one of the XML files.")
    found = [
        _series(path, patient, study, series)
        for patient in ElementTree.fromstring(xml_text(path)).iter("Patient")
        for study in patient.iterfind("Study")
        for series in study.iterfind("Series")
    ]
    if not found:
        raise ScanError("The XML export lists no series. Export it again.")
    return found


def _series(path: Path, patient: Element, study: Element, series: Element) -> Series:
    key = [node.findtext("ID") for node in (patient, study, series)], series.findtext("Image/ImageData/ExamURL")
    name = hashlib.sha256(ascii(key).encode()).hexdigest()[:8]
    eye = EYES.get(series.findtext("Laterality", "").strip().lower())
    identity = ascii([[text.strip() for text in node.itertext()] for node in patient if node.tag != "Study"]).encode()
    images = [image for image in series.iterfind("Image") if image.findtext("ImageType/Type", "").strip() == "OCT"]
    if not images:
        return unusable("This series has only a fundus picture, and no B-scans.", name=name, eye=eye, identity=identity)
    shape = len(images), int(_number(images[0], "Height")), int(_number(images[0], "Width"))
    files = [picture_beside(path, image.findtext("ImageData/ExamURL", "")) for image in images]

    def load() -> NDArray:
        if missing := sum(not file.is_file() for file in files):
            raise ScanError(f"{missing} of the export's {len(files)} B-scan pictures are not beside it. Copy them all.")
        return pictures.load(files, shape)

    def lines() -> Iterator[tuple[str, int, NDArray]]:
        for bscan, image in enumerate(images):
            for line in image.iter("SegLine"):
                if ours := LINES_BY_NAME.get(line.findtext("Name", "").strip()):
                    yield ours, bscan, np.array(line.findtext("Array", "").split(), float)

    tracks = [_track(image) for image in images]
    rows_mm = [_number(image, "ScaleY") for image in images]
    return Series(
        shape,
        load,
        name=name,
        eye=eye,
        frame_spacing_z_um=[_EXACT_ROW_UM.get((shape[1], mm), 1000 * mm) for mm in rows_mm],
        tracks=tracks if are_usable(tracks) else None,
        bscan_order="inferior_first",
        order_status="verified" if are_usable(tracks) else "unverified",
        surfaces=lambda: gather_lines(lines(), shape),
        device=DEVICE,
        scale_is_corrected=True,
        identity=identity,
        day=_day(study),
    )


def _number(image: Element, field: str) -> float:
    return float(image.findtext(f"{_CONTEXT}/{field}", "nan"))


def _track(image: Element) -> Track:
    start, end, centre = (
        from_picture(_number(image, f"{point}/Coord/X"), _number(image, f"{point}/Coord/Y"))
        for point in ("Start", "End", "Center")
    )
    # Nothing names the pattern, but only a circle's A-scans add up to its circumference.
    length = _number(image, "Width") * _number(image, "ScaleX")
    circles = (Circle(start, middle) for middle in (centre, end))
    return next((ring for ring in circles if math.isclose(ring.length, length, rel_tol=0.1)), Line(start, end))


def _day(study: Element) -> date | None:
    with suppress(ValueError):
        return date(*(int(study.findtext(f"StudyDate/Date/{part}", "")) for part in ("Year", "Month", "Day")))
    return None
