"""DICOM height map segmentations: one frame for each surface, with one row for each B-scan."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cohort_engine.readers.dicom import DicomSeries, Frames, text_of
from cohort_engine.readers.dicom_pixels import read_dicom
from cohort_engine.readers.raw import Series, check_limits, check_size
from cohort_engine.schema.errors import ScanError

HEIGHT_MAP = "1.2.840.10008.5.1.4.1.1.66.8"
# A later entry beats an earlier: Bruch's membrane, or else the back of the RPE.
_CODES = {
    "280677004": "ilm",
    "128289": "rnfl_bottom",
    "128295": "rpe_top",
    "128299": "rpe_bottom",
    "128300": "rpe_bottom",
    "128301": "choroid_bottom",
}


def read_height_map(path: Path, series: Series) -> dict[str, NDArray]:
    """In rows below the top edge, in the order of the scan's file. The mapping to mm is often wrong, and is unused."""
    header = read_dicom(path)
    if text_of(header, "SOPClassUID") != HEIGHT_MAP:
        raise ScanError("The DICOM file in `surfaces` is not a height map segmentation. Export it as one.")
    frames, reference = Frames(header), text_of(header, "FrameOfReferenceUID")
    if isinstance(series, DicomSeries) and series.frame_of_reference_uid not in ("", reference):
        raise ScanError("The height map in `surfaces` was drawn on another scan. Give this scan's own.")
    shape = frames.count, int(header.Rows), int(header.Columns)
    check_limits(shape)
    if shape[2] != series.shape[2]:
        raise ScanError(f"The height map is {shape[2]} A-scans wide, not {series.shape[2]}. Give this scan's own.")
    content = header.get("FloatPixelData") or b""
    check_size("The height map", needed=4 * shape[0] * shape[1] * shape[2], present=len(content))
    heights = np.frombuffer(content, "<f4", shape[0] * shape[1] * shape[2]).reshape(shape)
    if (padding := header.get("FloatPixelPaddingValue")) is not None:
        low, high = sorted((padding, header.get("FloatPixelPaddingRangeLimit", padding)))
        heights = np.where((heights >= low) & (heights <= high), np.nan, heights)

    codes = {item.SegmentNumber: item.SegmentedPropertyTypeCodeSequence[0].CodeValue for item in header.SegmentSequence}
    by_code: dict[str, NDArray] = {}
    for frame, rows in enumerate(heights):
        segment = frames.value(frame, "SegmentIdentificationSequence", "ReferencedSegmentNumber") or frame + 1
        bscans = _source_bscans(frames, frame) or list(range(series.shape[0]))
        if len(bscans) != len(rows) or not 0 <= min(bscans) <= max(bscans) < series.shape[0]:
            raise ScanError("The height map's rows do not match the scan's B-scans. Give this scan's own.")
        if codes[segment] in _CODES:
            by_code.setdefault(codes[segment], np.full((series.shape[0], shape[2]), np.nan))[bscans] = rows
    return {name: by_code[code] for code, name in _CODES.items() if code in by_code}


def _source_bscans(frames: Frames, frame: int) -> list[int]:
    derivation = next(frames.items(frame, "DerivationImageSequence"), None)
    sources = derivation.get("SourceImageSequence", ()) if derivation else ()
    return [int(number) - 1 for source in sources for number in np.ravel(source.get("ReferencedFrameNumber") or [])]
