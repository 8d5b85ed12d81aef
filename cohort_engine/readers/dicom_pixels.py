"""A DICOM object's frames, each checked against the header before a decoder sees it."""

import math
import struct
from io import BufferedReader, BytesIO, FileIO
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from PIL import Image
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels import as_pixel_options, get_decoder

from cohort_engine.readers.formats import parsing
from cohort_engine.readers.raw import check_size, read_array
from cohort_engine.schema.errors import ScanError

_JPEG_2000_STARTS = (b"\0\0\0\x0cjP  ", b"\xff\x4f")
_PLAIN = {"BitsAllocated": 8, "BitsStored": 8, "PixelRepresentation": 0, "PhotometricInterpretation": "MONOCHROME2"}


class _Bounded(BufferedReader):
    """pydicom asks for as many bytes as an element claims, and Python would allocate them all."""

    def __init__(self, path: Path) -> None:
        super().__init__(FileIO(str(path)))
        self._size = path.stat().st_size

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(min(size, self._size) if size else size)


def read_dicom(path: Path, **options: Any) -> Dataset:
    with _Bounded(path) as stream:
        return pydicom.dcmread(stream, **options)


def read_frames(path: Path, header: Dataset, shape: tuple[int, int, int], *, is_zeiss: bool) -> NDArray:
    syntax = header.file_meta.TransferSyntaxUID
    if (plain := _plain_bytes(path, header, shape)) is not None:
        return plain
    content = read_dicom(path, specific_tags=["PixelData"]).get("PixelData")
    if not content:
        raise ScanError("The DICOM file is truncated: its pixels are missing or cut short. Export it again.")
    if header.get("SamplesPerPixel", 1) != 1:
        raise ScanError("The DICOM frames are in colour. Export the B-scans in grey.")
    header.NumberOfFrames = shape[0]
    options = as_pixel_options(header, pixel_keyword="PixelData")
    options.pop("extended_offsets", None)
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError:
        decoder = None
    # pydicom does not know that Pillow decodes lossless JPEG of 8 bits.
    is_for_pillow = syntax in (uid.JPEGLossless, uid.JPEGLosslessSV1) and header.BitsAllocated == 8
    if decoder is None or not (decoder.is_available or is_for_pillow):
        raise ScanError("The DICOM file's compression cannot be decoded. Export it uncompressed, or as JPEG 2000.")

    if not syntax.is_compressed:
        needed = math.prod(shape) * header.BitsAllocated // 8
        check_size("The DICOM image", needed=needed, present=len(content))
        if len(content) > needed + 1:
            raise ScanError("The DICOM file holds more pixels than its header describes. Export it again.")
        image = decoder.as_array(content, **options)[0].reshape(shape)
    else:
        frames = list(generate_frames(content, number_of_frames=shape[0]))
        if len(frames) != shape[0]:
            raise ScanError(f"The DICOM file has {len(frames)} of its {shape[0]} frames. Export it again.")
        if is_zeiss and syntax in uid.JPEG2000TransferSyntaxes and not frames[0].startswith(_JPEG_2000_STARTS):
            raise ScanError(
                "Zeiss has scrambled this file's frames. Ask the site for the research .img export, or standard DICOM."
            )
        bscans, one_frame = [], dict[str, Any](options, number_of_frames=1)
        for number, frame in enumerate(frames, 1):
            with parsing(f"Frame {number} of {shape[0]}"):
                _check_frame(frame, syntax, shape)
                if is_for_pillow:
                    bscans.append(np.asarray(Image.open(BytesIO(frame), formats=("JPEG",))))
                else:
                    bscans.append(decoder.as_array(encapsulate([frame]), **one_frame)[0])
        image = np.stack(bscans)
    is_inverted = header.get("PhotometricInterpretation") == "MONOCHROME1"
    return (2**header.BitsStored - 1) - image if is_inverted else image


def _plain_bytes(path: Path, header: Dataset, shape: tuple[int, int, int]) -> NDArray | None:
    """The commonest frames need no decoding, so they are read straight into place."""
    is_native = header.file_meta.TransferSyntaxUID in (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)
    if not is_native or any(header.get(keyword) != value for keyword, value in _PLAIN.items()):
        return None
    deferred = read_dicom(path, specific_tags=["PixelData"], defer_size=0)
    element: Any = deferred.get_item("PixelData", keep_deferred=True)
    if getattr(element, "length", 0) // 2 != (math.prod(shape) + 1) // 2:
        return None
    with path.open("rb") as stream:
        stream.seek(element.value_tell)
        return read_array(stream, shape, "u1")


def _check_frame(frame: bytes, syntax: uid.UID, shape: tuple[int, int, int]) -> None:
    """Decoders fill a cut frame with grey, and allocate whatever size its own header claims."""
    if syntax == uid.RLELossless:
        is_whole = 64 * len(frame) >= shape[1] * shape[2]
    elif syntax in uid.JPEGLSTransferSyntaxes:
        is_whole = struct.unpack_from(">2H", frame, frame.index(b"\xff\xf7") + 5) == shape[1:]
    else:
        is_whole = Image.open(BytesIO(frame), formats=("JPEG2000", "JPEG")).size == shape[:0:-1]
    if not is_whole or (syntax != uid.RLELossless and not frame.rstrip(b"\0\xff").endswith(b"\xff\xd9")):
        raise ValueError
